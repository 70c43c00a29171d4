"""Gives a verdict to each repeat of a cell, and then to the cell.

A repeat passes if verdict/checks.py finds no problem. It is `known` if known entries name each problem.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hwmatrix.base.text import count
from hwmatrix.cell.observation import Observation
from hwmatrix.config.scenario import KnownFailure, ScenarioFile
from hwmatrix.diagnose.cell import Findings
from hwmatrix.results import Diagnosis, Kind, SuiteTest, Verdict
from hwmatrix.runtimes.registry import suite_runners
from hwmatrix.verdict.agreement import Comparison
from hwmatrix.verdict.checks import Entries, Problem, find_problems
from hwmatrix.verdict.evidence import Evidence
from hwmatrix.verdict.known import kinds_in, mismatch, names_limit

CLEAN = Findings((), Diagnosis(kind=Kind.NONE, summary="It ran as expected."))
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
    tests: Sequence[SuiteTest] = ()
    notes: Sequence[str] = ()


def judge_attempt(
    observation: Observation,
    spec: ScenarioFile,
    known: Sequence[KnownFailure],
    comparison: Comparison | None = None,
) -> Attempt:
    """Judge one repeat. `known` are the entries that apply to the cell."""
    run = Evidence(observation, spec)
    return replace(_judge(run, known, comparison), tests=run.tests, notes=list(_tests_not_run(run)))


def is_known_limit(observation: Observation, spec: ScenarioFile, known: Sequence[KnownFailure]) -> bool:
    """Tell whether a known entry describes the limit at which one start of a test runner was stopped."""
    run = Evidence(observation, spec)
    return any(names_limit(entry, run) and not mismatch(entry, run) for entry in known)


def _judge(run: Evidence, known: Sequence[KnownFailure], comparison: Comparison | None) -> Attempt:
    matching = _matching(known, run)
    problems = []
    for problem in find_problems(run, matching, comparison):
        problems.append(problem)
        if not problem.excused_by:
            blamed = problem.start or run
            reason = _with_other_crashes(_reason(blamed, problems[0]), run, blamed)
            if known:
                difference = _difference(problem, reason, run, known, matching)
                reason = f"{reason.rstrip('.')}. That is not the known failure{difference}."
            if advice := _advice_on_start(run) or _advice_on_project(run):
                reason = f"{reason.rstrip('.')}. {advice}"
            return Attempt(Verdict.FAIL, reason, blamed.findings)
    if not problems:
        return Attempt(Verdict.PASS, "", CLEAN)

    used = [entry for entry in matching if any(entry in problem.excused_by for problem in problems)]
    reasons = dict.fromkeys(entry.reason for entry in used if entry.reason)
    reason = " ".join(reasons) or _with_other_crashes(_reason(run, problems[0]), run, run)
    return Attempt(Verdict.KNOWN, reason, run.findings, used, run.reached_its_end)


def _matching(known: Entries, run: Evidence) -> Entries:
    """Keep the entries whose signature matches some start of the run."""
    return [entry for entry in known if not all(mismatch(entry, start) for start in run.starts)]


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


def _advice_on_start(run: Evidence) -> str | None:
    """Ask the suite's runner what the recipe lacks, if no test began."""
    if not run.spec.suite or run.suite.not_run < (run.suite.selected or 0):
        return None
    return suite_runners()[run.spec.suite.runner].advice_on_start(run.output.visible.content)


def _advice_on_project(run: Evidence) -> str | None:
    """Suggest `project` if a test module lacks an import, and the suite has only the files that it names."""
    lacks_import = any(
        failure.outcome == "unloadable" and "No module named" in failure.message
        for failure in run.suite.failures
    )
    if lacks_import and run.spec.suite and not run.spec.suite.project:
        return "If the missing module lies beside your tests, name the project's folder: `project: ../..`."
    return None


