"""Finds the CPU model nearest to a machine that a user described with lscpu, /proc/cpuinfo or hs_err."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from hwmatrix.isa.arch import Match
from hwmatrix.isa.registry import ARCHES

_CUT_SHORT = "its list of CPU flags is cut short; save all of it with `lscpu > FILE`"
_MAY_BE_CUT_SHORT = "its list of flags may be cut short, so check that it ends with"
_VENDOR = re.compile(r"GenuineIntel|AuthenticAMD")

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


class _FlagList(NamedTuple):
    words: tuple[str, ...]
    is_marked_as_cut: bool
    """Whether it ends in an ellipsis, or in a pager's mark for a line that goes on."""
    is_followed: bool
    """Whether another field of the same output comes after it."""


def match_machine(text: str) -> Match:
    """Return the nearest model. Raise ValueError unless the text describes exactly one machine, in full."""
    features = {feature for arch in ARCHES.values() for feature in arch.features}
    lists = list(dict.fromkeys(_find_flag_lists(text, features)))
    # `head` may cut the entry of a later processor, which only repeats the first.
    if len(lists) > 1 and any(_starts_with(each, lists[-1]) for each in lists[:-1]):
        lists.pop()
    vendors = " ".join(dict.fromkeys(_VENDOR.findall(re.sub(r"\n\s*", "", text))))
    match = _only_one(_matches_of_lists(lists, f"{vendors}\n{text}"))
    match = match or _only_one(_matches_of_crash_logs(text, vendors))
    if not match:
        raise ValueError(
            "it lists no CPU features; it needs the `Flags` line of lscpu, the `flags` or `Features` line of"
            " /proc/cpuinfo, or the `CPU:` line of an hs_err, in UTF-8"
        )
    return match


def _find_flag_lists(text: str, features: Set[str]) -> Iterator[_FlagList]:
    """Yield each list of CPU flags in the output of lscpu or /proc/cpuinfo, however it was wrapped or quoted.

    `features` are the words that are joined again if a line break split them.
    """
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
        yield _FlagList(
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


def _starts_with(whole: _FlagList, part: _FlagList) -> bool:
    return not part.is_followed and " ".join(whole.words).startswith(" ".join(part.words))


def _matches_of_lists(lists: Iterable[_FlagList], text: str) -> Iterator[Match]:
    for flags in lists:
        for arch in ARCHES.values():
            state = arch.state_of_flags(flags.words)
            match = arch.match_flags(frozenset(flags.words), text)
            if (match and flags.is_marked_as_cut) or (state == "cut" and not (match and flags.is_followed)):
                raise ValueError(_CUT_SHORT)
            if match:
                is_doubtful = state == "cut" or (state == "unsure" and not flags.is_followed)
                if match.is_named and not match.added:  # It lists all that its core has.
                    is_doubtful = False
                yield match._replace(doubt=f"{_MAY_BE_CUT_SHORT} {flags.words[-1]}" if is_doubtful else "")
                break


def _matches_of_crash_logs(text: str, vendors: str) -> Iterator[Match]:
    for line in dict.fromkeys(re.findall(r"\bCPU:.*", text)):
        yield from filter(None, (arch.match_crash_log(f"{line}\n{vendors}") for arch in ARCHES.values()))


def _only_one(matches: Iterator[Match]) -> Match | None:
    first = next(matches, None)
    for other in matches:
        if first and (other.cpu, other.differences) != (first.cpu, first.differences):
            raise ValueError(
                f"it describes several machines, like {first.cpu.name} and like {other.cpu.name};"
                " give each a file of its own"
            )
    return first
