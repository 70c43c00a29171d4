"""Lists everything that keeps a run from passing, each with the known entries that excuse it."""

import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from hwmatrix.base.text import count
from hwmatrix.cell.restarts import MAX_CRASHES_IN_A_ROW
from hwmatrix.config.scenario import KnownFailure
from hwmatrix.diagnose.cell import Fault
from hwmatrix.verdict import known
from hwmatrix.verdict.agreement import Comparison
from hwmatrix.verdict.evidence import Evidence
from hwmatrix.verdict.matching import lines_with

Entries = Sequence[KnownFailure]
_CHARACTERS_QUOTED = 80


@dataclass(frozen=True)
class Problem:
    description: str
    """A clause that can follow "but" or a colon."""
    excused_by: Entries = ()
    remedy: str = ""
    """What to change in the known entry, if the problem belongs to the known failure."""
    stands_alone: bool = False
    """Whether the description is a sentence of its own, which needs no exit code before it."""
    start: Evidence | None = None
    """The start of the test runner that had the problem, if there were several."""


def find_problems(run: Evidence, entries: Entries, comparison: Comparison | None) -> Iterator[Problem]:
    """Yield the problems, the most telling first. `entries` are those whose signature matches some start.

    What went wrong in one start of a test runner can be excused only by an entry that matches that start.
    """
    for start in run.starts:
        own = _entries_of(start, run, entries)
        problems = itertools.chain(_crashes(start, own), _failed_tests(start, own))
        if start is not run.starts[-1]:
            problems = itertools.chain(problems, [_early_end(start, own)])
        yield from (replace(problem, start=start) for problem in problems) if run.was_restarted else problems
    if run.spec.suite:
        yield from _missing_tests(run, entries)
        yield from _too_few_passes(run, entries, run.spec.suite.min_passed)
    for start in run.starts:
        yield from _exit_status(start, _entries_of(start, run, entries))
    yield from _forbidden_output(run, entries)
    yield from _missing_output(run, entries)
    if comparison:
        yield from _disagreement(run, entries, comparison)


def _entries_of(start: Evidence, run: Evidence, entries: Entries) -> Entries:
    return entries if start is run else [entry for entry in entries if not known.mismatch(entry, start)]


def _one_of(entries: Iterable[KnownFailure]) -> Entries:
    """Choose one entry to excuse a problem. An intermittent one goes first, since it also allows a pass."""
    return sorted(entries, key=lambda entry: not entry.intermittent)[:1]


def _crashes(run: Evidence, entries: Entries) -> Iterator[Problem]:
    observation = run.observation
    if observation.limit:
        excusing = _one_of(entry for entry in entries if known.names_limit(entry, run))
        yield Problem(f"the entry does not account for the {observation.limit} limit", excusing)
    if not (observation.deaths or observation.crash_files):
        return
    for fault in run.findings.faults:
        yield from _fault_in_each_test(fault, run, entries)
    if not run.findings.faults:
        excusing = _one_of(entry for entry in entries if entry.has_diagnosis or not entry.tests)
        yield Problem(f"a JVM left the crash file {min(observation.crash_files)}", excusing)


def _fault_in_each_test(fault: Fault, run: Evidence, entries: Entries) -> Iterator[Problem]:
    """Yield the fault once for each test that may have caused it, since each of them needs an entry."""
    is_described = any(known.describes_fault(entry, fault) for entry in entries)
    for test in fault.tests or [""]:
        description, remedy = f"the entry does not account for {fault.signal}", "list that test under `tests`"
        if len(fault.tests) > 1:
            description += f", which may come from {' or '.join(name[:300] for name in fault.tests)}"
            remedy = "list each of these tests under `tests`"
        elif test:
            description += f" in {test[:300]}"
        elif run.spec.suite:
            description += " outside any test"
            remedy = "give it an entry that names no test"
        if not is_described:
            remedy = f"add `signal: {fault.signal}`"
        excusing = _one_of(entry for entry in entries if known.names_fault_in(entry, fault, test, run))
        yield Problem(description, excusing, remedy)


