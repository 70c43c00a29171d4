"""A suite sees its project's files and settings, and imports the installed wheel instead of the sources."""

import os
import subprocess

import pytest
from support import hwmatrix, make_wheel, run, write_files, write_project

from hwmatrix.analysis.inputs import ABSENT, input_digests
from hwmatrix.config import project_files as listing
from hwmatrix.config.project import load_project
from hwmatrix.errors import CellError, InputError
from hwmatrix.plan.planner import every_cell, make_plan
from hwmatrix.results import Selection

FRAMEWORKS = {"py": {"pip": ["dist/*.whl", "pytest"]}}
SHIPPED = {
    "mylib/__init__.py": "ORIGIN = 'wheel'\ndef needs_helper():\n    import helper",
    "mylib/core.py": "'''\n>>> ORIGIN\n'wheel'\n'''\nORIGIN = 'wheel'",
    "mylib/shipped/__init__.py": "",
    "mylib/shipped/tests/__init__.py": "",
    "mylib/shipped/tests/test_it.py": "def test_as_shipped(): pass",
    "space/part/__init__.py": "ORIGIN = 'wheel'",
    "single.py": "ORIGIN = 'wheel'",
}
IS_INSTALLED = """
import subprocess, sys
import mylib.core, single, space.part

def test_installed():
    for module in (mylib, mylib.core, single, space.part):
        assert module.ORIGIN == "wheel" and "site-packages" in module.__file__

def test_in_a_child():
    subprocess.run([sys.executable, "-c", "import mylib; assert '/opt/' in mylib.__file__"], check=True)
    subprocess.run([sys.executable, "-c", "import mylib; assert mylib.ORIGIN == 'wheel'"], check=True, env={})
"""
INSIDE = {
    "mylib/tests/__init__.py": "",
    "mylib/tests/util.py": "ANSWER = 42",
    "mylib/conftest.py": "import pytest\n@pytest.fixture\ndef answer(): return 42",
    "mylib/tests/test_in.py": """
        from .. import core
        from mylib.tests.util import ANSWER
        def test_it(answer): assert (core.ORIGIN, answer) == ("wheel", ANSWER)
        def test_rewritten(): assert "@pytest_ar" in globals()
    """,
    "mylib/shipped/tests/test_it.py": "def test_as_edited(): open(__file__ + '.out', 'w').close()",
}
LOADS_BY_PATH = """
import importlib.util, sys
def test_it():
    spec = importlib.util.spec_from_file_location("mylib", "attic/old.py")
    sys.modules["mylib"] = importlib.util.module_from_spec(spec)
"""


def sources(prefix=""):
    return {prefix + name: text.replace("= 'wheel'", "= 'source'") for name, text in SHIPPED.items()}


def module(code):
    return {"tests/test_it.py": code}


PROJECTS = {
    "flat": (sources() | module(IS_INSTALLED) | {"conftest.py": ""}, "tests", [], 2),
    "src": (
        sources("src/") | module(IS_INSTALLED) | {"tox.ini": "[pytest]\npythonpath = src"},
        "tests",
        [],
        2,
    ),
    "inside": (sources() | INSIDE, ".", [], 3),
    "importlib": (sources() | INSIDE, "mylib", ["--import-mode=importlib"], 3),
    "doctests": (sources(), "mylib/core.py", ["--doctest-modules"], 1),
    "pyargs": (sources() | INSIDE, ".", ["--pyargs", "mylib"], 1),
    "testpaths": (
        module("def test_no(): assert 0")
        | {"checks/it.py": "def test_it(): pass"}
        | {"setup.cfg": "[tool:pytest]\ntestpaths = checks\npython_files = *.py"},
        *(".", [], 1),
    ),
    "module-forgotten": (
        sources() | {"mylib/new.py": ""} | module("import mylib.new\ndef test_it(): pass"),
        *("tests", [], "No module named 'mylib.new'"),
    ),
    "package-forgotten": (
        {"src/other/__init__.py": "", "pytest.ini": "[pytest]\npythonpath = src"}
        | module("import other\ndef test_it(): pass"),
        *("tests", [], "src/other/__init__.py is in the source tree, but not in the installed wheel"),
    ),
    "wheel-needs-the-sources": (
        {"helper.py": ""} | module("import mylib\ndef test_it(): mylib.needs_helper()"),
        *("tests", [], "It is only in the source tree"),
    ),
    "tests-need-a-helper": ({"helper.py": ""} | module("import helper\ndef test_it(): pass"), "tests", [], 1),
    "loaded-by-path": (
        {"attic/old.py": ""} | module(LOADS_BY_PATH),
        "tests",
        [],
        "not from the installed package",
    ),
}


