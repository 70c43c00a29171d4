"""Finds the lists of CPU flags in the output of lscpu or /proc/cpuinfo, however it was wrapped or quoted."""

import re
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

# lscpu translates its labels, so a list is also recognised by its first flag.
_START = re.compile(r"\b(?:flags|features)\s*:|(?=\bfpu(?:$|\s+\w))|(?=\bfp(?:$|\s+asimd))", re.IGNORECASE)
# A quotation mark, or the time that a CI system puts before each line.
_MARGIN = re.compile(r"^(?:[\s>|#]|\[?\d{4}-\d\d-\d\dT[\d:.]+Z?\]?)*")
_ONLY_FLAGS = re.compile(r"[a-z0-9_\s]+")
_PROSE = frozenset(
    {"a", "and", "but", "has", "i", "is", "it", "my", "no", "not", "on", "the", "this", "with"}
)
_CUT_MARKS = ("...", "…", "…]", "...]", ">")
_LONGEST_FLAG = 24


class FlagList(NamedTuple):
    words: tuple[str, ...]
    is_marked_as_cut: bool
    """Whether it ends in an ellipsis, or in a pager's mark for a line that goes on."""
    is_followed: bool
    """Whether another field of the same output comes after it."""


def find_flag_lists(text: str, features: Set[str]) -> Iterator[FlagList]:
    """Yield each list. `features` are the words that are joined again if a line break split them."""
    lines = [line for whole in text.splitlines() if (line := _MARGIN.sub("", whole, count=1).rstrip())]
    number = 0
    while number < len(lines):
        start = _START.search(lines[number])
        number += 1
        if not start:
            continue
        pieces = [lines[number - 1][start.end() :].lower()]
        while number < len(lines) and _continues_a_list(lines[number]):
            pieces.append(lines[number])
            number += 1
        following = lines[number] if number < len(lines) else ""
        yield FlagList(
            words=tuple(_join_words([piece.split() for piece in pieces if piece.strip()], features)),
            is_marked_as_cut=pieces[-1].endswith(_CUT_MARKS),
            is_followed=bool(re.search("[:\N{FULLWIDTH COLON}]", following)),
        )


def _continues_a_list(line: str) -> bool:
    """Say whether a line holds only flags. A word at its edge may be part of a flag, so it counts as one."""
    if line.startswith(("fpu vme", "fpu de", "fp asimd")):  # It starts a list of its own.
        return False
    for mark in _CUT_MARKS:
        line = line.removesuffix(mark) or "_"
    return bool(_ONLY_FLAGS.fullmatch(line.replace("[", ""))) and _PROSE.isdisjoint(line.split()[1:-1])


def _join_words(lines: Sequence[list[str]], features: Set[str]) -> Iterator[str]:
    """Yield the words of a list. lscpu and terminals break a line anywhere, even twice in one word."""
    pieces = [(word, place == len(line) - 1) for line in lines for place, word in enumerate(line)]
    start = 0
    while start < len(pieces):
        word, end = pieces[start][0], start + 1
        joined, last = word, start
        while pieces[last][1] and last + 1 < len(pieces) and len(joined) < _LONGEST_FLAG:
            last += 1
            joined += pieces[last][0]
            if joined in features:
                word, end = joined, last + 1
        yield word
        start = end
