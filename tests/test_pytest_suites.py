"""A pytest suite is judged from its tests, through the command line."""

from collections import Counter

import pytest
from support import run, write_project

pytestmark = pytest.mark.engine

OK = "def test_ok(): pass\n"
OLD = "def test_old(): assert 0, 'the old bug'\n"
NEW = "def test_new(): assert 0, 'a new bug'\n"
CRASH = "def test_crash(): ctypes.string_at(0)\n"
SKIP = "def test_skip(): pytest.skip('not here')\n"
CHILD = "def test_child(): assert subprocess.call(['sh', '-c', 'kill -ABRT $$']) == -6\n"
BAD_TEAR_DOWN = "@pytest.fixture\ndef thing():\n    yield\n    1 / 0\n"
SUBTESTS = (
    "def test_sub(subtests):\n    for n in range(3):\n        with subtests.test(n=n): assert n < {}, n\n"
)
LONG_NAMES = """
@pytest.mark.parametrize('n', range(3), ids=['x' * 600 + c for c in 'abc'])
def test_long(n): assert n < 2
"""
ONCE = "def test_once():\n    if not os.path.exists('ran'):\n        os.mkdir('ran')\n        assert 0\n"
LEAVES_WITH_0 = {"conftest.py": "import os\ndef pytest_unconfigure(): os._exit(0)"}
UNLOADABLE = {"test_broken.py": "raise RuntimeError('needs AVX')"}
BY_NAME = {"tests": "*::test_old", "exit_code": 1}
BY_OUTPUT = {"exit_code": 1, "output": "FAILED .*test_old"}
SEGV = {"signal": "SIGSEGV"}


def suite(code, *args, files=None, min_passed=None, frameworks="py", **keys):
    section = {"runner": "pytest", "paths": "tests", "args": list(args)}
    files = {"test_it.py": f"import ctypes, os, subprocess, pytest\n{code}", **(files or {})}
    return {
        "frameworks": frameworks,
        "suite": section | ({"min_passed": min_passed} if min_passed else {}),
        "files": {f"tests/{name}": text for name, text in files.items()},
        **keys,
    }


def with_plugins(code, *args, **keys):
    return suite(code, *args, frameworks="plugins", **keys)


