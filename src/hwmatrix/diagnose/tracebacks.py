"""Finds the tracebacks in a program's output, and picks the one that belongs to a failed test."""

import re
from collections.abc import Sequence

from hwmatrix.results import SuiteTest
from hwmatrix.runtimes.registry import RUNTIMES
from hwmatrix.runtimes.tracebacks import Traceback


def find_tracebacks(output: str) -> list[Traceback]:
    """List the tracebacks, test reports and crash dumps of every runtime, in their order."""
    found = (traceback for runtime in RUNTIMES.values() for traceback in runtime.find_tracebacks(output))
    return sorted(found, key=lambda traceback: traceback.start)


def traceback_of(test: SuiteTest, tracebacks: Sequence[Traceback], sure: bool = False) -> Traceback | None:
    """Pick the traceback of a failed or crashed test from among those that the program merely logged.

    Tests can fail with the same message, so with `sure` the traceback must also name the test.
    """
    if test.outcome == "crashed":
        return next((each for each in reversed(tracebacks) if each.is_crash), None)
    method = re.sub(r"[(\[].*", "", test.name).rpartition("::")[2]
    title_end = f"{test.name.partition('::')[2].replace('::', '.') or test.name} _"
    message = opening_words(test.message)

    def likeness(traceback: Traceback) -> tuple[bool, bool, bool]:
        is_named = f".{method}(" in traceback.text or f" in {method}\n" in traceback.text
        has_title = traceback.is_test_report and f" {title_end}" in traceback.text.partition("\n")[0]
        return has_title, bool(message) and message in traceback.text, is_named

    best = max(reversed(tracebacks), key=likeness, default=None)
    if best is None:
        return None
    has_title, has_message, is_named = likeness(best)
    return (
        best if has_title or (has_message and is_named) or (not sure and (has_message or is_named)) else None
    )


def opening_words(message: str) -> str:
    """Return the start of a recorded message, up to where a line break may have become a space."""
    return message.strip().partition("  ")[0][:60]