def suite(*paths, **keys):
    return {"suite": {"runner": "pytest", "paths": list(paths), **keys}}


IN_PROJECT = suite("../../tests", project="../..")


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    make_wheel(folder / "dist", "mylib", SHIPPED)
    scenarios = {}
    for name, (files, path, args, _) in PROJECTS.items():
        write_files(folder / name, files)
        scenarios[name] = suite(f"../../{name}/{path}", project=f"../../{name}", args=args)
    return run(write_project(folder, scenarios, FRAMEWORKS), "sandbox")


@pytest.mark.engine
@pytest.mark.parametrize("name", PROJECTS)
def test_only_the_wheel_is_tested(layouts, name):
    cell, expected = layouts.cell(name), PROJECTS[name][-1]
    if isinstance(expected, int):
        assert (cell["verdict"], len(cell["tests"])) == ("pass", expected), cell["output"]
    else:
        assert cell["verdict"] == "fail"
        assert expected in cell["output"]


@pytest.mark.engine
def test_a_suite_sees_its_project_and_follows_its_changes(tmp_path):
    files = {
        "conftest.py": "import pytest\n@pytest.fixture\ndef answer(): return open('data/answer').read()",
        "pyproject.toml": "[tool.pytest.ini_options]\npython_functions = 'check_*'",
        "data/answer": "42",
        "tests/test_it.py": "import mylib\ndef check_it(answer): assert answer + mylib.ORIGIN == '42wheel'",
        "examples/test_other.py": "def check_other(): assert 0",
    }
    make_wheel(tmp_path / "dist", "mylib", SHIPPED)
    write_project(write_files(tmp_path, files | sources()), {"s": IN_PROJECT}, FRAMEWORKS)

    def again(out):
        return hwmatrix("run", "--engine", "sandbox", "--out", out, cwd=tmp_path).cell("s")

    first = again("reports")
    assert (first["verdict"], len(first["tests"])) == ("pass", 1), first["output"]
    assert "hwmatrix: mylib was imported from /opt/framework/" in first["output"]
    write_files(tmp_path, {"env/pyvenv.cfg": "", "build/lib/x.py": "", "run.log": ""})
    assert again("elsewhere")["cached"]
    assert hwmatrix("signoff", cwd=tmp_path).code == 0
    write_files(tmp_path, {"data/answer": "41"})
    refusal = hwmatrix("signoff", cwd=tmp_path)
    assert (refusal.code, "data has changed" in refusal.stdout) == (1, True), refusal
    assert again("reports")["verdict"] == "fail"


def seen(folder, **keys):
    write_project(folder, {"s": suite("../..", project="../..", **keys)}, FRAMEWORKS)
    layout = load_project(folder / "matrix.yaml").scenarios["s"].layout
    return {str(file.relative_to(folder)) for file in layout.other_files()} | set(layout.whole_paths)


