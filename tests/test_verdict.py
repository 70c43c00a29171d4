"""From observations to verdicts."""

from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import CHECKOUT, hwmatrix, shell, write_project

from hwmatrix.cell.observation import FAULT_SIGNALS, Death, Observation
from hwmatrix.cell.recording import crash_of_qemu
from hwmatrix.config.scenario import Agreement, ScenarioFile
from hwmatrix.verdict.agreement import Answer, Comparison, answer_in
from hwmatrix.verdict.judge import judge_attempt, judge_cell
from hwmatrix.verdict.matching import Output

HS_ERR = """\
#  SIGILL (0x4) at pc=0x0000000000001000, pid=9, tid=10
# Problematic frame:
# C  [libfoo_core.so.2+0x10]  start+0x0

Instructions: (pc=0x0000000000001000)
0x0000000000001000:   c5 f9 ef c0 c3 90 90 90 90 90 90 90 90 90 90 90

"""
PASSED = Observation(0, "done\n")
RAISED = Observation(1, "oops\n")
JVM_CRASH = Observation(
    134, "oops\n", [Death(9, "SIGABRT", "java", True)], crash_files={"hs_err_pid9.log": HS_ERR}
)
QUIET_JVM_CRASH = Observation(0, "", crash_files={"hs_err_pid9.log": HS_ERR})
SEGFAULT = Observation(139, "oops\n", [Death(2, "SIGSEGV", "python", True)])
TWO_FAULTS = Observation(132, "", [Death(3, "SIGSEGV", "child"), Death(2, "SIGILL", "python", True)])
KILLED = Observation(137, "oops\n", [Death(2, "SIGKILL", "python", True)])
CAUGHT = Observation(2, "SIGILL: oops\n", [Death(2, "SIGILL", "go", True, was_caught=True)])
CAUGHT_IN_CHILD = Observation(2, "SIGILL: oops\n", [Death(3, "SIGILL", "go", was_caught=True)])
JVM_WITHOUT_CORE = Observation(
    1, "oops\n", [Death(9, "SIGILL", "java", True, was_caught=True)], crash_files={"hs_err_pid9.log": HS_ERR}
)


def judged(*observations, **keys):
    spec = ScenarioFile.model_validate({"frameworks": "py", "run": "repro.py", **keys})
    return judge_cell([judge_attempt(each, spec, spec.known) for each in observations], spec.known)[0]


def verdict(*observations, **known):
    return judged(*observations, known=known or [])


@pytest.mark.parametrize(
    ("observation", "known", "expected"),
    [
        (JVM_CRASH, {"signal": "ill", "library": "libfoo_core", "feature": "AVX"}, "known"),
        (JVM_CRASH, {"kind": "illegal-instruction"}, "known"),
        (JVM_CRASH, {"exit_code": "134"}, "known"),
        (JVM_CRASH, {"signal": "SIGABRT"}, "fail"),
        (JVM_CRASH, {"signal": "SIGILL", "library": "libfoo"}, "fail"),
        (JVM_CRASH, {"signal": "SIGILL", "feature": "avx2"}, "fail"),
        (JVM_CRASH, {"signal": "SIGILL", "output": "other"}, "fail"),
        (JVM_CRASH, {"output": "oops"}, "fail"),
        (QUIET_JVM_CRASH, {}, "fail"),
        (CAUGHT, {"exit_code": 2, "output": "oops"}, "known"),
        (CAUGHT, {"output": "SIGILL"}, "known"),
        (CAUGHT, {"signal": "SIGILL"}, "known"),
        (CAUGHT, {"exit_code": 2}, "fail"),
        (CAUGHT, {"output": "oops"}, "fail"),
        (CAUGHT_IN_CHILD, {"exit_code": 2, "output": "SIGILL"}, "known"),
        (CAUGHT_IN_CHILD, {"exit_code": 2, "output": "oops"}, "fail"),
        (CAUGHT_IN_CHILD, {"exit_code": [2, 132]}, "fail"),
        (JVM_WITHOUT_CORE, {"exit_code": 1, "output": "oops"}, "fail"),
        (JVM_WITHOUT_CORE, {"signal": "SIGILL", "library": "libfoo_core"}, "known"),
        (RAISED, {"output": ["other", "^oops$"]}, "known"),
        (RAISED, {"signal": "SIGILL"}, "fail"),
        (SEGFAULT, {"signal": ["SIGABRT", "11"]}, "known"),
        (TWO_FAULTS, {"signal": "SIGILL"}, "fail"),
        (TWO_FAULTS, {"exit_code": "132"}, "fail"),
        (KILLED, {"output": "oops"}, "fail"),
        (Observation(None, "oops", limit="memory"), {"output": "oops"}, "fail"),
        (Observation(None, "", limit="memory"), {"kind": "out-of-memory"}, "known"),
        (Observation(None, "", limit="output"), {"kind": "unknown"}, "fail"),
        (PASSED, {"signal": "SIGILL"}, "fixed"),
    ],
)
def test_one_run(observation, known, expected):
    assert verdict(observation, **known) == expected


