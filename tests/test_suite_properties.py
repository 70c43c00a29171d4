"""Over all test outcomes, exit statuses and known entries, a suite is green only on the evidence."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hwmatrix.cell.observation import Death, Observation
from hwmatrix.cell.suite import read_suite_record
from hwmatrix.config.scenario import ScenarioFile
from hwmatrix.errors import CellError
from hwmatrix.verdict.judge import judge_attempt, judge_cell

NAMES = [f"test_it.py::test_{letter}" for letter in "abcd"]
OUTCOMES = st.lists(st.sampled_from(["passed", "passed", "skipped", "failed", "error"]), max_size=len(NAMES))
ENTRIES = st.lists(
    st.tuples(
        st.sampled_from(["tests", "output"]),
        st.sets(st.sampled_from(NAMES), min_size=1),
        st.sampled_from([None, None, 0, 1, 2]),
    ),
    max_size=3,
)


def observed(outcomes, exit_code, ending="finished"):
    tests = dict(zip(NAMES, outcomes, strict=False))
    steps, lines = [], []
    for name, outcome in tests.items():
        steps += [["start", name, name, ""], ["result", name, name, outcome, 0, "", ""], ["finish", name]]
        lines += [f"{outcome.upper()} {name}\n"] if outcome in ("failed", "error") else []
    steps += {
        "finished": [["end", int(bool(lines)), 0]],
        "stopped": [["end", int(bool(lines)), 1]],
        "vanished": [],
        "in a test": [["start", "last", "last", ""]],
    }[ending]
    record = read_suite_record("".join(f"{json.dumps(step)}\n" for step in steps))
    deaths = [Death(2, "SIGSEGV", "python", True)] if exit_code == 139 else []
    return Observation(exit_code, "".join(lines), deaths, suite=record)


def verdict(observations, known, min_passed=1):
    suite = {"runner": "pytest", "paths": "tests", "min_passed": min_passed}
    spec = ScenarioFile.model_validate({"frameworks": "py", "suite": suite, "known": known})
    return judge_cell([judge_attempt(each, spec, spec.known) for each in observations], spec.known)[0]


def written(entries):
    return [
        {
            key: [name if key == "tests" else f"(FAILED|ERROR) {name}" for name in sorted(names)],
            "exit_code": code,
        }
        for key, names, code in entries
    ]


def broken(outcomes):
    return {name for name, outcome in zip(NAMES, outcomes, strict=False) if outcome in ("failed", "error")}


@settings(max_examples=1500)
@given(
    OUTCOMES,
    st.sampled_from([0, 0, 1, 1, 2, 5, 139]),
    st.sampled_from(["finished", "finished", "stopped", "vanished", "in a test"]),
    ENTRIES,
    st.integers(1, 2),
)
def test_no_unexcused_failure_and_no_lack_of_passes_is_green(outcomes, exit_code, ending, entries, least):
    result = verdict([observed(outcomes, exit_code, ending)], written(entries), least)
    named = {name for _, names, code in entries if code in (None, exit_code) for name in names}
    sound = ending == "finished" and outcomes.count("passed") >= least and exit_code != 139
    if not sound or not broken(outcomes) <= named:
        assert result == "fail"
    elif not broken(outcomes):
        assert result == ("fail" if exit_code else "fixed" if entries else "pass")
    elif exit_code in (0, 1):
        assert result == "known"


@pytest.mark.parametrize(
    ("repeats", "expected"),
    [
        ([["passed", "failed", "failed"], ["passed", "failed", "passed"]], "known"),
        ([["passed", "failed", "failed"], ["passed", "passed", "passed"]], "flaky"),
        ([["passed", "passed", "failed"], ["passed", "passed", "passed"]], "known"),
        ([["passed", "passed", "failed"], ["skipped", "skipped", "skipped"]], "fail"),
        ([["passed", "passed", "failed"], ["failed", "passed", "failed"]], "fail"),
    ],
)
def test_an_intermittent_entry_covers_only_its_own_test(repeats, expected):
    known = [{"tests": "*_b"}, {"tests": "*_c", "intermittent": True}]
    assert verdict([observed(each, int("failed" in each)) for each in repeats], known) == expected


@given(st.lists(st.text("aé€", min_size=1), min_size=1, max_size=5, unique=True), st.booleans(), st.data())
def test_a_death_is_tied_to_the_tests_of_its_birth_and_its_end(names, in_worker, data):
    names = [f"t.py::{name}" for name in names]
    record, during = "", []
    for name in names:
        begin, end = (
            (["worker", 7, name], ["worker", 7, ""])
            if in_worker
            else (["start", name, name, ""], ["finish", name])
        )
        record += f"{json.dumps(begin, ensure_ascii=False)}\n"
        during.append(len(record.encode()))
        record += f'["worker", 8, "t.py::elsewhere"]\n{json.dumps(end, ensure_ascii=False)}\n'
    born, died = sorted(data.draw(st.integers(0, len(names) - 1)) for _ in range(2))
    timeline, after = read_suite_record(record).timeline, len(record.encode())
    lineage = [(9, during[born]), (7, 0), (2, 0)]
    assert set(timeline.suspects(during[died], lineage)) == {names[born], names[died]}
    assert timeline.suspects(after, lineage) == [names[born]]
    assert timeline.suspects(after, lineage[1:]) == []


def test_a_damaged_record_is_an_error_and_a_cut_one_is_unfinished():
    with pytest.raises(CellError, match="damaged"):
        read_suite_record('junk\n["end", 0, 0]\n')
    assert not read_suite_record('["end", 0, 0').finished
