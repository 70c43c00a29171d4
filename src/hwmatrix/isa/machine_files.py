"""Finds the CPU model nearest to a machine that a user described with lscpu, /proc/cpuinfo or hs_err."""

import re

from hwmatrix.isa.arch import Match
from hwmatrix.isa.registry import ARCHES

# lscpu translates its labels, so the line is also recognised by its first flag. Wrapped lines follow it.
_FLAGS = re.compile(
    r"(?:\b(?:flags|features)[ \t]*:|(?=\bfpu \w|\bfp asimd))(.*(?:\n[ \t>]*[a-z0-9_][a-z0-9_ \t]*$)*)",
    re.I | re.M,
)


def match_machine(text: str) -> Match:
    """Return the nearest model. Raise ValueError if the text lists no CPU features."""
    for line in _FLAGS.finditer(text):
        flags = _split_flags(line[1])
        for arch in ARCHES.values():
            if match := arch.match_flags(flags, text):
                return match
    for arch in ARCHES.values():
        if match := arch.match_crash_log(text):
            return match
    raise ValueError(
        "it lists no CPU features; it needs the `Flags` line of lscpu, the `flags` or `Features` line of"
        " /proc/cpuinfo, or the `CPU:` line of an x86 hs_err, in UTF-8"
    )


def _split_flags(text: str) -> frozenset[str]:
    """Split a list of flags into words. lscpu wraps a long line, and may do so in the middle of a word."""
    features = {feature for arch in ARCHES.values() for feature in arch.features}
    words: list[str] = []
    for line in text.lower().replace(">", " ").splitlines():
        own = line.split()
        if words and own and words[-1] + own[0] in features:
            own[0] = words.pop() + own[0]
        words += own
    return frozenset(words)