def _failed_tests(run: Evidence, entries: Entries) -> Iterator[Problem]:
    for failure in run.suite.failures:
        excusing = _one_of(entry for entry in entries if known.names_test(entry, failure, run))
        what = {"crashed": "did not finish", "error": "failed in set-up or tear-down"}
        yield Problem(
            f"{failure.test[:300]} {what.get(failure.outcome, 'failed')}",
            excusing,
            "list the test under `tests`",
        )


def _early_end(start: Evidence, entries: Entries) -> Problem:
    return Problem(
        start.suite.why_unfinished or "the test runner ended before its tests had finished",
        _entries_that_stopped_the_suite(start, entries),
        "give its cause as `output` or `kind`" if start.observation.exit_code else "",
    )


def _missing_tests(run: Evidence, entries: Entries) -> Iterator[Problem]:
    suite, last = run.suite, run.starts[-1]
    entries = _entries_of(last, run, entries)
    if run.observation.gave_up and not _did_nothing_but_crash(run):
        yield Problem("the test runner was not started again", (), "raise `timeout`, or deselect such tests")
    elif run.observation.gave_up:  # An entry that lists tests says nothing of those that never ran.
        general = _entries_that_stopped_the_suite(last, [entry for entry in entries if not entry.tests])
        yield Problem("the test runner was not started again", general, "give its cause without `tests`")
    elif last.observation.limit and last.suite.not_run:
        yield Problem(f"{count(suite.not_run, 'test')} never ran")
    elif suite.status is None:
        yield _early_end(last, entries)
    elif last.suite.not_run:
        yield Problem(
            f"the test runner stopped early, and {count(suite.not_run, 'test')} never ran",
            _entries_that_stopped_the_suite(last, entries),
            "let the others run: drop -x and --maxfail, or add --continue-on-collection-errors",
        )
    if suite.status is not None and (lost := suite.not_run - last.suite.not_run):
        yield Problem(f"{count(lost, 'test')} never ran, since the runner no longer found them after a crash")


def _did_nothing_but_crash(run: Evidence) -> bool:
    """Tell whether the whole suite, or its last long stretch, had no pass and met no limit."""
    recent = run.starts[1 - MAX_CRASHES_IN_A_ROW :]
    return not any(start.observation.limit or start.suite.names("passed") for start in recent)


def _too_few_passes(run: Evidence, entries: Entries, min_passed: int) -> Iterator[Problem]:
    suite = run.suite
    passed, skipped = len(suite.names("passed")), [test for test in suite.tests if test.outcome == "skipped"]
    if passed < min_passed:
        description = f"only {count(passed, 'test')} passed" if passed else "no test passed"
        description += f", and `min_passed` is {min_passed:,}" if min_passed > 1 else ""
        if skipped:
            commonest = statistics.mode(test.message for test in skipped)
            example = next(test for test in skipped if test.message == commonest)
            description += f" ({len(skipped):,} skipped; {example.name}: {example.message})"
        elif not suite.tests:
            description += ": the runner found none to run"
        yield Problem(description, _entries_that_cost_the_passes(run, entries))


def _entries_that_cost_the_passes(run: Evidence, entries: Entries) -> Entries:
    """Find an entry for a failure that kept whole groups of tests from passing, and not just itself."""
    if not run.was_restarted:
        return _entries_that_stopped_the_suite(run, entries)
    only_crashed = not run.suite.names("passed") and not run.suite.names("failed")
    starts = [each for each in run.starts[:-1] if only_crashed or each.suite.crashed_in_group]
    if not run.starts[-1].suite.finished or not run.suite.names("passed"):
        starts.append(run.starts[-1])
    return _entries_that_stopped_any(starts, run, entries)


def _entries_that_stopped_any(starts: Sequence[Evidence], run: Evidence, entries: Entries) -> Entries:
    found = (_entries_that_stopped_the_suite(each, _entries_of(each, run, entries)) for each in starts)
    return next(filter(None, found), ())


