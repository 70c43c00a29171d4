"""Compares a cell's answer with its reference's: some missing features only change results."""

import itertools
import math
import re
from dataclasses import dataclass

from hwmatrix.config.scenario import Agreement

_NUMBER = re.compile(r"((?<![\w.])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")


@dataclass(frozen=True)
class Answer:
    cpu: str
    lines: list[str]


def answer_in(output: str, cpu: str, agree: Agreement) -> Answer:
    """All matches of the pattern (its groups, if it has any), or else the whole output."""
    if agree.output is None:
        return Answer(cpu, output.splitlines())
    matches = agree.output.finditer(output)
    return Answer(cpu, [" ".join(found.groups("")) if found.groups() else found[0] for found in matches])


def disagreement(own: Answer, reference: Answer, tolerance: float) -> str | None:
    if not own.lines:
        return "It printed no answer for `agree` to compare."
    for ours, theirs in itertools.zip_longest(own.lines, reference.lines):
        if ours is None or theirs is None or not _alike(ours, theirs, tolerance):
            return f"{own.cpu} disagrees with {reference.cpu}: {_quote(ours)} here, {_quote(theirs)} there."
    return None


def _alike(ours: str, theirs: str, tolerance: float) -> bool:
    if ours == theirs or not tolerance:
        return ours == theirs
    our_parts, their_parts = _NUMBER.split(ours), _NUMBER.split(theirs)  # Text, number, text, ...
    return our_parts[::2] == their_parts[::2] and all(
        math.isclose(float(a), float(b), rel_tol=tolerance, abs_tol=tolerance)
        for a, b in zip(our_parts[1::2], their_parts[1::2], strict=True)
    )


def _quote(line: str | None) -> str:
    return "nothing" if line is None else f"'{line[:200]}'"
