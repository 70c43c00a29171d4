"""A known entry excuses a fault only in the tests that it names."""

import pytest
from support import compile_c, run, shell, write_project
from test_pytest_suites import OK, SEGV, suite, with_plugins

pytestmark = pytest.mark.engine

HELPERS = """
def child(signal='SEGV'): return subprocess.call(['sh', '-c', f'kill -{signal} $$'])
waiting = []
"""
OLD_CRASHES = "def test_old(): ctypes.string_at(0)\n"
OLD_CHILD = "def test_old(): assert child() == 0\n"
NEW_CHILD = "def test_new(): child()\n"
NEW_CHILD_FAILS = "def test_new(): assert child() == 0\n"
NEW_EXITS = "def test_new(): os._exit(1)\n"
LINGERS = """
def test_new(): waiting.append(subprocess.Popen(['sh', '-c', 'read a; kill -SEGV $$'], stdin=-1))
def test_old():
    waiting[0].communicate()
    assert 0
"""
AT_EXIT = "__import__('atexit').register(child)\n"
OLD = SEGV | {"tests": "*::test_old"}
BOTH = SEGV | {"tests": ["*::test_old", "*::test_new"]}
CATCHES = """
    #include <signal.h>
    #include <unistd.h>
    static void leave(int signal) { _exit(2); }
    int main(void) { signal(SIGSEGV, leave); *(volatile int *)8 = 1; }
"""


def case(code, known, *args):
    return (with_plugins if args else suite)(HELPERS + OK + code, *args, known=known)


# Each case has a verdict, words of its reason, and its scenario.
CASES = {
    "own-child": ("known", "", case(OLD_CHILD, OLD)),
    "before-a-crash": ("fail", "SIGSEGV in tests/test_it.py::test_new", case(NEW_CHILD + OLD_CRASHES, OLD)),
    "after-a-child": ("fail", "list that test under `tests`", case(OLD_CHILD + NEW_CHILD, OLD)),
    "listed-though-it-passes": ("known", "", case(OLD_CRASHES + NEW_CHILD, BOTH)),
    "only-its-failure-is-known": (
        "fail",
        "SIGSEGV in tests/test_it.py::test_new",
        case(OLD_CHILD + NEW_CHILD_FAILS, [OLD, {"tests": "*::test_new"}]),
    ),
    "named-by-output": ("fail", "test_new", case(NEW_CHILD + OLD_CRASHES, SEGV | {"output": "in test_old"})),
    "names-no-test": ("known", "", case(NEW_CHILD + OLD_CRASHES, SEGV | {"output": "Segmentation fault"})),
    "exit-after-a-child": ("fail", "test_new", case("def test_old(): child()\n" + NEW_EXITS, SEGV)),
    "spans-two-tests": ("fail", "list each of these tests", case(LINGERS, OLD)),
    "spans-two-listed-tests": ("known", "", case(LINGERS, BOTH)),
    "outside-any-test": ("fail", "outside any test", case(OLD_CHILD + AT_EXIT, OLD)),
    "xdist-own": (
        "known",
        "",
        case(
            OLD_CRASHES + NEW_CHILD.replace("()\n", "('ABRT')\n"),
            [OLD, {"signal": "SIGABRT", "tests": "*_new"}],
            "-n2",
        ),
    ),
    "xdist-other": (
        "fail",
        "SIGSEGV in tests/test_it.py::test_new",
        case(OLD_CRASHES + NEW_CHILD, OLD, "-n2"),
    ),
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("owners")
    frameworks = {"py": {"pip": "pytest"}, "plugins": {"pip": ["pytest-xdist", "pytest-rerunfailures"]}}
    scenarios = {name: scenario for name, (*_, scenario) in CASES.items()}
    files = {"catches": compile_c(CATCHES, folder / "catches")}
    code = "def test_it(): assert subprocess.call('tests/catches') == 2"
    scenarios["caught"] = suite(code, files=files)
    scenarios["caught-and-allowed"] = suite(code, files=files, allow_child_signals="SIGSEGV")
    return run(write_project(folder, scenarios, frameworks, framework=list(frameworks)), "sandbox")


@pytest.mark.parametrize("name", CASES)
def test_verdict_and_reason(outcome, name):
    cell, (verdict, words, _) = outcome.cell(name), CASES[name]
    assert cell["verdict"] == verdict, cell["reason"]
    assert words in cell["reason"]


def test_a_crashed_test_is_diagnosed_from_its_own_fault(outcome):
    def signals(name):
        return [test["signal"] for test in outcome.cell(name)["tests"] if test["outcome"] == "crashed"]

    assert (signals("xdist-own"), signals("exit-after-a-child")) == (["SIGSEGV"], [None])


def test_a_fault_that_a_child_catches_names_its_test_and_can_be_allowed(outcome):
    assert "It happened in tests/test_it.py::test_it" in outcome.cell("caught")["reason"]
    assert outcome.cell("caught-and-allowed")["verdict"] == "pass"


JAVA = """
    public class Crash {
        public static void main(String[] words) throws Exception {
            java.lang.reflect.Field field = sun.misc.Unsafe.class.getDeclaredField("theUnsafe");
            field.setAccessible(true);
            ((sun.misc.Unsafe) field.get(null)).putAddress(0, 0);
        }
    }
"""


def test_a_jvm_that_exits_after_its_crash_file_has_one_fault(tmp_path):
    command = "java -XX:-CreateCoredumpOnCrash Crash.java"
    keys = {"frameworks": "jvm", "files": {"Crash.java": JAVA}}
    scenarios = {
        # Only the crash file names the library, so a second fault would be left over.
        "known": shell(f"exec {command}", known=SEGV | {"exit_code": 1, "library": "libjvm"}, **keys),
        "by-exit-code": shell(f"exec {command}", known={"exit_code": [1, 139], "output": "fatal"}, **keys),
        "allowed": shell(f"{command}; true", allow_child_signals="SIGSEGV", **keys),
    }
    outcome = run(write_project(tmp_path, scenarios, framework="jvm", jdk=21), "sandbox")
    assert [outcome.cell(name)["verdict"] for name in scenarios] == ["known", "fail", "pass"], outcome
