"""Finds JavaScript's stack traces in an output, and ranks the lines of each."""

import re
from collections.abc import Iterator, Sequence

from hwmatrix.runtimes.tracebacks import GAP, Traceback, lines_matching, rank_around

_FRAME = r" +at (?:.*:\d+:\d+\)?|.*\((?:<anonymous>|native|index \d+)\))(?: \{|,)?$"
_MESSAGE = r" *(?:\[cause\]: |cause: )?\[?(?:[A-Z]\w*)?Error\b"
_STACK = re.compile(
    rf"^{_MESSAGE}.*\n(?:(?!{_MESSAGE}).*\n){{0,12}}?{_FRAME}(?:\n(?: .*|\}}$|{GAP}))*+", re.MULTILINE
)
_OF_NODE = re.compile(r".*[ (]node:")


def find_tracebacks(output: str) -> Iterator[Traceback]:
    for match in _STACK.finditer(output) if "  at " in output else ():
        yield Traceback(match.start(), match[0], _rank)


def _rank(lines: Sequence[str]) -> tuple[list[int], list[int]]:
    """Put the innermost cause first, then the error itself, and then the first frame that is not Node's."""
    messages = lines_matching(_MESSAGE, lines)
    frames = [number for number in lines_matching(_FRAME, lines) if not _OF_NODE.match(lines[number])]
    others = (number for number, line in enumerate(lines) if not _OF_NODE.match(line))
    return rank_around(list(dict.fromkeys([messages[-1], 0, *frames[:1]])), others)
