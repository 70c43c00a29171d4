"""`pip` takes what a project has already written down: extras, requirements files, groups and sdists."""

import io
import json
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from staging import pip_project, rerun, sha256
from support import hwmatrix, make_wheel, python, shell, write_files, write_project

from hwmatrix.runtimes.python.requirement_files import Reader

GROUPS = """
    [project]
    name = "Mine"
    [dependency-groups]
    base = ["two<2"]
    Unit_Test = [{include-group = "base"}, "three; python_version > '3'", "absent; os_name == 'nt'"]
"""
BACKEND = """
import os, subprocess, zipfile
def build_wheel(folder, *_, **__):
    {step}
    name = "{name}-1.0-{tag}.whl"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        wheel.writestr("{name}.py", "")
        wheel.writestr("{name}-1.0.dist-info/METADATA", open("PKG-INFO").read())
        fields = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: {tag}\\n"
        wheel.writestr("{name}-1.0.dist-info/WHEEL", fields)
        wheel.writestr("{name}-1.0.dist-info/RECORD", "")
    return name
"""


def make_sdist(folder, name, step="pass", tag="py3-none-any"):
    files = {
        "PKG-INFO": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\nRequires-Dist: one\n",
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
        "backend.py": BACKEND.format(name=name, step=step, tag=tag),
    }
    with tarfile.open(folder / f"{name}-1.0.tar.gz", "w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"{name}-1.0/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))


def publish(folder):
    for name in ("one", "two", "three"):
        for version in ("1.0", "2.0"):
            make_wheel(folder / "links", name, {f"{name}.py": ""}, version)
    extra = "Provides-Extra: test\nRequires-Dist: one; extra == 'test'\n"
    make_wheel(folder / "dist", "mine", {"mine.py": "WORD = 'mine'"}, fields=extra)
    return write_files(
        folder, {"uv.toml": 'no-index = true\nfind-links = ["links"]', "pyproject.toml": GROUPS}
    )


@pytest.fixture(scope="module")
def outcome(common_layers, tmp_path_factory):
    folder = publish(tmp_path_factory.mktemp("project"))
    links = folder / "links"
    make_sdist(links, "pure")
    make_sdist(links, "compiles", step="subprocess.run(['cc', 'optional.c'])")
    make_sdist(links, "tagged", tag="cp311-cp311-linux_x86_64")
    make_sdist(links, "released", step="raise SystemExit('it was run')")
    make_wheel(links, "released", {}, tag="cp311-cp311-win_amd64")
    make_wheel(folder / "tests" / "more", "four", {"four.py": ""})
    good = sha256(links / "two-1.0-py3-none-any.whl")
    files = {
        "tests/all.txt": b"\xef\xbb\xbf# All.\r\n-e .[test]\r\n-rbase.txt  # More.\r\n-f more\r\nfour\r\n",
        "tests/base.txt": f"-c limits.txt\ntwo==1.0 \\\n  --hash=sha256:{good}\n",
        "tests/limits.txt": "one<2\nthree<2",
        "wrong-hash.txt": f"two==2.0 --hash=sha256:{good}",
    }
    recipes = {
        "extra": ["dist/*.whl[test]"],
        "no-extra": ["dist/*.whl[tests]"],
        "file": ["dist/*.whl", "-r tests/all.txt"],
        "unbuilt": ["-r tests/all.txt"],
        "wrong-hash": ["-r wrong-hash.txt"],
        "group": ["--group unit-test"],
        "series": ["one==1.*"],
        **{name: [name] for name in ("pure", "compiles", "tagged", "released")},
    }
    scenario = shell("ls /opt/framework/lib/*/site-packages/*.py", frameworks="*")
    frameworks = {name: {"pip": pip} for name, pip in recipes.items()}
    write_files(write_project(folder, {"s": scenario}, frameworks, framework=list(recipes)), files)
    return hwmatrix("run", "--engine", "sandbox", cwd=folder)


@pytest.mark.engine
@pytest.mark.parametrize(
    ("framework", "expected"),
    [
        ("extra", {"mine": "1.0", "one": "2.0"}),
        ("file", {"mine": "1.0", "one": "1.0", "two": "1.0", "four": "1.0"}),
        ("group", {"two": "1.0", "three": "2.0"}),
        ("series", {"one": "1.0"}),
        ("pure", {"pure": "1.0", "one": "2.0"}),
    ],
)
def test_the_packages_are_those_that_the_project_names(outcome, framework, expected):
    cell = outcome.cell("s", framework=framework)
    own = {name: each for name, each in cell["resolved"].items() if each["layer"].startswith(f"{framework} ")}
    assert {name: package["version"] for name, package in own.items()} == expected, cell["reason"]
    assert all(f"/{name}.py" in cell["output"] for name in expected)


@pytest.mark.engine
def test_an_sdist_is_recorded_as_the_file_that_it_is(outcome):
    pure = outcome.cell("s", framework="pure")["resolved"]["pure"]
    assert sha256(outcome.reports.parent / "links" / pure["file"]) == pure["sha256"]