TRACE = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    load()\n'
CHAIN = "\nDuring handling of the above exception, another exception occurred:\n\n"
JAVA = 'Exception in thread "main" a.Failure: {}\n\tat a.B.main(B.java:1)\n'


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("loading\nthe bug\n\n", "known"),
        (f"{TRACE}OSError: the bug\n", "known"),
        (f"{TRACE}ImportError:\n\nRead this: the bug\nand more.\n", "known"),
        (f"{TRACE}OSError: the bug\n{CHAIN}{TRACE}ImportError: no engine\n", "known"),
        (f"{TRACE}ImportError: the bug\nOriginal error was: {TRACE}OSError: no engine\n", "known"),
        (f"{TRACE}OSError: the bug\nException ignored in: <function close>\n{TRACE}KeyError: 1\n", "known"),
        (f"it failed with this error:\n{TRACE}OSError: the bug\nRead the manual.\n", "known"),
        (JAVA.format("the bug") + "Caused by: a.Other\n\t... 1 more\nshutting down\n", "known"),
        (JAVA.format("no engine") + "Caused by: a.Other: the bug\n\t... 1 more\n", "known"),
        ("the bug\nanother error\n", "fail"),
        (f"the bug\n{TRACE}KeyError: 1\n", "fail"),
        (f"{TRACE}OSError: the bug\nfalling back\n{TRACE}KeyError: 1\n", "fail"),
        (f"{TRACE}OSError: handled\nthe bug\n{TRACE}KeyError: 1\n", "fail"),
        (JAVA.format("the bug") + JAVA.format("another"), "fail"),
    ],
)
def test_output_alone_excuses_a_missing_line_only_by_the_final_error(output, expected):
    keys = {"expect": {"output": "^done$"}, "known": {"output": "the bug"}}
    assert judged(Observation(1, output), **keys) == expected
    assert judged(Observation(0, output), **keys) == "fail"


def test_a_kind_that_one_of_two_faults_needs_is_added_to_the_entrys():
    spec = ScenarioFile(frameworks="py", run="a.py", known={"kind": "illegal-instruction"})
    assert (
        "write `kind: [illegal-instruction, segfault]`" in judge_attempt(TWO_FAULTS, spec, spec.known).reason
    )


@pytest.mark.parametrize(
    ("repeats", "known", "expected"),
    [
        ([PASSED, RAISED], {}, "flaky"),
        ([RAISED, SEGFAULT], {}, "fail"),
        ([PASSED, RAISED], {"exit_code": 1}, "flaky"),
        ([PASSED, RAISED], {"exit_code": 1, "intermittent": True}, "known"),
        ([PASSED, PASSED], {"exit_code": 1, "intermittent": True}, "fixed"),
        ([RAISED, SEGFAULT], {"exit_code": 1, "intermittent": True}, "fail"),
    ],
)
def test_repeats(repeats, known, expected):
    assert verdict(*repeats, **known) == expected


@given(
    st.lists(st.sampled_from(sorted(FAULT_SIGNALS)), min_size=1),
    st.sets(st.sampled_from(sorted(FAULT_SIGNALS))),
)
def test_a_fault_is_green_only_if_the_entry_names_it(signals, named):
    observation = Observation(0, "oops", [Death(pid, signal, "child") for pid, signal in enumerate(signals)])
    assert verdict(observation, output="oops", signal=list(named)) == (
        "known" if set(signals) <= named else "fail"
    )


