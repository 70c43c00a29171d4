"""Compares a cell's answer with its reference's, since some missing features only change results."""

import itertools
import math
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hwmatrix.config.scenario import Agreement
from hwmatrix.errors import CellError
from hwmatrix.verdict.matching import Output, Span, Text

_NUMBER = re.compile(r"((?<![\w.])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")


@dataclass(frozen=True)
class Answer:
    cpu: str
    lines: list[str]
    failure: str | None = None
    """Why the run that gave it cannot serve as a reference, if it cannot."""


@dataclass(frozen=True)
class Comparison:
    """Compares the output of a cell on `cpu` with the answer of its reference."""

    agree: Agreement
    cpu: str
    reference: Callable[[], Answer] | None
    """Runs the reference when it is first needed. None if the cell is the reference."""

    def difference(
        self,
        output: Output,
        partial: bool = False,
        excused: Sequence[re.Pattern[str]] = (),
        gaps: bool = False,
    ) -> str | None:
        """Describe the first difference, if there is one.

        A `partial` run ended early, so only the answers that it gave are compared. An answer that lies
        wholly within a match of an `excused` pattern may differ, or may be an extra one. With `gaps`,
        crashed tests gave no answer, so the others need only occur in order among the reference's.
        """
        text, parts = _parts_of_answer(output, self.agree)
        if partial and not (self.agree.output and parts):  # The whole output would hold the crash's report.
            return None
        if not parts:
            return "It printed no answer for `agree` to compare"
        if self.reference is None:
            return None
        ours, reference = [part for part, _ in parts], self.reference()
        if reference.failure:
            if partial:  # The same known crash may end both runs.
                return None
            raise CellError(f"there is no answer to agree with, since {reference.failure}")
        theirs = reference.lines[: len(ours)] if partial else reference.lines
        if skipped := _within_matches([span for _, span in parts], text, excused):
            if len(ours) == len(theirs):
                theirs = [line for number, line in enumerate(theirs) if number not in skipped]
            ours = [line for number, line in enumerate(ours) if number not in skipped]
        if gaps:
            rest = iter(reference.lines)
            for here in ours:
                if not any(_alike(here, there, self.agree.tolerance) for there in rest):
                    return f"{self.cpu} disagrees with {reference.cpu}: {_quote(here)} here, and not there"
            return None
        for mine, there in itertools.zip_longest(ours, theirs):
            if mine is None or there is None or not _alike(mine, there, self.agree.tolerance):
                return (
                    f"{self.cpu} disagrees with {reference.cpu}: {_quote(mine)} here, {_quote(there)} there"
                )
        return None


def answer_in(output: Output, cpu: str, agree: Agreement) -> Answer:
    """Return every match of the pattern (its groups, if it has any), or else every line of the output."""
    return Answer(cpu, [part for part, _ in _parts_of_answer(output, agree)[1]])


def _parts_of_answer(output: Output, agree: Agreement) -> tuple[Text, list[tuple[str, Span]]]:
    """Return the form of the output that holds the answer, and each part of the answer with its place."""
    if agree.output is None:
        lines = re.finditer(r"(?!\Z)(.*)\n?", output.visible.content)
        return output.visible, [(line[1], line.span(1)) for line in lines]
    text = output.form_with(agree.output) or output.visible
    parts = []
    for whole, *groups in text.matches(agree.output):
        found = [span for span in groups if span[0] >= 0] or [whole]
        place = min(start for start, _ in found), max(end for _, end in found)
        parts.append((" ".join(text.content[start:end] for start, end in groups or [whole]), place))
    return text, parts


def _within_matches(places: list[Span], text: Text, patterns: Sequence[re.Pattern[str]]) -> set[int]:
    """Return the indexes of the places that lie within a match. One that spans lines is too wide to count."""
    inside = set()
    for pattern in patterns:
        spans = [span for span, *_ in text.matches(pattern) if "\n" not in text.content[slice(*span)]]
        for index, (start, end) in enumerate(places):
            before = bisect_right(spans, start, key=lambda span: span[0])
            if before and end <= spans[before - 1][1]:
                inside.add(index)
    return inside


def _alike(ours: str, theirs: str, tolerance: float) -> bool:
    if ours == theirs or not tolerance:
        return ours == theirs
    our_parts, their_parts = _NUMBER.split(ours), _NUMBER.split(theirs)  # Text and numbers alternate.
    return our_parts[::2] == their_parts[::2] and all(
        math.isclose(float(a), float(b), rel_tol=tolerance, abs_tol=tolerance)
        for a, b in zip(our_parts[1::2], their_parts[1::2], strict=True)
    )


def _quote(line: str | None) -> str:
    return "nothing" if line is None else f"'{line[:200]}'"