CASES = {
    "passes": ("pass", suite(OK + SKIP)),
    "chosen-by-id": ("pass", suite(OK + OLD, "tests/test_it.py::test_ok")),
    "all-skipped": ("fail", suite("def test_a(): pytest.importorskip('absent')")),
    "module-skipped": ("fail", suite("pytest.importorskip('absent')\n" + OK)),
    "only-xfail": ("fail", suite("@pytest.mark.xfail\n" + OLD)),
    "xfail-and-xpass": ("pass", suite(f"@pytest.mark.xfail\n{OLD}@pytest.mark.xfail\n{OK}")),
    "strict-xpass": ("fail", suite(f"{OK}@pytest.mark.xfail(strict=True)\ndef test_b(): pass")),
    "too-few": ("fail", suite(OK + SKIP, min_passed=2)),
    "enough": ("pass", suite(OK + "def test_b(): pass", min_passed=2)),
    "collect-only": ("fail", suite(OK, "--collect-only")),
    "lacks-a-helper": ("fail", suite("import helper\n" + OK)),
    "never-starts": ("fail", suite(OK, "--version")),
    "exit-hides-a-failure": ("fail", suite(OK + OLD, files=LEAVES_WITH_0)),
    "exit-hides-a-tear-down": ("fail", suite(BAD_TEAR_DOWN + "def test_a(thing): pass", files=LEAVES_WITH_0)),
    "exit-hides-nothing": ("pass", suite(OK, files=LEAVES_WITH_0)),
    "exit-in-a-test": ("fail", suite(OK + "def test_b(): pytest.exit('bye', returncode=0)")),
    "exit-between-tests": (
        "fail",
        suite(
            OK + OLD,
            files={
                "conftest.py": "import pytest\ndef pytest_runtest_protocol(nextitem):\n"
                "    if not nextitem: pytest.exit('bye', returncode=0)"
            },
        ),
    ),
    "by-name": ("known", suite(OK + OLD, known=BY_NAME)),
    "by-name-and-new": ("fail", suite(OK + OLD + NEW, known=BY_NAME)),
    "by-name-now-passing": ("fixed", suite(OK, known=BY_NAME)),
    "by-name-with-brackets": ("known", suite(LONG_NAMES, known={"tests": "*::test_long[x*c]"})),
    "by-name-covers-no-crash": ("fail", suite(OK + CRASH, known={"tests": "*::test_crash"})),
    "by-name-another-crashes": ("fail", suite(OK + CRASH, known=SEGV | {"tests": "*::test_other"})),
    "by-output": ("known", suite(OK + OLD, known=BY_OUTPUT)),
    "by-output-and-new": ("fail", suite(OK + OLD + NEW, known=BY_OUTPUT)),
    "by-output-and-tear-down": (
        "fail",
        suite(OK + BAD_TEAR_DOWN + OLD.replace("()", "(thing)"), known=BY_OUTPUT),
    ),
    "by-message": ("known", suite(OK + OLD, known={"output": "^E .*the old bug"})),
    "by-summary": ("fail", suite(OK + OLD, known={"exit_code": 1, "output": "1 failed, 1 passed"})),
    "by-exit-code": ("fail", suite(OK + NEW, known={"exit_code": 1})),
    "by-a-vague-kind": ("fail", suite(OK + NEW, known={"exit_code": 1, "kind": ["exception", "segfault"]})),
    "by-exit-code-and-new": ("fail", suite(OK + OLD + NEW, known={"exit_code": 1})),
    "by-a-passing-name": ("fail", suite(OK + NEW, "-v", known={"exit_code": 1, "output": "test_ok"})),
    "two-entries": ("known", suite(OK + OLD + NEW, known=[BY_OUTPUT, {"output": "a new bug"}])),
    "known-and-none-passed": ("fail", suite(OLD + SKIP, known=BY_OUTPUT)),
    "known-and-all-skipped": ("fail", suite(SKIP, known={"exit_code": 0, "output": "skipped"})),
    "known-and-stops": ("fail", suite(OK + OLD + NEW, "-x", known=BY_OUTPUT)),
    "known-and-expect": ("fail", suite(OK + OLD, known=BY_OUTPUT, expect={"output": "2 passed"})),
    "known-crash-on-import": ("known", suite("ctypes.string_at(0)", known=SEGV)),
    "known-refusal-on-import": ("known", suite(OK, files=UNLOADABLE, known={"output": "needs AVX"})),
    "refusal-with-no-cause": ("fail", suite(OK, files=UNLOADABLE, known={"exit_code": 2})),
    "refusal-and-new": (
        "fail",
        suite(OK + NEW, "--continue-on-collection-errors", files=UNLOADABLE, known={"output": "needs AVX"}),
    ),
    "subtest": ("known", suite(OK + SUBTESTS.format(2), known={"output": "AssertionError: 2"})),
    "subtest-and-new": ("fail", suite(OK + SUBTESTS.format(1), known={"output": "AssertionError: 2"})),
    "by-a-short-name": ("fail", suite(OK + OLD, known={"tests": "test_old"})),
    "crash-by-output": ("fail", suite(OK + CRASH, known={"output": "Segmentation fault"})),
    "child": ("fail", suite(CHILD)),
    "child-allowed": ("pass", suite(CHILD, allow_child_signals="SIGABRT")),
    "child-known-and-new": ("fail", suite(CHILD + NEW, known={"signal": "SIGABRT"})),
    "rerun": ("pass", with_plugins(ONCE, "--reruns=1")),
    "rerun-fails": ("fail", with_plugins(OK + OLD, "--reruns=1", files=LEAVES_WITH_0)),
    "xdist": ("known", with_plugins(OK + OLD + SKIP, "-n2", known=BY_OUTPUT)),
    "xdist-known-crash": ("known", with_plugins(OK + CRASH + SKIP, "-n1", known=SEGV)),
    "xdist-crash-allowed": ("fail", with_plugins(OK + CRASH, "-n1", allow_child_signals="SIGSEGV")),
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    frameworks = {"py": {"pip": "pytest"}, "plugins": {"pip": ["pytest-xdist", "pytest-rerunfailures"]}}
    scenarios = {name: scenario for name, (_, scenario) in CASES.items()}
    folder = tmp_path_factory.mktemp("suites")
    return run(write_project(folder, scenarios, frameworks, framework=list(frameworks)), "sandbox")


@pytest.mark.parametrize("name", CASES)
def test_verdict(outcome, name):
    assert outcome.cell(name)["verdict"] == CASES[name][0], outcome.cell(name)["reason"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("all-skipped", "no test passed (1 skipped; tests/test_it.py::test_a: Skipped: could not import"),
        ("module-skipped", "could not import 'absent'"),
        ("too-few", "only 1 test passed, and `min_passed` is 2"),
        ("exit-hides-a-failure", "1 test failed: tests/test_it.py::test_old"),
        ("by-output-and-new", "That is not the known failure: tests/test_it.py::test_new failed"),
        ("by-exit-code", "list the test under `tests`"),
        ("known-and-stops", "1 test never ran"),
        ("lacks-a-helper", "name the project's folder: `project: ../..`"),
        ("by-a-short-name", "write the whole name, tests/test_it.py::test_old"),
        ("crash-by-output", "add `signal: SIGSEGV`"),
    ],
)
def test_the_reason_says_why(outcome, name, words):
    assert words in outcome.cell(name)["reason"]


def test_an_import_error_is_told_whole(tmp_path):
    scenarios = {"s": suite("import helper\n" + OK)}
    outcome = run(write_project(tmp_path, scenarios, {"py": {"pip": "pytest"}}), "sandbox")
    message = "ModuleNotFoundError: No module named 'helper'"
    assert (outcome.cell("s")["tests"][0]["message"], message in outcome.stdout) == (message, True), outcome


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("xfail-and-xpass", {"skipped": 1, "passed": 1}),
        ("exit-hides-a-tear-down", {"failed": 1}),
        ("by-name-with-brackets", {"passed": 2, "failed": 1}),
        ("subtest-and-new", {"passed": 1, "failed": 1}),
        ("rerun", {"passed": 1}),
        ("xdist", {"passed": 1, "failed": 1, "skipped": 1}),
        ("xdist-known-crash", {"passed": 1, "crashed": 1, "skipped": 1}),
    ],
)
def test_each_test_is_counted_once_under_a_name_of_its_own(outcome, name, counts):
    outcomes = {test["name"]: test["outcome"] for test in outcome.cell(name)["tests"]}
    assert Counter(outcomes.values()) == counts
