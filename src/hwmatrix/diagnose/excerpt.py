"""Shortens a cell's output to an excerpt that holds what explains its verdict.

Every report that has less room shortens the excerpt again with the same function, so the lines that
explain most are the last to go.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from hwmatrix.results import CellResult, SuiteTest
from hwmatrix.runtimes.registry import RUNTIMES
from hwmatrix.runtimes.tracebacks import GAP, Span, Traceback

MAX_TESTS = 10
"""The tracebacks of this many failed tests are looked for."""

_GAP_LINE = re.compile(GAP)
_GAP_LENGTH = 40
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LAST_TRACEBACKS, _CONTEXT_BEFORE, _CONTEXT_AFTER = 3, 200, 600


def excerpt_of(cell: CellResult, limit: int) -> str:
    """Shorten the output that a result holds to at most `limit` characters."""
    return excerpt(cell.output, limit, cell.tests, cell.key_lines)


def excerpt(output: str, limit: int, tests: Sequence[SuiteTest] = (), key_lines: Sequence[str] = ()) -> str:
    """Keep at most `limit` characters: the key lines, the tracebacks of what failed, and both ends."""
    if len(output) <= limit:
        return output
    output = _plain(output)
    failed = failed_tests(tests)[:MAX_TESTS]
    tracebacks, clues = _explanations(output, failed, key_lines)
    ranked = [traceback.ranked_lines() for traceback in tracebacks]
    key_spans = [span for clue in clues if (span := _find(clue, output))]

    # Each step may fill the excerpt up to the given share, so that no step crowds out the later ones.
    kept = _Selection(output, limit)
    kept.add(map(kept.whole_line, key_spans[:1]), 1)
    for essential, _ in ranked[:1]:
        kept.add(essential, 1)
    kept.add(map(kept.whole_line, key_spans), 0.6)
    for _, others in ranked[:1]:
        kept.add(others, 0.5)
    for essential, _ in ranked:
        kept.add(essential, 0.9)
    for _, others in ranked:
        kept.add(others, 0.85)
    for span in key_spans:
        kept.add(_context(output, span), 0.7)
    return kept.with_both_ends()


def failed_tests(tests: Iterable[SuiteTest]) -> list[SuiteTest]:
    """List the tests that crashed, and then those that failed."""
    failed = (test for test in tests if test.outcome in ("crashed", "failed"))
    return sorted(failed, key=lambda test: test.outcome != "crashed")


def tracebacks_by_test(cell: CellResult) -> dict[str, str]:
    """Map the names of a cell's failed tests to their tracebacks, as far as its output holds them."""
    failed = failed_tests(cell.tests)[:MAX_TESTS]
    tracebacks = _find_tracebacks(_plain(cell.output)) if failed else []
    return {test.name: found.text for test in failed if (found := _traceback_of(test, tracebacks, sure=True))}


def _plain(output: str) -> str:
    return _COLOUR.sub("", output).replace("\r\n", "\n")


def _explanations(
    output: str, failed: Sequence[SuiteTest], key_lines: Sequence[str]
) -> tuple[list[Traceback], list[str]]:
    """Choose the tracebacks to keep, and the texts to look for. Both have the most important first."""
    found = _find_tracebacks(output)
    own = [_traceback_of(test, found) for test in failed]
    messages = [_opening_words(test.message) for test, each in zip(failed, own, strict=True) if not each]
    latest = found[::-1]
    chosen = [
        *filter(None, own),
        *[each for each in latest if each.is_crash][:1],
        *[each for each in latest if any(line in each.text for line in key_lines)][:1],
    ]
    return list(dict.fromkeys(chosen or latest[:_LAST_TRACEBACKS])), [*filter(None, (*key_lines, *messages))]


def _find(clue: str, output: str) -> Span | None:
    """Find the last line that is the clue or, failing that, the last that contains it."""
    start = output.rfind(f"\n{clue}\n") + 1 or output.rfind(clue)
    return (start, start + len(clue)) if start >= 0 else None