def test_two_entries_can_each_name_one_fault():
    assert judged(TWO_FAULTS, known=[{"signal": "SIGILL"}, {"signal": "SIGSEGV"}]) == "known"


@pytest.mark.parametrize(("cause", "expected"), [("SIGILL (0x4)", "fail"), ("SIGSEGV (0xb)", "pass")])
def test_a_child_jvm_is_allowed_by_what_it_caught_and_not_by_its_abort(cause, expected):
    crash_files = {"hs_err_pid9.log": HS_ERR.replace("SIGILL (0x4)", cause)}
    observation = Observation(0, "", [Death(9, "SIGABRT", "java")], crash_files=crash_files)
    assert judged(observation, allow_child_signals=["SIGABRT", "SIGSEGV"]) == expected


@pytest.mark.parametrize("name", ["missing-cudart", "cudart-redist-jar"])
def test_the_checkouts_silent_fallbacks_are_known_unless_the_result_is_wrong(name):
    keys = yaml.safe_load((CHECKOUT / "scenarios" / name / "scenario.yaml").read_text())
    log = (Path(__file__).parent / "logs" / "missing-library" / f"{name}.log").read_text()
    keys = {"expect": keys["expect"], "known": keys["known"]}
    assert judged(Observation(0, log), **keys) == "known"
    assert judged(Observation(0, log.replace("computed 3", "computed 4")), **keys) == "fail"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"allow_child_signals": ["SIGABRT", "ill"]}, "SIGILL cannot be allowed"),
        ({"allow_child_signals": 4}, "SIGILL cannot be allowed"),
        ({"allow_child_signals": "SIGABORT"}, "did you mean 'SIGABRT'?"),
        ({"known": {"tests": "*"}}, "`tests` names tests of a `suite`"),
        ({"run": None, "suite": {"runner": "pytest", "paths": ".", "min_passed": 0}}, "'min_passed'"),
    ],
)
def test_keys_that_would_hide_a_failure_are_refused(tmp_path, keys, message):
    outcome = hwmatrix("plan", cwd=write_project(tmp_path, {"s": shell("true") | keys}))
    assert (outcome.code, message in outcome.stderr) == (2, True), outcome


def test_qemus_own_crash_is_told_from_a_guests():
    assert crash_of_qemu("qemu: uncaught target signal 11 (Segmentation fault) - core dumped\n") is None
    assert "SIGSEGV" in crash_of_qemu("x\nqemu-x86_64: QEMU internal SIGSEGV {code=MAPERR, addr=0x20}\n")


@pytest.mark.parametrize(
    ("ours", "theirs", "tolerance", "agrees"),
    [
        ("sum 1.0", "sum 1.0", 0, True),
        ("sum 1.0", "sum 1.00", 0, False),
        ("sum 1.0000001 -2e3", "sum 1.0 -2000", 1e-6, True),
        ("sum 1.01", "sum 1.0", 1e-6, False),
        ("sum nan", "sum 1.0", 10, False),
        ("mean 1.0", "sum 1.0", 10, False),
        ("1\n2", "1", 10, False),
        ("", "", 0, False),
    ],
)
def test_agreement(ours, theirs, tolerance, agrees):
    comparison = Comparison(Agreement(tolerance=tolerance), "a", lambda: Answer("b", theirs.splitlines()))
    assert (comparison.difference(Output(ours)) is None) == agrees


def test_only_what_the_pattern_captures_is_compared():
    agree = Agreement.model_validate({"output": r"^result (\S+)"})
    assert answer_in(Output("took 3 s\nresult 1.5 in 2 s\nresult 7\n"), "host", agree).lines == ["1.5", "7"]


def test_the_reason_quotes_what_was_forbidden():
    spec = ScenarioFile.model_validate({"frameworks": "py", "run": "a.py", "expect": {"not_output": "d.ne"}})
    assert "the forbidden /d.ne/ with 'done'" in judge_attempt(PASSED, spec, []).reason