def _difference(problem: Problem, reason: str, run: Evidence, known: Entries, matching: Entries) -> str:
    """Say why no entry excuses a problem, unless the reason already does, and what to change."""
    if kind_to_write := _kind_to_write(problem, run, known):
        return kind_to_write
    if not matching:
        return f": {mismatch(known[0], run.starts[0])}"
    named = "" if problem.description in reason else f": {problem.description}"
    return f"{named}. If it is part of that failure, {problem.remedy}" if problem.remedy else named


def _kind_to_write(problem: Problem, run: Evidence, known: Entries) -> str | None:
    """Give the `kind` with which an entry would excuse the problem, if that is all that the entry lacks."""
    seen = kinds_in(problem.start or run)
    for entry, kind in itertools.product([entry for entry in known if entry.kind], seen):
        kinds = [*(each for each in entry.kind if each in seen), kind]
        amended = _matching([entry.model_copy(update={"kind": kinds})], run)
        excused = (each.description for each in find_problems(run, amended, None) if each.excused_by)
        if kind not in entry.kind and amended and problem.description in excused:
            written = f"[{', '.join(kinds)}]" if len(kinds) > 1 else kind
            return (
                f": the kind is {kind}, not {' or '.join(entry.kind)}."
                f" If it is the same failure, write `kind: {written}`"
            )
    return None


def _with_other_crashes(reason: str, run: Evidence, told: Evidence) -> str:
    """Add what else befell a suite to a reason that tells of one start, and of its first crash."""
    crashed = told.suite.crashed_ids[:1]
    others = [run.suite.tests_by_id[key].name for key in run.suite.crashed_ids if key not in crashed]
    sentences = [f"{count(len(others), 'other test')} crashed: {_listed(others)}."] if others else []
    if run.was_restarted and run.observation.limit and told is not run.starts[-1]:
        sentences.append(run.starts[-1].findings.diagnosis.summary)
    sentences += _tests_not_run(run)
    return " ".join([f"{reason.rstrip('.')}.", *sentences]) if sentences else reason


def _tests_not_run(run: Evidence) -> Iterator[str]:
    """Yield a sentence on the tests that never ran, if the runner died and was not started again."""
    if run.suite.status is None:
        left = f"{count(run.suite.not_run, 'test')} never ran" if run.suite.not_run else None
        if why := run.observation.gave_up:
            yield f"The test runner was not started again, since {why}; {left or 'tests may be missing'}."
        elif run.suite.why_unfinished and run.findings.faults:
            yield f"Also, {run.suite.why_unfinished}."
        elif left:
            yield f"{left}."


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_TESTS_LISTED]) + (", …" if len(names) > _TESTS_LISTED else "")


def _reason(run: Evidence, first: Problem) -> str:
    """Say what went wrong, without regard to known entries."""
    observation, suite = run.observation, run.suite
    crashed, failed = suite.names("crashed"), suite.names("failed")
    if run.was_restarted:
        return _reason(run.starts[0], first)
    if observation.limit or run.findings.faults:
        reason = run.findings.diagnosis.summary
    elif suite.why_unfinished:
        return f"It exited with {observation.exit_code}, and {suite.why_unfinished}."
    elif failed and not crashed:
        return f"{count(len(failed), 'test')} failed: {_listed(failed)}"
    elif observation.exit_code == 0 and crashed:
        reason = "It exited with 0 before its tests had finished."
    elif observation.exit_code == 0 or (suite.finished and not suite.names("passed")):
        joint = "but" if observation.exit_code == 0 else "and"
        clause = f"It exited with {observation.exit_code}, {joint} {first.description.rstrip('.')}."
        reason = f"{first.description}." if first.stands_alone else clause
    else:
        reason = run.findings.diagnosis.summary
    faults = () if observation.limit else run.findings.faults
    places = next((fault.tests for fault in faults if fault.diagnosis.summary == reason), crashed[:1])
    return (
        f"{reason.rstrip('.')}. It happened in {' or '.join(places[:_TESTS_LISTED])}." if places else reason
    )
