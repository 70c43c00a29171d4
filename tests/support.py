"""What the tests share: small projects on disk, the real command line, and a C compiler."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from textwrap import dedent

import yaml

from hwmatrix.base.progress import Progress
from hwmatrix.base.workspace import Workspace, cache_folder
from hwmatrix.config.project import load_project
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.store import LayerStore
from hwmatrix.plan.planner import make_plan
from hwmatrix.results import Selection
from hwmatrix.runtimes.registry import suite_runners

CHECKOUT = Path(__file__).parent.parent
HWMATRIX = [sys.executable, "-m", "hwmatrix"]
BARE = {"py": {"pip": []}, "jvm": {"maven": []}}
"""Frameworks with no packages: a Python, and a JDK."""
RARE_CPU = "KnightsMill"
"""A Xeon Phi: QEMU cannot emulate it, and no other CPU has its features."""


def write_files(folder, files):
    """Each value is text (dedented), bytes, a Path to copy, or data to save as YAML."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.write_bytes(content.read_bytes())
            path.chmod(content.stat().st_mode)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        elif isinstance(content, str):
            path.write_text(dedent(content).lstrip("\n"), encoding="utf-8")
        else:
            path.write_text(yaml.safe_dump(content, sort_keys=False), encoding="utf-8")
    return folder


def write_project(folder, scenarios, frameworks=BARE, profiles=None, **axes):
    """A scenario is the keys of its scenario.yaml, and its other `files`. It tests `py` by default."""
    matrix = {"version": 1, "frameworks": frameworks, "matrix": {"framework": ["py"], **axes}}
    write_files(folder, {"matrix.yaml": matrix | ({"profiles": profiles} if profiles else {})})
    for name, scenario in scenarios.items():
        spec = {"frameworks": ["py"], **scenario}
        files = spec.pop("files", {})
        write_files(folder / "scenarios" / name, {"scenario.yaml": spec, **files})
    return folder


def planned(folder, **selection):
    return make_plan(load_project(folder / "matrix.yaml"), Selection(**selection)).cells


def shell(script, **keys):
    return {"run": ["/bin/sh", "-c", script], **keys}


def python(code, files=None, **keys):
    return {"run": "repro.py", "files": {"repro.py": code, **(files or {})}, **keys}


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str
    reports: Path

    @cached_property
    def results(self):
        assert (self.reports / "results.json").exists(), self
        return json.loads((self.reports / "results.json").read_bytes())

    @property
    def cells(self):
        return self.results["cells"]

    def cell(self, scenario, **axes):
        (found,) = (c for c in self.cells if c["scenario"] == scenario and axes.items() <= c["axes"].items())
        return found

    def __repr__(self):
        return f"exit {self.code}\n{self.stdout}\n{self.stderr}"


def hwmatrix(*arguments, cwd, env=None, stdin="", through=(), timeout=900):
    """Run the real command. A bug in it shows as a traceback, which fails the test."""
    done = subprocess.run(
        [*through, *HWMATRIX, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "HWMATRIX_DEBUG": "1", **(env or {})},
        input=stdin,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
    )
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    out = arguments[arguments.index("--out") + 1] if "--out" in arguments else "reports"
    return Outcome(done.returncode, done.stdout, done.stderr, Path(cwd, out))


def run(folder, engine, *arguments, **options):
    """Run every cell afresh."""
    return hwmatrix("run", "--engine", engine, "--no-cache", *arguments, cwd=folder, **options)


def output_of_tool(folder, tool, *arguments):
    """Run `go` or `cargo` in a project, with conda-forge's toolchain if the host's will not do."""
    with Workspace() as workspace:
        layers = LayerStore(workspace, Progress())
        env = {**os.environ, **suite_runners()[tool].build_environment(layers, folder, HOST_ARCH, arguments)}
        command = [tool, *arguments]
        return subprocess.run(
            command, cwd=folder, env=env, capture_output=True, text=True, timeout=900
        ).stdout


def after_own_mounts(script):
    """A `through` for `hwmatrix`: it runs after this script, whose mounts nothing else sees."""
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec", f'{script}\nexec "$@"', "-"]


def compile_c(source, output, *flags, target="x86_64-linux-gnu.2.17"):
    """With zig, which needs nothing of the host and builds for Arm too."""
    output.with_suffix(".c").write_text(dedent(source))
    command = [sys.executable, "-m", "ziglang", "cc", "-target", target, "-Os", "-s", *flags]
    command += [] if "musl" in target else ["-rtlib=none"]
    subprocess.run([*command, "-o", output, output.with_suffix(".c")], check=True, timeout=600)
    return output


def processes_mentioning(word):
    """The ids of living processes with `word` on their command line."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if word.encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found


def link_cache(cache, copy="", without=""):
    """A private cache that borrows the shared one's layers. Those that match `copy` may be damaged."""
    (cache / "layers").mkdir(parents=True)
    for stored in cache_folder().glob("builder-code"):
        (cache / stored.name).symlink_to(stored)
    for layer in (cache_folder() / "layers").glob("*"):
        if copy and layer.match(copy):
            shutil.copytree(layer, cache / "layers" / layer.name, symlinks=True)
            (cache / "layers" / layer.name / "inventory.json").write_text("{}")  # The damage goes unnoticed.
        elif not any(layer.match(pattern) for pattern in without.split()):
            (cache / "layers" / layer.name).symlink_to(layer.resolve())
    return cache


def path_without(folder, *programs):
    """A PATH on which these programs are missing."""
    folder.mkdir()
    for directory in ("/usr/sbin", "/usr/bin", "/sbin", "/bin"):
        for program in Path(directory).iterdir():
            if program.name not in programs and not (folder / program.name).is_symlink():
                (folder / program.name).symlink_to(program)
    return str(folder)


def make_wheel(folder, name, files, version="1.0", tag="py3-none-any", fields=""):
    info = f"{name}-{version}.dist-info"
    metadata = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{fields}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
        f"{info}/RECORD": "",
    }
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, content in (files | metadata).items():
            wheel.writestr(
                zipfile.ZipInfo(member), content.read_bytes() if isinstance(content, Path) else content
            )
    return path
