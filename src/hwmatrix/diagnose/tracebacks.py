"""Finds the tracebacks in a program's output, and ranks the lines of each by how much they explain."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from hwmatrix.results import SuiteTest

GAP = r"\[\.\.\. (\d{1,12}) characters left out \.\.\.\]"
"""The line that stands for omitted text. It can be inside a traceback that was shortened before."""

Span = tuple[int, int]

_PYTEST_TITLE = re.compile(r"^_+ (?!_ ).* _+$", re.MULTILINE)
_PYTEST_END = re.compile(r"^(?:_+ (?!_ ).* _+|=+ .* =+|-+ Captured .* -+)$", re.MULTILINE)
_PYTEST_PLACE = re.compile(r"\S+:\d+:( |$)")
_PYTEST_FRAME = re.compile(r'  File ".*/(?:_pytest|pluggy)/')
_PYTHON = re.compile(rf"Traceback \(most recent call last\):\n(?:(?: .*|{GAP})\n)*+.*")
_JAVA_FRAMES = re.compile(
    rf"\n\tat .*(?:\n(?:\t+(?:at |\.\.\. |Suppressed: ).*|\t*Caused by: .*|{GAP}(?=\n\t|\nCaused by: )))*+"
)
_JAVA_TITLE = re.compile(
    r'^(?:Exception in thread ".*" )?(?:[a-z]\w*+\.)*+[A-Z][\w$]*(?:Exception|Error|Failure)\b', re.MULTILINE
)
_JAVA_RUNNER_FRAME = re.compile(
    r"\t+at (?:org\.junit\.|org\.opentest4j\.|HwmatrixJUnit\.|(?:java\.base/)?"
    r"(?:jdk\.internal\.reflect|sun\.reflect|java\.lang\.reflect|java\.util\.ArrayList\.forEach))"
)
_PYTHON_CRASH = re.compile(
    rf"Fatal Python error: .*(?:\n(?: .*|(?:Current t|T)hread 0x.*|Stack .*|{GAP}|$))*+", re.M
)
_JAVA_CRASH = re.compile(rf"# A fatal error has been detected.*(?:\n(?:#.*|{GAP}))*+")
_LONGEST_JAVA_MESSAGE = 100_000

Ranking = Callable[[Sequence[str]], tuple[list[int], list[int]]]
"""Given a traceback's lines, this returns the numbers of the essential ones and of the others."""


@dataclass(frozen=True)
class Traceback:
    start: int
    text: str
    ranking: Ranking
    is_crash: bool = False

    def ranked_lines(self) -> tuple[list[Span], list[Span]]:
        """Return the places of the essential lines and of the others, each with the most useful first."""
        lines, spans, position = self.text.split("\n"), [], self.start
        for line in lines:
            spans.append((position, position + len(line)))
            position += len(line) + 1
        essential, others = self.ranking(lines)
        return [spans[number] for number in essential], [spans[number] for number in others]


def find_tracebacks(output: str) -> list[Traceback]:
    """List pytest's failure reports, Python and Java tracebacks, and crash dumps, in their order."""
    found = [*_pytest_reports(output), *_java_traces(output)]
    for pattern, ranking, is_crash in (
        (_PYTHON, _rank_python, False),
        (_PYTHON_CRASH, _rank_python_crash, True),
        (_JAVA_CRASH, _rank_java_crash, True),
    ):
        found += [Traceback(match.start(), match[0], ranking, is_crash) for match in pattern.finditer(output)]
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
        has_title = traceback.ranking is _rank_pytest and f" {title_end}" in traceback.text.partition("\n")[0]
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


def _pytest_reports(output: str) -> Iterator[Traceback]:
    for title in _PYTEST_TITLE.finditer(output) if "_ " in output else ():
        end = _PYTEST_END.search(output, title.end())
        text = output[title.start() : end.start() if end else len(output)]
        yield Traceback(title.start(), text.rstrip(), _rank_pytest)


def _java_traces(output: str) -> Iterator[Traceback]:
    previous_end = 0
    for frames in _JAVA_FRAMES.finditer(output):
        earliest = max(previous_end, frames.start() - _LONGEST_JAVA_MESSAGE)
        titles = [title.start() for title in _JAVA_TITLE.finditer(output, earliest, frames.start())]
        start = titles[-1] if titles else max(earliest, output.rfind("\n", earliest, frames.start()) + 1)
        previous_end = frames.end()
        yield Traceback(start, output[start:previous_end], _rank_java)


def _matching(pattern: str | re.Pattern[str], lines: Sequence[str]) -> list[int]:
    matches = re.compile(pattern).match
    return [number for number, line in enumerate(lines) if matches(line)]


def _around(essential: list[int], others: Iterable[int]) -> tuple[list[int], list[int]]:
    """Rank the other lines by their distance from an essential one."""
    return essential, sorted(others, key=lambda number: min(abs(number - each) for each in essential))


def _rank_pytest(lines: Sequence[str]) -> tuple[list[int], list[int]]:
    if not _matching(r"E ", lines) and _matching(r"Traceback \(", lines):  # pytest was given --tb=native.
        return _rank_python(lines)
    errors, places = _matching(r"E ", lines) or [len(lines) - 1], _matching(_PYTEST_PLACE, lines)
    statements, error_set = _matching(r"> ", lines), set(errors)
    last_error = next(number for number in reversed(errors) if number - 1 not in error_set)
    essential = [last_error, 0, *places[-1:], *statements[-1:], *places[:1], *statements[:1], *errors[:3]]
    _, nearby = _around(essential, range(len(lines)))
    return essential, [*places[::-1][:8], *statements[::-1][:8], *errors[:12], *nearby]


def _rank_python(lines: Sequence[str]) -> tuple[list[int], list[int]]:
    """Rank a Python traceback. The many frames of pytest itself say nothing, and are dropped."""
    own, in_runner = [], False
    for number, line in enumerate(lines):
        in_runner = in_runner if line.startswith("    ") else bool(_PYTEST_FRAME.match(line))
        if not in_runner:
            own.append(number)
    frames = [number for number in own if lines[number].startswith('  File "')]
    last, innermost = len(lines) - 1, frames[-1] if frames else 0
    message = next((number for number in _matching(r"\w", lines) if number > innermost), last)
    return _around([message, 0, innermost, min(innermost + 1, last), *frames[:1]], own)


def _rank_java(lines: Sequence[str]) -> tuple[list[int], list[int]]:
    """Rank a Java stack trace. The many frames of the test runner say nothing, and are dropped."""
    own = [number for number, line in enumerate(lines) if not _JAVA_RUNNER_FRAME.match(line)]
    frames = [number for number in own if lines[number].startswith("\tat ")]
    causes = _matching(r"Caused by: ", lines)
    outer = [number for number in frames if not causes or number < causes[0]]
    root_cause = [number for cause in causes[-1:] for number in (cause, min(cause + 1, len(lines) - 1))]
    return _around([0, *outer[:1], *outer[-1:], *root_cause], own)


def _rank_python_crash(lines: Sequence[str]) -> tuple[list[int], list[int]]:
    (thread, *_) = _matching(r"Current thread|Stack ", lines) or [0]
    return _around([0, *range(thread, min(thread + 4, len(lines)))], range(len(lines)))


def _rank_java_crash(lines: Sequence[str]) -> tuple[list[int], list[int]]:
    return _around([*_matching(r"# +(SIG|Internal Error|[CJjVv] )", lines)[:3], 0], range(len(lines)))
