"""A failed suite is diagnosed from its failed test, and not from what was handled and printed."""

import pytest
from support import run, write_project
from test_pytest_suites import suite

from hwmatrix.cell.observation import Death, Observation
from hwmatrix.cell.suite import Failure, SuiteRecord
from hwmatrix.config.scenario import ScenarioFile
from hwmatrix.diagnose.cell import diagnose
from hwmatrix.results import SuiteTest
from hwmatrix.verdict.judge import judge_attempt

MISSING = "libgone.so.1: cannot open shared object file: No such file or directory"
PYTHON = f'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    load()\nOSError: {MISSING}\n'
JAVA = f"java.lang.UnsatisfiedLinkError: {MISSING}\n\tat a.B.load(B.java:1)\n"
SUM = Failure("t.py::test_sum", "failed", "assert 3 == 4", ">   assert 3 == 4\nE   assert 3 == 4\n")
LOAD = Failure("t.py::test_load", "failed", f"OSError: {MISSING}", f"E   OSError: {MISSING}\n")


def observed(output, *failures, deaths=()):
    tests = {each.test: SuiteTest(name=each.test, outcome="failed") for each in failures}
    tests["ok"] = SuiteTest(name="ok", outcome="passed")
    return Observation(1, output, deaths, suite=SuiteRecord(tests, failures, status=1))


@pytest.mark.parametrize(
    "printed", [PYTHON, JAVA, f"OSError: {MISSING}\n", "KeyError: 'handled'\n"], ids=range(4)
)
def test_what_was_printed_later_is_not_the_cause(printed):
    found = diagnose(observed(SUM.traceback + printed, SUM)).diagnosis
    assert (found.kind, found.library) == ("exception", None)
    assert found.summary == "The test t.py::test_sum failed: assert 3 == 4"


def test_a_test_with_a_cause_of_its_own_comes_first_and_a_fault_before_that():
    assert diagnose(observed("", SUM, LOAD)).diagnosis.library == "libgone.so.1"
    crashed = observed("", SUM, deaths=[Death(9, "SIGILL", "/bin/child")])
    assert diagnose(crashed).diagnosis.kind == "illegal-instruction"


def judged(observation, *known):
    spec = ScenarioFile(frameworks="py", suite={"runner": "pytest", "paths": "t.py"}, known=list(known))
    return judge_attempt(observation, spec, spec.known)


@pytest.mark.parametrize(
    "printed",
    [PYTHON, JAVA, f"child: error while loading shared libraries: {MISSING}\n"],
    ids=["python", "java", "child"],
)
@pytest.mark.parametrize("entry", [{"kind": "missing-library"}, {"exit_code": 1, "output": "libgone"}])
def test_only_a_tests_own_report_excuses_it_without_its_name(printed, entry):
    assert judged(observed(SUM.traceback + printed, SUM), entry).verdict == "fail"
    assert judged(observed(LOAD.traceback + printed, LOAD), entry).verdict == "known"


def test_the_kind_to_write_is_given_beside_an_entry_that_matches():
    observation, by_name = observed("", SUM, LOAD), {"tests": "*_sum"}
    missed = judged(observation, by_name, {"tests": "*_load", "kind": "symbol-version"})
    assert (missed.verdict, "write `kind: missing-library`" in missed.reason) == ("fail", True)
    assert judged(observation, by_name, {"tests": "*_load", "kind": "missing-library"}).verdict == "known"


def test_a_kind_too_vague_to_excuse_a_test_is_not_offered():
    assert "write `kind" not in judged(observed("", SUM), {"kind": "missing-library"}).reason


LOGS_AND_FAILS = """
import traceback

def test_sum():
    try:
        ctypes.CDLL("libgone.so.1")
    except OSError:
        traceback.print_exc()
    assert 1 + 2 == 4
"""


@pytest.mark.engine
def test_a_real_suite_that_logs_and_then_fails(tmp_path):
    scenarios = {"logs": suite(LOGS_AND_FAILS)}
    write_project(tmp_path, scenarios, frameworks={"py": {"pip": "pytest"}})
    cell = run(tmp_path, "sandbox").cell("logs")
    assert cell["diagnosis"]["summary"] == "The test tests/test_it.py::test_sum failed: assert (1 + 2) == 4"
