"""Holds an observation against what the scenario says is known."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from hwmatrix.base.text import count
from hwmatrix.cell.observation import Observation
from hwmatrix.config.scenario import Expectation, KnownFailure
from hwmatrix.diagnose.cell import Fault, Findings, diagnose
from hwmatrix.results import Diagnosis, Kind, Verdict

_KIND_OF_LIMIT = {"timeout": Kind.TIMEOUT, "memory": Kind.OUT_OF_MEMORY}
_CLEAN = Findings((), Diagnosis(kind=Kind.NONE, summary="It ran as expected."))


@dataclass(frozen=True)
class Attempt:
    """One repeat. Its verdict is `pass`, `known` or `fail`."""

    verdict: Verdict
    reason: str
    findings: Findings
    matched: KnownFailure | None = None


def judge_attempt(
    observation: Observation,
    expect: Expectation,
    known: Sequence[KnownFailure],
    disagreement: str | None = None,
) -> Attempt:
    """`known` are the entries that apply to the cell."""
    unmet = _unmet_expectation(expect, observation.output) or disagreement
    unmet = unmet or _unfinished_suite(observation)
    ended_well = observation.exit_code == 0 and not observation.deaths
    if ended_well and not unmet and not observation.crash_files:
        return Attempt(Verdict.PASS, "", _CLEAN)

    findings = diagnose(observation)
    reason = unmet if unmet and ended_well and not findings.faults else findings.diagnosis.summary
    reason = _naming_tests(reason, observation)
    differences = [_difference(entry, observation, findings) for entry in known]
    if None in differences:
        entry = known[differences.index(None)]
        return Attempt(Verdict.KNOWN, entry.reason or reason, findings, entry)
    if differences:
        reason = f"{reason.rstrip('.')}. That is not the known failure: {differences[0]}."
    return Attempt(Verdict.FAIL, reason, findings)


def judge_cell(attempts: Sequence[Attempt], known: Sequence[KnownFailure]) -> tuple[Verdict, str, int]:
    """The verdict over all repeats, the reason for it, and which repeat shows it best."""
    verdicts = [attempt.verdict for attempt in attempts]
    if set(verdicts) == {Verdict.PASS}:
        if known:
            why = f" ({known[0].reason.strip().rstrip('.')})" if known[0].reason else ""
            return (
                Verdict.FIXED,
                f"It passed, yet a known failure applies{why}. Narrow or remove the entry.",
                0,
            )
        return Verdict.PASS, "", 0

    worst = Verdict.FAIL if Verdict.FAIL in verdicts else Verdict.KNOWN
    shown = verdicts.index(worst)
    matched = [attempt.matched for attempt in attempts if attempt.matched]
    may_disagree = any(entry.intermittent for entry in matched or known)
    if len(set(verdicts)) == 1 or may_disagree:
        return worst, attempts[shown].reason, shown
    tally = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in dict.fromkeys(verdicts))
    return Verdict.FLAKY, f"Its repeats disagree ({tally}). {attempts[shown].reason}", shown


def _unmet_expectation(expect: Expectation, output: str) -> str | None:
    for pattern in expect.not_output:
        if pattern.search(output):
            return f"It exited with 0, but its output matches the forbidden /{pattern.pattern}/."
    for pattern in expect.output:
        if not pattern.search(output):
            return f"It exited with 0, but its output lacks the expected /{pattern.pattern}/."
    return None


def _unfinished_suite(observation: Observation) -> str | None:
    """A test that calls exit(0) ends its runner with success."""
    return "It exited with 0 before its tests had finished." if observation.tests_that("crashed") else None


def _naming_tests(reason: str, observation: Observation) -> str:
    if crashed := observation.tests_that("crashed"):
        return f"{reason.rstrip('.')}. It happened in {crashed[0]}."
    if (failed := observation.tests_that("failed")) and not observation.deaths:
        return f"{count(len(failed), 'test')} failed: {', '.join(failed[:5])}{', …' * (len(failed) > 5)}"
    return reason


def _difference(known: KnownFailure, observation: Observation, findings: Findings) -> str | None:
    """How the failure differs from the known one, or None if it is that one and nothing more."""
    if observation.limit and _KIND_OF_LIMIT.get(observation.limit) not in known.kind:
        return f"the entry does not account for the {observation.limit} limit"
    if known.exit_code and observation.exit_code not in known.exit_code:
        return f"the exit code is {observation.exit_code}, not {_either(known.exit_code)}"
    if known.output and not any(pattern.search(observation.output) for pattern in known.output):
        return f"the output lacks {_either([f'/{pattern.pattern}/' for pattern in known.output])}"
    if observation.tests_that("crashed") and (failed := observation.tests_that("failed")):
        return f"{failed[0]} failed as well"
    if not findings.faults:
        return _signature_difference(known, None, findings.diagnosis)
    return next(filter(None, (_fault_difference(known, fault) for fault in findings.faults)), None)


def _fault_difference(known: KnownFailure, fault: Fault) -> str | None:
    """Every fault must be one that the entry describes. Matching output alone accounts for none."""
    as_exit_code = 128 + getattr(signal, fault.ended_by or "", 1000)
    if not (known.signal or known.kind or known.library or known.feature or as_exit_code in known.exit_code):
        return f"the entry does not account for {fault.signal}"
    return _signature_difference(known, fault.signal, fault.diagnosis)


def _signature_difference(known: KnownFailure, cause: str | None, diagnosis: Diagnosis) -> str | None:
    for what, wanted, seen in (
        ("signal", known.signal, cause),
        ("kind", known.kind, diagnosis.kind),
        ("feature", known.feature, diagnosis.feature),
    ):
        if wanted and seen not in wanted:
            return f"the {what} is {seen or 'not shown'}, not {_either(wanted)}"
    if known.library and not any(_is_library(diagnosis.library or "", name) for name in known.library):
        return f"the library is {diagnosis.library or 'not shown'}, not {_either(known.library)}"
    return None


def _is_library(file_name: str, wanted: str) -> bool:
    """`libfoo` is libfoo.so.2 and libfoo-1a2b3c.so, but not libfoo_extra.so."""
    return bool(file_name) and any(fnmatchcase(file_name, wanted + end) for end in ("", ".*", "-*"))


def _either(alternatives: Sequence[object]) -> str:
    return " or ".join(map(str, alternatives))