def _entries_that_stopped_the_suite(run: Evidence, entries: Entries) -> Entries:
    """Find an entry for a failure that no runner can go on from: its own death, or tests that cannot load.

    The entry must name the cause. An exit code or a test's name alone does not explain the lost tests.
    """
    suite, failures = run.suite, run.suite.failures
    giving_a_cause = [entry for entry in entries if known.gives_a_cause(entry)]
    if suite.why_unfinished:  # An entry for the tests that are there says nothing of the missing ones.
        entries = [entry for entry in entries if not entry.tests and not suite.names("passed")]
        giving_a_cause = [entry for entry in giving_a_cause if entry in entries]
    if suite.status is None:
        if run.observation.limit or any(death.is_main for death in run.observation.deaths):
            return _one_of(entry for entry in entries if known.names_crash(entry, run))
        if any(failure.outcome != "crashed" for failure in failures):
            giving_a_cause = [entry for entry in giving_a_cause if known.names_crash(entry, run)]
        return _one_of(entry for entry in giving_a_cause if known.names_early_end(entry, run))
    if suite.names("passed") or not failures:
        return ()
    if all(failure.outcome == "crashed" for failure in failures):  # Its workers died.
        return _one_of(entry for entry in entries if known.names_crash(entry, run))
    if all(failure.outcome == "unloadable" for failure in failures):
        return _one_of(entry for entry in giving_a_cause if known.names_test(entry, failures[0], run))
    return ()


def _exit_status(run: Evidence, entries: Entries) -> Iterator[Problem]:
    code, suite = run.observation.exit_code, run.suite
    if code == 0 and suite.status and not suite.failures:
        yield Problem(f"the test runner's own exit status was {suite.status}")
    elif code and suite.failures and suite.finished and code != suite.failure_status:
        excusing = _one_of(entry for entry in entries if entry.exit_code or entry.has_diagnosis)
        excusing = excusing or _entries_that_stopped_the_suite(run, entries)
        yield Problem(f"it exited with {code}", excusing, "add `exit_code`")
    elif code and not (suite.failures and code == suite.failure_status):
        yield Problem(f"it exited with {code}", _one_of(entries))


def _forbidden_output(run: Evidence, entries: Entries) -> Iterator[Problem]:
    """Excuse a forbidden pattern only if the entries name every line on which it is found."""
    for pattern in run.spec.expect.not_output:
        if text := run.output.form_with(pattern):
            forbidden = lines_with(text, pattern) if entries else set()
            named = [(entry, known.named_lines(entry, text, forbidden)) for entry in entries]
            unnamed = forbidden.difference(*(lines for _, lines in named))
            start, end = next(text.matches(pattern))[0]
            found = text.content[start:end][:_CHARACTERS_QUOTED]
            yield Problem(
                f"its output matches the forbidden /{pattern.pattern}/"
                + (f" with {found!r}" if found else ""),
                () if unnamed else [entry for entry, lines in named if lines],
                "make the entry's `output` match each such line",
            )


def _missing_output(run: Evidence, entries: Entries) -> Iterator[Problem]:
    """Excuse a missing line only if the known failure ended the run before it could be printed."""
    for pattern in run.spec.expect.output:
        if not run.output.contains(pattern):
            could_be_excused = run.observation.exit_code and not run.spec.suite
            yield Problem(
                f"its output lacks the expected /{pattern.pattern}/",
                _entries_that_ended_the_run(run, entries),
                "add `exit_code`" if could_be_excused else "",
            )


def _entries_that_ended_the_run(run: Evidence, entries: Entries) -> Entries:
    if run.spec.suite:
        return _entries_that_stopped_any(run.starts, run, entries)
    return _one_of(entry for entry in entries if known.names_early_end(entry, run))


def _disagreement(run: Evidence, entries: Entries, comparison: Comparison) -> Iterator[Problem]:
    if not (run.reached_its_end or entries):  # It fails anyway, so the reference need not run.
        return
    partial = not run.reached_its_end or bool(_entries_that_ended_the_run(run, entries))

    def difference_beyond(patterns: Sequence[re.Pattern[str]]) -> str | None:
        found = comparison.difference(run.starts[0].output, partial, patterns)
        if run.was_restarted and not found:
            return comparison.difference(run.output, partial, patterns, gaps=True)
        return found

    if difference := difference_beyond(()):
        naming = [entry for entry in entries if entry.output]
        patterns = [pattern for entry in naming for pattern in entry.output]
        is_named = patterns and not difference_beyond(patterns)
        yield Problem(
            difference,
            naming if is_named else (),
            "make the entry's `output` match the answer that differs",
            stands_alone=True,
        )
