"""Finds the CPU model nearest to a machine that a user described with lscpu, /proc/cpuinfo or hs_err."""

import re
from collections.abc import Iterable, Iterator

from hwmatrix.isa.arch import Match
from hwmatrix.isa.flag_lists import FlagList, find_flag_lists
from hwmatrix.isa.registry import ARCHES

_CUT_SHORT = "its list of CPU flags is cut short; save all of it with `lscpu > FILE`"
_MAY_BE_CUT_SHORT = "its list of flags may be cut short, so check that it ends with"
_VENDOR = re.compile(r"GenuineIntel|AuthenticAMD")


def match_machine(text: str) -> Match:
    """Return the nearest model. Raise ValueError unless the text describes exactly one machine, in full."""
    features = {feature for arch in ARCHES.values() for feature in arch.features}
    lists = list(dict.fromkeys(find_flag_lists(text, features)))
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


def _starts_with(whole: FlagList, part: FlagList) -> bool:
    return not part.is_followed and " ".join(whole.words).startswith(" ".join(part.words))


def _matches_of_lists(lists: Iterable[FlagList], text: str) -> Iterator[Match]:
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