def test_what_tools_leave_in_a_project_is_not_seen(tmp_path, monkeypatch):
    monkeypatch.setenv("HWMATRIX_CACHE", str(tmp_path / "my-cache"))
    own = ["conftest.py", "data/run.log", "data/results.json", "lib/build/__init__.py", "out/notes.txt"]
    made = ["any/pyvenv.cfg", ".tox/x", "build/x", "sub/target/x", "a.egg-info/x", "my-cache/x", "run.log"]
    made += ["root/etc/os-release"]
    made += ["matrix.lock", "waivers.yaml", "out/junit.xml", "early/cells/s__py__host/output.log", "big/x"]
    write_files(tmp_path, dict.fromkeys(own + made, "") | {"out/results.json": '{"matrix_hash": ""}'})
    (tmp_path / "data" / "up").symlink_to("..")
    (tmp_path / "dangling").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    assert seen(tmp_path, leave_out="big/") == set(own)


def test_git_decides_what_is_the_projects(tmp_path):
    write_files(tmp_path, {".gitignore": "models/", "models/a": "", "build/script": "", "untracked.txt": ""})
    for words in (["init", "-q"], ["add", "build"]):
        subprocess.run(["git", *words], cwd=tmp_path, check=True)
    assert seen(tmp_path) == {".gitignore", "build/script", "untracked.txt"}
    assert "models" in seen(tmp_path, files="../../models")


def test_a_project_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_FILES", 1)
    with pytest.raises(CellError, match="leave_out"):
        seen(write_files(tmp_path, {"a": "", "tests/b": ""}))


def test_a_settings_file_is_an_input_even_while_it_is_absent(tmp_path):
    write_project(write_files(tmp_path, module("")), {"s": IN_PROJECT}, FRAMEWORKS)
    project = load_project(tmp_path / "matrix.yaml")
    cells = [cell.planned() for cell in every_cell(project)]
    assert input_digests(project, cells)["conftest.py"] == ABSENT
    write_files(tmp_path, {"conftest.py": ""})
    assert input_digests(project, cells)["conftest.py"] != ABSENT


def planned(folder, files, scenario, matrix="."):
    write_files(folder, {"tests/unit/test_it.py": "", **files})
    write_project(folder / matrix, {"s": scenario}, FRAMEWORKS)
    return make_plan(load_project(folder / matrix / "matrix.yaml"), Selection())


@pytest.mark.parametrize(
    ("files", "tests", "matrix", "project"),
    [
        ({"conftest.py": ""}, "../../tests", ".", "../.."),
        ({"pytest.ini": ""}, "../../tests", ".", "../.."),
        ({".pytest.ini": ""}, "../../tests", ".", "../.."),
        ({"pytest.toml": ""}, "../../tests", ".", "../.."),
        ({"pyproject.toml": "[tool.pytest.ini_options]"}, "../../tests", ".", "../.."),
        ({"pyproject.toml": "[tool.pytest]\nstrict = true"}, "../../tests", ".", "../.."),
        ({"tox.ini": "[pytest]"}, "../../tests", ".", "../.."),
        ({"setup.cfg": "[tool:pytest]"}, "../../tests/unit", ".", "../.."),
        ({"tests/conftest.py": ""}, "../../tests/unit", ".", "../.."),
        ({"tests/unit/conftest.py": ""}, "../../tests/unit/test_it.py", ".", "../.."),
        ({"conftest.py": ""}, "../../../tests", "ci", "../../.."),
        ({"conftest.py": "", ".git": "", "part/tests/a": ""}, "../../tests", "part", "../../.."),
        ({"a: b/conftest.py": "", "a: b/.git": "", "a: b/t/a": ""}, "../../a: b/t", ".", '"../../a: b"'),
    ],
)
def test_a_suite_that_would_lose_settings_is_refused_with_the_line_to_add(
    tmp_path, files, tests, matrix, project
):
    with pytest.raises(InputError, match=r"scenario\.yaml:\d+") as error:
        planned(tmp_path, files, suite(tests), matrix)
    assert f"add `project: {project}`" in str(error.value)
    assert next(iter(files)).rpartition("/")[2] in str(error.value)
    plan = planned(tmp_path, files, suite(tests, project=project.strip('"')), matrix)
    assert tmp_path / next(iter(files)) in plan.cells[0].scenario.layout.other_files()