@pytest.mark.engine
@pytest.mark.parametrize(
    ("framework", "reason"),
    [
        ("no-extra", "unknown extra 'tests'; did you mean 'test'?"),
        ("unbuilt", "installs mine from its source folder"),
        ("wrong-hash", "which no --hash for it allows"),
        ("compiles", "native code: its build calls cc"),
        ("tagged", "native code: its build makes a wheel for cp311-cp311-linux_x86_64"),
        ("released", "native code: the release has released-1.0-cp311-cp311-win_amd64.whl"),
    ],
)
def test_what_cannot_be_installed_truly_is_an_error_with_its_reason(outcome, framework, reason):
    cell = outcome.cell("s", framework=framework)
    assert (cell["verdict"], reason in cell["reason"]) == ("error", True), cell["reason"]


@pytest.mark.engine
def test_a_changed_requirements_file_changes_the_layer_the_lock_and_the_signoff(tmp_path, cache):
    pip_project(publish(tmp_path), ["dist/*.whl", "-r all.txt", "--group base"])
    write_files(tmp_path, {"all.txt": "-r base.txt", "base.txt": "one==1.0"})
    assert hwmatrix("lock", cwd=tmp_path).code == 0
    assert rerun(tmp_path)["resolved"]["one"]["version"] == "1.0"
    assert hwmatrix("signoff", cwd=tmp_path).code == 0
    write_files(tmp_path, {"base.txt": "one==2.0", "pyproject.toml": GROUPS.replace("<2", "")})
    assert hwmatrix("signoff", cwd=tmp_path).code == 1
    signoff = json.dumps(json.loads((tmp_path / "reports" / "signoff.json").read_bytes()))
    assert ("base.txt" in signoff, "pyproject.toml" in signoff) == (True, True)
    resolved = rerun(tmp_path)["resolved"]
    assert (resolved["one"]["version"], resolved["two"]["version"]) == ("2.0", "2.0")


@pytest.mark.parametrize(
    ("entry", "files", "message"),
    [
        ("--group bse", {}, "pyproject.toml: unknown dependency group 'bse'; did you mean 'base'?"),
        ("--group base", {"pyproject.toml": "[a]\nb = ]"}, "is not valid TOML: Invalid value (at line 2"),
        ("--group a", {"pyproject.toml": "[dependency-groups]\na = [{include-group = 'a'}]"}, "not valid"),
        ("--group a", {"pyproject.toml": "[dependency-groups]\na = [1]"}, "not valid"),
        ("--group sub/pyproject.toml:a", {}, "cannot read sub/pyproject.toml"),
        ("-r a.txt", {"a.txt": "\n-r b.txt", "b.txt": b"one\n\ntwo = 1"}, "b.txt:3: 'two = 1' is not a"),
        ("-r a.txt", {"a.txt": "-r a.txt"}, "in a circle"),
        ("-r a.txt", {"a.txt": "one".encode("utf-16")}, "save it as UTF-8"),
        ("-r a.txt", {"a.txt": "--no-binary one"}, "a.txt:1: hwmatrix cannot follow --no-binary"),
        ("-r a.txt", {}, "cannot read a.txt"),
    ],
)
def test_a_mistake_is_reported_with_its_place(tmp_path, entry, files, message):
    write_files(pip_project(tmp_path, ["one", entry]), {"pyproject.toml": GROUPS} | files)
    line = (tmp_path / "matrix.yaml").read_text().splitlines().index(f"    - {entry}") + 1
    refused = hwmatrix("plan", cwd=tmp_path)
    assert (refused.code, f"matrix.yaml:{line}: " in refused.stderr) == (2, True), refused
    assert message in " ".join(refused.stderr.split())


@given(
    st.lists(st.sampled_from(["one", "two>=1", "a[b]==1; os_name == 'x'", "c @ file:///c.whl#sha256=0"])),
    st.sampled_from(["\n", "\r\n", " # note\n", "\n\n# -r no \\\n", " \\\n\n", "\t\n  "]),
)
def test_comments_and_line_ends_change_no_requirement(tmp_path_factory, requirements, between):
    folder = tmp_path_factory.getbasetemp()
    (folder / "any.txt").write_bytes(between.join(requirements).encode())
    reader = Reader(folder)
    reader.read("--requirement", "any.txt")
    assert reader.listed.requirements == requirements


@pytest.mark.engine
@pytest.mark.slow
def test_a_real_sdist_installs_and_a_real_native_one_is_refused(tmp_path):
    frameworks = {
        "docopt": {"pip": "docopt==0.6.2"},
        "numpy": {"pip": "numpy==1.19.5"},
        "crc": {"pip": "crcmod"},
    }
    write_project(
        tmp_path, {"s": python("import docopt", frameworks="*")}, frameworks, framework=list(frameworks)
    )
    outcome = hwmatrix("run", "--engine", "sandbox", cwd=tmp_path)
    assert outcome.cell("s", framework="docopt")["verdict"] == "pass", outcome
    assert "the release has numpy-1.19.5" in outcome.cell("s", framework="numpy")["reason"]
    assert "its build calls cc" in outcome.cell("s", framework="crc")["reason"]