def _context(output: str, span: Span) -> Iterator[Span]:
    """Yield the whole lines just after a span, and then those just before it."""
    line = re.compile(r"(?<=\n).*(?=\n)")
    yield from (match.span() for match in line.finditer(output, span[1], span[1] + _CONTEXT_AFTER))
    before = line.finditer(output, max(0, span[0] - _CONTEXT_BEFORE), span[0])
    yield from reversed([match.span() for match in before])


class _Selection:
    """The parts of an output that are kept so far, and the room that they take."""

    def __init__(self, output: str, limit: int) -> None:
        self._output, self._limit = output, limit
        self._widest = max(80, limit // 6)
        self._end_by_start: dict[int, int] = {}
        self._ends: set[int] = set()
        self._used = _GAP_LENGTH

    def whole_line(self, span: Span) -> Span:
        """Widen a span to its line, unless the line is too long to keep."""
        start, end = self._output.rfind("\n", 0, span[0]) + 1, self._output.find("\n", span[1])
        end = len(self._output) if end < 0 else end
        return (start, end) if end - start <= self._widest else (span[0], end)

    def add(self, lines: Iterable[Span], share: float) -> None:
        """Keep lines in the given order, until the next would fill more than `share` of the limit."""
        for start, line_end in lines:
            if start in self._end_by_start or _GAP_LINE.fullmatch(self._output, start, line_end):
                continue
            end = min(line_end, start + self._widest)
            neighbours = (start - 1 in self._ends) + (end + 1 in self._end_by_start)
            used = self._used + end - start + 1 + _GAP_LENGTH * (1 - neighbours)
            if used > self._limit * share:
                return
            self._used, self._end_by_start[start] = used, end
            self._ends.add(end)

    def with_both_ends(self) -> str:
        """Spend the remaining room on the start and the end of the output, and join all the parts."""
        output, half = self._output, max(0, self._limit - self._used) // 2
        if len(output) <= self._limit:
            return output
        head_end, tail_start = half, len(output) - half
        # An end stops at a line break, unless that would waste most of its room.
        if (line_break := output.rfind("\n", max(0, head_end - 200), head_end)) >= 0:
            head_end = line_break
        if (line_break := output.find("\n", tail_start, min(tail_start + 200, len(output) - 1))) >= 0:
            tail_start = line_break + 1
        parts, position = [], 0
        for start, end in sorted([(0, head_end), *self._end_by_start.items(), (tail_start, len(output))]):
            if start > position:
                parts.append(self._gap(position, start))
            parts.append(output[max(start, position) : end])
            position = max(position, end)
        return "".join(parts)[: self._limit]

    def _gap(self, start: int, end: int) -> str:
        """Say how much is left out, including what earlier cuts left out. A short gap is kept as it is."""
        if end - start <= _GAP_LENGTH:
            return self._output[start:end]
        earlier = _GAP_LINE.finditer(self._output, start, end)
        omitted = end - start + sum(int(gap[1]) - len(gap[0]) - 2 for gap in earlier)
        return "\n" * (start > 0) + f"[... {omitted} characters left out ...]\n"


def _find_tracebacks(output: str) -> list[Traceback]:
    """List the tracebacks, test reports and crash dumps of every runtime, in their order."""
    found = (traceback for runtime in RUNTIMES.values() for traceback in runtime.find_tracebacks(output))
    return sorted(found, key=lambda traceback: traceback.start)


def _traceback_of(test: SuiteTest, tracebacks: Sequence[Traceback], sure: bool = False) -> Traceback | None:
    """Pick the traceback of a failed or crashed test from among those that the program merely logged.

    Tests can fail with the same message, so with `sure` the traceback must also name the test.
    """
    if test.outcome == "crashed":
        return next((each for each in reversed(tracebacks) if each.is_crash), None)
    method = re.sub(r"[(\[].*", "", test.name).rpartition("::")[2]
    title_end = f"{test.name.partition('::')[2].replace('::', '.') or test.name} _"
    message = _opening_words(test.message)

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


def _opening_words(message: str) -> str:
    """Return the start of a recorded message, up to where a line break may have become a space."""
    return message.strip().partition("  ")[0][:60]
