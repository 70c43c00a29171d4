"""Reads the record that a test runner's recorder wrote in a cell.

The record has one JSON list on each line, written as the step happens, so that a crash loses nothing:

    ["start", id, name, id of the parent]
    ["start group", id, name, id of the parent]    for a module's import, a class or another container
    ["result", id, name, outcome, seconds, message, report]
    ["finish", id]
    ["pause", id]                                  it is not running, and will start again
    ["process", process id, id]                    only this group's tests run in it, and in its children
    ["worker", process id, name]                   what a worker process turns to now; "" for nothing
    ["blame", process id, [names]]                 the tests that a process turns out to have died of
    ["count", number of tests done, number of tests selected]
    ["end", the runner's own exit status, number of selected tests that never ran]
    ["failure status", exit status]                the one that means that tests failed, if it is not 1
    ["unfinished", why]                            in place of "end"; another start would not help

An outcome is `passed`, `skipped`, `failed`, `error` (in set-up or tear-down), `unloadable` (a whole module or
class failed) or `crashed`. One test can have several results. Ids are unique, and names need not be. A test
that is only `compiled` counts as passed beside one that did pass, and otherwise as skipped.

After a crash or a limit, the recorder finds a file beside the record, with `.chosen` added to its name.
It holds ids, each ended by NUL and marked with `-` (done) or `!` (crashed).
"""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hwmatrix.cell.timeline import Timeline
from hwmatrix.errors import CellError
from hwmatrix.results import SuiteTest
from hwmatrix.runtimes.suite_runner import Step

RECORD_FILE = "tests"

_NAME_CHARACTERS = 500
_COUNT = re.compile(r'^\["count", ?(\d{1,9}), ?(\d{1,9})\]$', re.MULTILINE)
_GONE_WRONG = re.compile('"(failed|error|unloadable|crashed)"')


@dataclass(frozen=True)
class ChosenTests:
    """The tests that one start of a runner is to run, by their ids. By default it runs them all."""

    done: Sequence[str] = ()
    crashed: Sequence[str] = ()

    def write(self, report: Path) -> None:
        marked = {"-": self.done, "!": self.crashed}
        if text := "".join(f"{mark}{each}\0" for mark, ids in marked.items() for each in ids):
            (report / f"{RECORD_FILE}.chosen").write_bytes(text.encode(errors="replace"))


@dataclass(frozen=True)
class Failure:
    """One thing that went wrong in a test. A test has several if, say, its tear-down fails as well."""

    test: str
    """The test's whole name."""
    outcome: str
    message: str = ""
    traceback: str = ""

    @property
    def report(self) -> str:
        """The line that pytest's summary has for this failure, and then the traceback."""
        word = "FAILED" if self.outcome == "failed" else "ERROR"
        return f"{word} {self.test}\n{word} {self.test} - {self.message}\n{self.traceback}\n"


@dataclass(frozen=True)
class SuiteRecord:
    """What a test runner says that it did. The default stands for a runner that never started."""

    tests_by_id: Mapping[str, SuiteTest] = field(default_factory=dict)
    failures: Sequence[Failure] = ()
    """The crashes are among them."""
    status: int | None = None
    """The exit status that the runner meant to give. None if it never reached its end."""
    not_run: int = 0
    selected: int | None = None
    """How many tests it set out to run. None if it never got so far."""
    done_ids: Sequence[str] = ()
    crashed_ids: Sequence[str] = ()
    crashed_in_group: bool = False
    """Whether it crashed in a module's import or around a class, which loses an unknown number of tests."""
    crashed_names: Sequence[str] = ()
    """The whole name for each of `crashed_ids`."""
    timeline: Timeline = field(default_factory=Timeline)
    """It is empty in the joined record of several starts."""
    running: Sequence[str] = ()
    """The names of the tests that were under way when the whole run was stopped."""
    failure_status: int = 1
    why_unfinished: str | None = None

    @property
    def tests(self) -> list[SuiteTest]:
        return list(self.tests_by_id.values())

    @property
    def finished(self) -> bool:
        return self.status is not None and not self.not_run

    def names(self, outcome: str) -> list[str]:
        return [test.name for test in self.tests if test.outcome == outcome]


def read_suite_record(record: str, was_interrupted: bool = False) -> SuiteRecord:
    """Read a record. A test that never finished has crashed, unless the whole run was interrupted."""
    lines = record.split("\n")[:-1]
    ends = itertools.accumulate(len(line.encode()) + 1 for line in lines)
    try:
        return _replay(zip(ends, map(json.loads, lines), strict=True), was_interrupted)
    except (ValueError, TypeError, RecursionError) as error:
        raise CellError(
            f"the record of the suite's tests is damaged ({error}); a test may have written to it"
        ) from None


def record_of_steps(steps: Iterable[Step]) -> SuiteRecord:
    """Read a record that was made after the tests had run."""
    return _replay(enumerate(steps, 1), was_interrupted=False)


def last_count(lines: str) -> tuple[int, int] | None:
    """Return the latest numbers of tests done and selected, from some lines of a growing record."""
    counts = _COUNT.findall(lines)
    return (int(counts[-1][0]), int(counts[-1][1])) if counts else None