@pytest.mark.parametrize(
    ("files", "scenario", "matrix"),
    [
        ({"tests/conftest.py": ""}, suite("../../tests"), "."),
        ({"pyproject.toml": "[project]", "tox.ini": "[tox]", "setup.cfg": ""}, suite("../../tests"), "."),
        ({"pytest.ini": ""}, suite("../../tests", "../../pytest.ini"), "."),
        ({"conftest.py": ""}, suite("../../tests", files="../../conftest.py"), "."),
        ({"conftest.py": "", "pytest.ini": ""}, suite("own") | {"files": {"own/test_a.py": ""}}, "."),
        (
            {"conftest.py": "", "tests/tox.ini": "[pytest]"},
            suite("../../tests/unit", files="../../tests/tox.ini"),
            ".",
        ),
        ({"conftest.py": "", ".git": "", "part/.git": ""}, suite("../../tests"), "part"),
        ({"conftest.py": ""}, suite("../../tests"), "part"),
    ],
    ids=["inside", "no-section", "path", "file", "own", "past-the-root", "past-the-checkout", "without-git"],
)
def test_a_suite_that_loses_no_settings_needs_no_project(tmp_path, files, scenario, matrix):
    assert not planned(tmp_path, files, scenario, matrix).cells[0].scenario.reproducer.has_project


@pytest.mark.parametrize(
    ("files", "advice"),
    [({}, "remove `project: false`"), ({"pytest.ini": ""}, "replace `project: false` with `project: ../..`")],
)
def test_project_false_opens_but_does_not_run(tmp_path, files, advice):
    write_project(write_files(tmp_path, files), {"s": suite("../../tests", project=False)}, FRAMEWORKS)
    assert load_project(tmp_path / "matrix.yaml").scenarios["s"].layout.project is None
    for command in (["run"], ["plan"], ["bisect", "s", "--good", "1", "--bad", "2"]):
        outcome = hwmatrix(*command, cwd=tmp_path)
        assert (outcome.code, advice in " ".join(outcome.stderr.split())) == (2, True), outcome


@pytest.mark.engine
def test_stored_results_outlive_the_refusal_of_their_suite(tmp_path):
    write_files(tmp_path, module("def test_it(): pass"))
    write_project(tmp_path, {"s": suite("../../tests")}, {"py": {"pip": "pytest"}})
    assert hwmatrix("run", "--engine", "sandbox", cwd=tmp_path).code == 0
    write_files(tmp_path, {"pytest.ini": ""})
    assert hwmatrix("plan", cwd=tmp_path).code == 2
    assert hwmatrix("signoff", cwd=tmp_path).code == 0
    assert hwmatrix("report", "reports", "--out", "again", cwd=tmp_path).code == 0


def test_a_working_folder_lies_within_the_project(tmp_path):
    scenario = suite("../../core/checks", project="../..", working_folder="../../core")
    write_project(tmp_path, {"s": scenario}, FRAMEWORKS)
    reproducer = load_project(tmp_path / "matrix.yaml").scenarios["s"].reproducer
    assert reproducer.working_folder == "/cell/scenario/core"
    assert reproducer.suite_paths == ["/cell/scenario/core/checks"]


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (suite("../../..", project="../.."), "is outside the suite's project"),
        (suite("absent", project="absent"), "is not a folder"),
        (suite("../../tests", leave_out="big"), "`leave_out` needs `project`"),
        (suite("../.."), "or add `project: ../..`"),
    ],
)
def test_a_mistake_in_the_paths_has_its_place(tmp_path, scenario, message):
    with pytest.raises(InputError, match=r"scenario\.yaml:\d+") as error:
        load_project(write_project(tmp_path, {"s": scenario}, FRAMEWORKS) / "matrix.yaml")
    assert message in str(error.value)
