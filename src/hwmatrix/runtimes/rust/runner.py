"""`cargo test` as a `SuiteRunner`. Cargo builds the test programs, and says how it would start each."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.version import Version

from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.programs.plan import TestProgram
from hwmatrix.runtimes.programs.runner import ProgramRunner, Tools, keep_program
from hwmatrix.runtimes.programs.site import Captured, Site
from hwmatrix.runtimes.rust.crates import pinned_crates
from hwmatrix.runtimes.rust.doctests import Rustdoc, stand_in_for_rustdoc
from hwmatrix.runtimes.rust.products import keep_products, keep_standard_library, path_in_layer, show_products
from hwmatrix.runtimes.rust.settings import (
    Table,
    config_files,
    configured,
    lookup,
    read_toml,
    take_options,
    variable_for,
)
from hwmatrix.runtimes.rust.starter import cargo_starter
from hwmatrix.runtimes.rust.toolchain import (
    cargo,
    describe_workspace,
    host_of,
    manifest_for,
    rust_tools,
    rustc,
    standard_library,
)
from hwmatrix.runtimes.starter import Starter
from hwmatrix.runtimes.suite_runner import SuiteCell, SuiteOrder

_SET_BY_CARGO = re.compile(r"CARGO_(PKG|MANIFEST|BIN_EXE)_.*|CARGO_TARGET_TMPDIR|OUT_DIR")
_SPEAKS_LIBTEST = b'{ "type": "suite"'
"""A program with `harness = false` has this too if it imitates libtest, as with the crate libtest-mimic."""
_FOR_INSTA = "INSTA_WORKSPACE_ROOT"
"""Without this variable, the crate insta starts Cargo to find its snapshots."""
_SHORTEST_SECRET = 6
_FOR_THE_HOST = "a procedural macro's tests run only on the architecture that builds them"


class CargoTest(ProgramRunner):
    name = "cargo"
    settings_files = ("Cargo.toml", "Cargo.lock", "rust-toolchain.toml", "rust-toolchain", ".cargo")
    build_variables = re.compile(
        r"CARGO_(BUILD|ENCODED|PROFILE|RESOLVER|TARGET|UNSTABLE)_\w+|RUST(DOC)?FLAGS|RUSTC(_\w+)?|RUSTDOC"
        r"|RUSTUP_TOOLCHAIN|(HOST_|TARGET_)?(CC|CXX|AR|CFLAGS|CXXFLAGS)(_.+)?|LDFLAGS|PKG_CONFIG\w*"
    )

    def tools(
        self, layers: LayerStore, folder: Path, arch: Arch, arguments: Sequence[str], env: Mapping[str, str]
    ) -> Tools:
        return rust_tools(layers, folder, arch, arguments, env)

    def build_programs(
        self, build: Build, site: Site, order: SuiteOrder, env: Mapping[str, str]
    ) -> Sequence[TestProgram]:
        return _with_distinct_labels(_TestBuild(build, site, order, env).programs())

    def prepare(self, cell: SuiteCell) -> None:
        if cell.built:
            show_products(cell.built.files, cell.on_host(paths.WORKING_FOLDER))

    def recognise_project(self, folder: Path) -> Starter | None:
        return cargo_starter(folder, self.name)


class _TestBuild:
    """One `cargo test`. It builds the site's copy, but starts in the user's folder, to find its settings."""

    def __init__(self, build: Build, site: Site, order: SuiteOrder, env: Mapping[str, str]) -> None:
        self._build, self._site, self._order, self._env = build, site, order, {**os.environ, **env}
        self._top, self._copy = order.files.top, site.path_of(paths.WORKING_FOLDER)
        self._folder = self._top / site.path_of(order.reproducer.working_folder).relative_to(self._copy)
        self._manifest = self._in_copy(manifest_for(self._folder, order.reproducer.suite_arguments))
        self._root = Path(
            describe_workspace(build, self._folder, self._env, self._manifest)["workspace_root"]
        )
        self._target_folder = self._root / "target"
        if self._target_folder.exists():  # The suite has files of its own there.
            self._target_folder /= "hwmatrix"
        self._target = env.get("CARGO_BUILD_TARGET")
        self._standard = standard_library(build, self._folder, self._target, self._env)
        self._configured = dict(self._configured_variables())
        self._of_build_scripts: set[str] = set()

    def programs(self) -> Iterator[TestProgram]:
        compiler = rustc(self._build, self._folder, self._env, "-vV")
        rustdoc = str(
            self._env.get("RUSTDOC") or configured(self._folder, self._env, "build", "rustdoc") or "rustdoc"
        )
        stand_in = stand_in_for_rustdoc(self._site, rustdoc)
        messages = self._run_cargo(host_of(compiler), stand_in)
        self._of_build_scripts = {name for each in messages for name, _ in each.get("env", [])}
        sources = {
            each["executable"]: each["target"]["src_path"] for each in messages if each.get("executable")
        }
        keep_products(self._build.files, self._site, self._target_folder, self._target, messages)

        starts = sorted(self._site.captured(), key=lambda each: (each.folder, each.command))
        built = {each["executable"] for each in messages if lookup(each, "profile", "test")}
        if missed := built - {None, *(start.command[0] for start in starts)}:
            raise CellError(
                f"Cargo did not hand over the tests of {os.path.relpath(sources[min(missed)], self._root)};"
                " `args` must not have `--no-run`, or a `--config` that sets a runner or a target"
            )
        for start in starts:
            if start.command[0] != str(stand_in):
                yield self._test_program(start, os.path.relpath(sources[start.command[0]], self._root))
        version, number = Version(re.split(r"[ -]", compiler.partition("rustc ")[2])[0]), 0
        for start in starts:
            if start.command[0] == str(stand_in):
                for program in self._doc_tests(
                    Rustdoc(self._build, self._site, rustdoc, version, start), number
                ):
                    number += 1
                    yield program

    def _run_cargo(self, host: str, rustdoc: Path) -> list[dict[str, Any]]:
        kept = self._site.kept / "target"
        kept.mkdir(exist_ok=True)
        self._target_folder.symlink_to(kept)
        env = {**self._env, "RUSTDOC": str(rustdoc), "CARGO_TERM_COLOR": "never"}
        env |= dict.fromkeys(["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"], str(self._target_folder))
        for target in (host, self._target or host):
            env[variable_for("target", target, "runner")] = " ".join(self._site.capturing_command)
        options = [
            "--no-fail-fast",
            "--message-format=json-render-diagnostics",
            f"--manifest-path={self._manifest}",
        ]
        options += [
            f"--config=env.{json.dumps(name)}.value={json.dumps(setting['value'], ensure_ascii=False)}"
            for name, setting in self._configured.items()
            if setting.get("relative")
        ]
        replaced = ["--manifest-path", "--target", "--target-dir", "--message-format"]
        own = take_options(self._order.reproducer.suite_arguments, replaced)[1]
        options = [each for each in options if each not in own]
        own_lock = self._top / self._root.relative_to(self._copy) / "Cargo.lock"
        with pinned_crates(self._build, self._folder, env, self._root, own_lock):
            return [m for m in cargo(self._build, self._folder, env, "test", *options, *own) if "reason" in m]

    def _test_program(self, start: Captured, label: str) -> TestProgram:
        program = Path(start.command[0])
        if self._is_for_the_host(program.is_relative_to(self._target_folder / (self._target or ""))):
            return TestProgram("settled", label, "/", ["skipped", _FOR_THE_HOST, ""])
        content, words = start.file.read_bytes(), start.command[1:]
        variables, is_libtest = self._variables(start, content), _SPEAKS_LIBTEST in content
        if is_libtest:
            threads, words = _for_libtest(words)
            variables |= {"RUST_TEST_THREADS": threads[-1]} if threads else {}
        command = [path_in_layer(self._site, program), *words]
        return TestProgram(
            "libtest" if is_libtest else "exit", label, str(start.folder), command, variables, True
        )

    def _doc_tests(self, rustdoc: Rustdoc, first_number: int) -> Iterator[TestProgram]:
        start = rustdoc.start
        threads, words = _for_libtest(take_options(start.command, ["--test-args"])[0])
        folder = (take_options(start.command, ["--test-run-directory"])[0] or [str(start.folder)])[-1]
        tests = rustdoc.tests(
            [word for word in words if word not in ("--nocapture", "--no-capture", "--show-output")]
        )
        for number, test in enumerate(sorted(tests, key=lambda each: each.name), first_number):
            name = test.name.replace(f"{self._root}/", "")
            if not test.program:
                report = self._without_host(test.report)[:10_000]
                yield TestProgram("settled", name, "/", [test.kind, report.partition("\n")[0], report])
            elif self._is_for_the_host(bool(take_options(start.command, ["--target"])[0])):
                yield TestProgram("settled", name, "/", ["skipped", _FOR_THE_HOST, ""])
            else:
                variables = self._variables(start, test.program.read_bytes())
                command = [
                    keep_program(self._build, start._replace(file=test.program, command=["doc-test"]), number)
                ]
                asked = [{**self._order.reproducer.env, **variables}.get("RUST_TEST_THREADS"), *threads][-1]
                yield TestProgram(
                    "panic" if test.kind == "panic" else "exit",
                    name,
                    folder,
                    command,
                    variables,
                    asked == "1",
                )

    def _is_for_the_host(self, is_for_the_target: bool) -> bool:
        """Tell whether the cell cannot run a program, since Cargo has built it for the host."""
        return not (is_for_the_target or self._order.arch.is_host)

    def _variables(self, start: Captured, program: bytes) -> dict[str, str]:
        """Return what Cargo and the project set for a program. Nothing of the host's own is passed on."""
        of_the_host = {value for value in os.environ.values() if len(value) >= _SHORTEST_SECRET}
        variables = {
            name: value
            for name, value in start.variables.items()
            if _SET_BY_CARGO.fullmatch(name) or (name in self._of_build_scripts and value not in of_the_host)
        }
        variables = {name: self._by_link(value) for name, value in variables.items()}
        variables = {name: value for name, value in variables.items() if self._without_host(value) == value}
        if _FOR_INSTA.encode() in program and _FOR_INSTA not in self._order.reproducer.env:
            variables[_FOR_INSTA] = str(self._root)
        for name, setting in self._configured.items():
            if setting.get("force") or name not in self._order.reproducer.env:
                variables[name] = setting["value"]
        searched = map(self._by_link, start.variables.get("LD_LIBRARY_PATH", "").split(":"))
        libraries = [each for each in searched if Path(each).is_relative_to(self._copy)]
        libraries += keep_standard_library(self._build.files, self._standard, program)
        return dict(sorted(variables.items())) | (
            {"LD_LIBRARY_PATH": ":".join(libraries)} if libraries else {}
        )

    def _configured_variables(self) -> Iterator[tuple[str, Table]]:
        """Yield the `env` of the project's own configuration, with paths in the copy. Later ones win."""
        for file in reversed(config_files(self._folder, self._env)):
            if file.is_relative_to(self._top):
                for name, setting in read_toml(file).get("env", {}).items():
                    table = setting if isinstance(setting, dict) else {"value": setting}
                    if table.get("relative") and not table["value"].startswith("/"):
                        table["value"] = f"{self._in_copy(file.parent.parent)}/{table['value']}"
                    yield name, table

    def _in_copy(self, path: Path) -> Path:
        place = os.path.relpath(path, self._top)
        if place.split("/")[0] == "..":
            raise CellError(f"{path} is outside the suite's files; name the workspace's folder as `project`")
        return self._copy / place

    def _by_link(self, text: str) -> str:
        """Spell the paths in a text as a cell has them. A build script may have resolved their links."""
        text = text.replace(str(self._target_folder.resolve()), str(self._target_folder))
        return text.replace(str(self._copy.resolve()), str(self._copy))

    def _without_host(self, text: str) -> str:
        text = self._by_link(text)
        for folder in (self._top, self._build.workspace.cache, self._env.get("CARGO_HOME"), Path.home()):
            text = re.sub(rf"(?<![\w/.-]){re.escape(str(folder))}(?![\w.-])", "...", text) if folder else text
        return text


def _for_libtest(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the numbers of threads that were asked for, and the words that the driver can pass on.

    The others would change the output, stop before the last test, or name a file of the host.
    """
    threads, words = take_options(words, ["--test-threads"])
    words = take_options(words, ["--format", "--color", "--logfile", "-Z"])[1]
    return threads, [
        word for word in words if word not in ("-q", "--quiet", "--fail-fast", "-Zunstable-options")
    ]


def _with_distinct_labels(programs: Iterator[TestProgram]) -> list[TestProgram]:
    """Number the labels that repeat, as when two targets have one source, or a macro writes doc tests."""
    seen, distinct = Counter[str](), []
    for each in programs:
        seen[each.label] += 1
        distinct.append(
            each._replace(label=f"{each.label} ({seen[each.label]})") if seen[each.label] > 1 else each
        )
    return distinct
