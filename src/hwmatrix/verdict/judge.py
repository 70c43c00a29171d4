"""Gives a verdict to each repeat of a cell, and then to the cell.

A repeat passes if verdict/checks.py finds no problem. It is `known` if known entries name each problem.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hwmatrix.base.text import count
from hwmatrix.cell.observation import Observation
from hwmatrix.config.scenario import KnownFailure, ScenarioFile
from hwmatrix.diagnose.cell import Findings
from hwmatrix.results import Diagnosis, Kind, Verdict
from hwmatrix.verdict.agreement import Comparison
from hwmatrix.verdict.checks import Problem, find_problems
from hwmatrix.verdict.evidence import Evidence
from hwmatrix.verdict.known import mismatch

_CLEAN = Findings((), Diagnosis(kind=Kind.NONE, summary="It ran as expected."))
_TESTS_LISTED = 5


@dataclass(frozen=True)
class Attempt:
    """One repeat. Its verdict is `pass`, `known` or `fail`."""

    verdict: Verdict
    reason: str
    findings: Findings
    matched: Sequence[KnownFailure] = ()
    """The entries that excuse its problems."""
    reached_its_end: bool = True


def judge_attempt(
    observation: Observation,
    spec: ScenarioFile,
    known: Sequence[KnownFailure],
    comparison: Comparison | None = None,
) -> Attempt:
    """Judge one repeat. `known` are the entries that apply to the cell."""
    run = Evidence(observation, spec)
    mismatches = [mismatch(entry, run) for entry in known]
    matching = [entry for entry, difference in zip(known, mismatches, strict=True) if not difference]
    problems = []
    for problem in find_problems(run, matching, comparison):
        problems.append(problem)
        if not problem.excused_by:
            reason = _reason(run, problems[0])
            if known:
                difference = _difference(problem, reason) if matching else f": {mismatches[0]}"
                reason = f"{reason.rstrip('.')}. That is not the known failure{difference}."
            return Attempt(Verdict.FAIL, reason, run.findings)
    if not problems:
        return Attempt(Verdict.PASS, "", _CLEAN)

    used = [entry for entry in matching if any(entry in problem.excused_by for problem in problems)]
    reasons = dict.fromkeys(entry.reason for entry in used if entry.reason)
    reason = " ".join(reasons) or _reason(run, problems[0])
    return Attempt(Verdict.KNOWN, reason, run.findings, used, run.reached_its_end)


def judge_cell(attempts: Sequence[Attempt], known: Sequence[KnownFailure]) -> tuple[Verdict, str, int]:
    """Return the verdict over all repeats, the reason for it, and the index of the repeat to show."""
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
    matched = [entry for attempt in attempts for entry in attempt.matched]
    may_disagree = bool(known) and all(entry.intermittent for entry in matched or known)
    if len(set(verdicts)) == 1 or may_disagree:
        return worst, attempts[shown].reason, shown
    tally = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in dict.fromkeys(verdicts))
    return Verdict.FLAKY, f"Its repeats disagree ({tally}). {attempts[shown].reason}", shown


def _difference(problem: Problem, reason: str) -> str:
    """Name the problem that no entry excuses, unless the reason already does, and add its remedy."""
    named = "" if problem.description in reason else f": {problem.description}"
    return f"{named}. If it is part of that failure, {problem.remedy}" if problem.remedy else named


def _reason(run: Evidence, first: Problem) -> str:
    """Say what went wrong, without regard to known entries."""
    observation, suite = run.observation, run.suite
    crashed, failed = suite.names("crashed"), suite.names("failed")
    if observation.limit or run.findings.faults:
        reason = run.findings.diagnosis.summary
    elif failed and not crashed:
        more = ", …" if len(failed) > _TESTS_LISTED else ""
        return f"{count(len(failed), 'test')} failed: {', '.join(failed[:_TESTS_LISTED])}{more}"
    elif observation.exit_code == 0 and crashed:
        reason = "It exited with 0 before its tests had finished."
    elif observation.exit_code == 0 or (suite.finished and not suite.names("passed")):
        joint = "but" if observation.exit_code == 0 else "and"
        clause = f"It exited with {observation.exit_code}, {joint} {first.description.rstrip('.')}."
        reason = f"{first.description}." if first.stands_alone else clause
    else:
        reason = run.findings.diagnosis.summary
    return f"{reason.rstrip('.')}. It happened in {crashed[0]}." if crashed else reason