def tests_gone_wrong(lines: str) -> dict[str, SuiteTest]:
    """Return the tests that failed or crashed, by id, from some lines of a growing record."""
    tests: dict[str, SuiteTest] = {}
    for line in lines.split("\n"):
        if line.startswith('["result"') and _GONE_WRONG.search(line):
            with suppress(CellError):  # The reading of the whole record reports that.
                for key, test in read_suite_record(f"{line}\n").tests_by_id.items():
                    tests.setdefault(key, test)
    return {key: test for key, test in tests.items() if test.went_wrong}


def join_records(records: Sequence[SuiteRecord]) -> SuiteRecord:
    """Join the records of a runner's starts. A test that was left over, and then not found, never ran."""
    tests: dict[str, SuiteTest] = {}
    left_over = lost = 0
    for record in records:
        for key, test in record.tests_by_id.items():  # A module that is skipped is reported by every start.
            if key not in tests or tests[key].outcome in ("passed", "skipped"):
                tests[key] = test.model_copy()
        if record.selected is not None:
            lost += max(0, left_over - record.selected)
            left_over = record.not_run
    _make_names_distinct(tests.values())
    failures = list(dict.fromkeys(failure for record in records for failure in record.failures))
    crashed_ids = [key for record in records for key in record.crashed_ids]
    names = [name for record in records for name in record.crashed_names]
    return SuiteRecord(
        tests, failures, records[-1].status, lost + left_over, crashed_ids=crashed_ids, crashed_names=names
    )


def _replay(steps: Iterable[tuple[int, Any]], was_interrupted: bool) -> SuiteRecord:
    """Follow the steps. Each comes with the size that the record had once it was written."""
    timeline = Timeline()
    tests: dict[str, SuiteTest] = {}
    failures: list[Failure] = []
    running: dict[str, tuple[str, str]] = {}
    groups: set[str] = set()
    finished: list[str] = []
    compiled: set[str] = set()
    selected: int | None = None
    status, not_run, done, failure_status, why_unfinished = None, 0, 0, 1, None
    for position, step in steps:
        match step:
            case ["start", str(key), str(name), str(parent)]:
                running[key] = name, parent
                timeline.start(position, key, name, parent)
            case ["start group", str(key), str(name), str(parent)]:
                running[key] = name, parent
                groups.add(key)
                timeline.start(position, key, name, parent, is_group=True)
            case ["worker", int(pid), str(name)]:
                timeline.turn_worker(position, pid, name)
            case ["blame", int(pid), list(blamed)]:
                timeline.blame(pid, list(map(str, blamed)))
            case ["failure status", int(given)]:
                failure_status = given
            case ["unfinished", str(why)]:
                why_unfinished = why
            case ["count", int(done), int(total)]:
                selected = total
            case ["finish", str(key)]:
                running.pop(key, None)
                finished.append(key)
                timeline.finish(position, key)
            case ["pause", str(key)]:
                running.pop(key, None)
                timeline.finish(position, key)
            case ["process", int(pid), str(key)]:
                timeline.confine(pid, key)
            case ["result", str(key), str(name), "compiled", *_]:
                compiled.add(key)
                tests[key] = SuiteTest(name=name, outcome="skipped", message="it is only compiled")
            case ["result", str(key), str(name), str(outcome), seconds, str(message), str(traceback)]:
                if outcome not in ("passed", "skipped"):
                    failures.append(Failure(name, outcome, message, traceback))
                if key not in tests or tests[key].outcome in ("passed", "skipped"):
                    shown = outcome if outcome in ("passed", "skipped", "crashed") else "failed"
                    tests[key] = SuiteTest(
                        name=name, outcome=shown, seconds=round(seconds, 3), message=message
                    )
            case ["end", int(given), int(not_run)]:
                status = status or given
            case _:
                raise ValueError(f"unknown step {str(step)[:80]}")

    if any(test.outcome == "passed" for test in tests.values()):
        for key in compiled:
            tests[key].outcome = "passed"

    # What started and never finished was running at the end. The class around a test is not to blame.
    parents = {parent for _, parent in running.values()}
    under_way = {key: name for key, (name, _) in running.items() if key not in parents}
    for key, name in under_way.items():
        if not was_interrupted:
            failures.append(Failure(name, "crashed"))
            tests[key] = SuiteTest(name=name, outcome="crashed")
        elif key in tests and not tests[key].went_wrong:  # Its tear-down could still have failed.
            del tests[key]
    crashed = [key for key, test in tests.items() if test.outcome == "crashed"]
    if status is None:
        not_run = max(0, (selected or 0) - done - len(running.keys() - groups))
    finished += tests.keys() - {*finished, *crashed}  # A skipped test may never start.
    names = [tests[key].name for key in crashed]
    _make_names_distinct(tests.values())
    in_group = not groups.isdisjoint(crashed)
    stopped = [name[:_NAME_CHARACTERS] for name in under_way.values() if was_interrupted]
    record = SuiteRecord(
        tests, failures, status, not_run, selected, finished, crashed, in_group, names, timeline, stopped
    )
    return replace(record, failure_status=failure_status, why_unfinished=why_unfinished)


def _make_names_distinct(tests: Iterable[SuiteTest]) -> None:
    """Shorten very long names, and number those that repeat, since CI servers merge cases of one name."""
    seen: Counter[str] = Counter()
    for test in tests:
        test.name = name = test.name[:_NAME_CHARACTERS]
        while seen[test.name]:
            seen[name] += 1
            test.name = f"{name} ({seen[name]})"
        seen[test.name] += 1
