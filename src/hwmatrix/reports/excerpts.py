"""Shares the room that a report has for output among its cells."""

from hwmatrix.analysis.merging import WORST_FIRST
from hwmatrix.analysis.overview import Overview
from hwmatrix.diagnose.excerpt import excerpt_of

LONGEST, SHORTEST = 8000, 500
"""In characters. The shortest excerpt still holds an error, its test and its place."""
_EXAMPLES = 50


def share_excerpts(overview: Overview, room: int) -> dict[str, str]:
    """Map cell ids to excerpts that take about `room` characters together, counting equal ones once.

    Every cell with an unexpected verdict gets one, even beyond the room, and the first cell of each main
    cause gets the longest. The other cells get what is left, and are absent when nothing is.
    """
    cells = sorted(overview.results.cells, key=lambda cell: WORST_FIRST.index(cell.verdict))
    examples = {cause.example.id for cause in overview.causes[:_EXAMPLES]}
    outputs = {cell.output for cell in cells if cell.verdict.fails_the_run}
    fits = sum(min(len(output), LONGEST) for output in outputs) <= room
    share = LONGEST if fits else min(max(room // len(outputs), SHORTEST), LONGEST)

    excerpts, seen = {}, {""}
    for cell in cells:
        is_due = cell.verdict.fails_the_run or cell.id in examples
        text = excerpt_of(cell, share if is_due and cell.id not in examples else LONGEST)
        if text not in seen and (is_due or len(text) <= room):
            seen.add(text)
            room -= len(text)
        if text in seen:
            excerpts[cell.id] = text
    return excerpts
