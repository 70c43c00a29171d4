"""Reads the record that a test runner's recorder wrote in a cell.

The record has one JSON list on each line, written as the step happens, so that a crash loses nothing:

    ["start", id, name, id of the parent]
    ["result", id, name, outcome, seconds, message, report]
    ["finish", id]
    ["end", the runner's own exit status, number of selected tests that never ran]

An outcome is `passed`, `skipped`, `failed`, `error` (in set-up or tear-down), `unloadable` (a whole module or
class failed) or `crashed`. One test can have several results. Ids are unique, and names need not be.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hwmatrix.errors import CellError
from hwmatrix.results import SuiteTest

_NAME_CHARACTERS = 500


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

    tests: Sequence[SuiteTest] = ()
    failures: Sequence[Failure] = ()
    """The crashes are among them."""
    status: int | None = None
    """The exit status that the runner meant to give. None if it never reached its end."""
    not_run: int = 0

    @property
    def finished(self) -> bool:
        return self.status is not None and not self.not_run

    def names(self, outcome: str) -> list[str]:
        return [test.name for test in self.tests if test.outcome == outcome]


def read_suite_record(record: str) -> SuiteRecord:
    try:
        return _replay([json.loads(line) for line in record.split("\n")[:-1]])
    except (ValueError, TypeError) as error:
        raise CellError(
            f"the record of the suite's tests is damaged ({error}); a test may have written to it"
        ) from None


def _replay(steps: list[Any]) -> SuiteRecord:
    tests: dict[str, SuiteTest] = {}
    failures: list[Failure] = []
    running: dict[str, tuple[str, str]] = {}
    status, not_run = None, 0
    for step in steps:
        match step:
            case ["start", str(key), str(name), str(parent)]:
                running[key] = name, parent
            case ["finish", str(key)]:
                running.pop(key, None)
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

    # What started and never finished was running at the end. The class around a test is not to blame.
    parents = {parent for _, parent in running.values()}
    for key, (name, _) in running.items():
        if key not in parents:
            failures.append(Failure(name, "crashed"))
            tests[key] = SuiteTest(name=name, outcome="crashed")
    return SuiteRecord(_with_distinct_names(list(tests.values())), failures, status, not_run)


def _with_distinct_names(tests: list[SuiteTest]) -> list[SuiteTest]:
    """Shorten very long names, and number those that repeat, since CI servers merge cases of one name."""
    seen: Counter[str] = Counter()
    for test in tests:
        name = test.name[:_NAME_CHARACTERS]
        seen[name] += 1
        test.name = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return tests
