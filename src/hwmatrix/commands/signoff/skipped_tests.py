"""Points out suites that passed while much of them did not run."""

from collections import Counter
from collections.abc import Iterator

from hwmatrix.base.text import count
from hwmatrix.results import CellResult, Results

_MOST_NOTES = 10


def skipped_test_notes(results: Results, baseline: Results | None) -> list[str]:
    """Write notes that do not refuse the release. A suite's `min_passed` is the way to refuse it."""
    earlier = {cell.id: _outcomes(cell)["passed"] for cell in baseline.cells} if baseline else {}
    notes = [note for cell in results.cells for note in _notes_on(cell, earlier.get(cell.id, 0))]
    more = len(notes) - _MOST_NOTES
    return notes[:_MOST_NOTES] + [f"The like holds for {count(more, 'more cell')}."] * (more > 0)


def _notes_on(cell: CellResult, passed_earlier: int) -> Iterator[str]:
    outcomes = _outcomes(cell)
    if cell.verdict.fails_the_run or not cell.tests:
        return
    passed = f"{cell.id} passed {count(outcomes['passed'], 'test')}"
    if outcomes["passed"] < passed_earlier:
        yield f"{passed}, and {passed_earlier:,} in the baseline. Set `min_passed` if that must not happen."
    elif outcomes["skipped"] > outcomes["passed"]:
        yield f"{passed} and skipped {outcomes['skipped']:,}. Set `min_passed` if that must not happen."


def _outcomes(cell: CellResult) -> Counter[str]:
    return Counter(test.outcome for test in cell.tests)
