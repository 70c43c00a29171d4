"""One reading of the results for every report, so that no two of them can disagree."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from hwmatrix.analysis import history
from hwmatrix.analysis.blame import separate_failures
from hwmatrix.analysis.changes import Changes
from hwmatrix.analysis.consistency import Problem, problems
from hwmatrix.analysis.grid import Grid, make_grid
from hwmatrix.analysis.merging import WORST_FIRST
from hwmatrix.analysis.provenance import Tested, what_was_tested
from hwmatrix.analysis.wording import SIMULATED, axis_value, clip, first_lines, flags, join_words
from hwmatrix.base.text import count
from hwmatrix.results import CellResult, Kind, PlannedCell, Results, Verdict, exit_code

MISSING = "missing"
"""In place of a verdict, for a planned cell with no result."""

Tone = Literal["good", "partial", "bad"]
_MAX_SEPARATIONS = 8


@dataclass(frozen=True)
class Cause:
    """Cells that went the same way for the same reason."""

    cells: list[CellResult]

    @property
    def example(self) -> CellResult:
        return self.cells[0]

    @property
    def verdict(self) -> Verdict:
        return self.example.verdict

    @property
    def reason(self) -> str:
        return self.example.reason.strip() or self.evidence or "No reason is recorded."

    @property
    def evidence(self) -> str:
        """The diagnosis, where the reason does not already give it."""
        diagnosis = self.example.diagnosis
        if (
            not diagnosis
            or diagnosis.kind is Kind.NONE
            or diagnosis.summary.rstrip(".") in self.example.reason
        ):
            return ""
        alike = all(cell.diagnosis and cell.diagnosis.summary == diagnosis.summary for cell in self.cells)
        return diagnosis.summary if alike else f"For example: {diagnosis.summary}"

    @property
    def advice(self) -> str:
        return (self.example.diagnosis and self.example.diagnosis.advice) or ""

    @property
    def where(self) -> str:
        values: dict[str, list[str]] = defaultdict(list)
        for cell in self.cells:
            for axis, value in cell.axes.items():
                values[axis].append(value)
        scenarios = join_words((cell.scenario for cell in self.cells), 4)
        return " · ".join(
            [scenarios, *(axis_value(axis, join_words(each, 6)) for axis, each in values.items())]
        )


def group_by_cause(cells: Iterable[CellResult]) -> list[Cause]:
    """The worst first. A crash in one library is one cause, whatever its offset in each version."""
    groups: dict[object, list[CellResult]] = defaultdict(list)
    for cell in cells:
        found = cell.diagnosis
        if cell.verdict is Verdict.FAIL and found and (found.library or found.feature):
            groups[cell.verdict, found.kind, found.library, found.feature].append(cell)
        elif cell.verdict is not Verdict.PASS:
            groups[cell.verdict, cell.reason].append(cell)
    causes = map(Cause, groups.values())
    return sorted(causes, key=lambda cause: (WORST_FIRST.index(cause.verdict), -len(cause.cells)))


class Overview:
    def __init__(self, results: Results) -> None:
        self.results = results
        done = {cell.id: cell for cell in results.cells}
        self.cells: list[PlannedCell] = [done.get(cell.id, cell) for cell in results.due]
        """Each cell that is due: its result, where it has one."""
        self.problems: list[Problem] = problems(results)
        self.counts = tally(self.cells)

    @property
    def exit_code(self) -> int:
        return 3 if self.problems else exit_code(self.results.cells)

    @property
    def tone(self) -> Tone:
        if self.exit_code:
            return "bad"
        whole = len(self.cells) == len(self.results.plan) and Verdict.UNAVAILABLE not in self.counts
        return "good" if whole else "partial"

    @property
    def headline(self) -> str:
        surprises = sum(cell.verdict.fails_the_run for cell in self.results.cells)
        unavailable, total = self.counts.get(Verdict.UNAVAILABLE, 0), count(len(self.cells), "cell")
        if missing := self.counts.get(MISSING):
            more = f", and {count(surprises, 'surprise')}" if surprises else ""
            return f"Incomplete: no result for {missing:,} of {total}{more}"
        if self.problems:
            unsound = "Not to be trusted: these results do not fit together"
            return unsound if self.results.finished else "Incomplete: the run did not finish"
        if surprises:
            return f"Failed: {count(surprises, 'surprise')} in {total}"
        if not self.cells:
            return "This shard has no cell"
        if unavailable == len(self.cells):
            return "Nothing was tested: this host can provide no cell"
        if unavailable:
            return f"As expected, but {unavailable:,} of {total} could not run here"
        return f"As expected: no surprise in {total}"

    @property
    def caveats(self) -> list[str]:
        """What a reader must know before taking the headline for more than it says."""
        results, notes = self.results, list(self.results.notes)
        if results.assigned is not None:
            whole = count(len(results.plan), "cell")
            notes.append(f"This is shard {results.selection.shard} alone, of a plan of {whole}.")
        if flags(results.selection.model_copy(update={"profile": None})):
            notes.append(f"The run was narrowed: {flags(results.selection)}")
        if stored := sum(cell.cached for cell in results.cells):
            notes.append(f"{count(stored, 'result')} came from the store, and did not run again.")
        if simulated := sum(cell.simulated for cell in results.cells):
            notes.append(f"In {count(simulated, 'cell')}, {SIMULATED}")
        return notes

    @cached_property
    def causes(self) -> list[Cause]:
        return group_by_cause(self.results.cells)

    @cached_property
    def separations(self) -> dict[str, list[str]]:
        """For each scenario, a sentence on which axes matter to each of its failures."""
        found: dict[str, list[str]] = defaultdict(list)
        for each in separate_failures(self.results.cells):
            found[each.scenario].append(f"{clip(each.failure, 200).rstrip('.')}: {each.sentence}")
        return {scenario: first_lines(lines, _MAX_SEPARATIONS) for scenario, lines in found.items()}

    @cached_property
    def grids(self) -> list[Grid]:
        by_scenario: dict[str, list[PlannedCell]] = defaultdict(list)
        for cell in self.cells:
            by_scenario[cell.scenario].append(cell)
        return [make_grid(cells, self.results.scenarios.get(name)) for name, cells in by_scenario.items()]

    @cached_property
    def news(self) -> Changes | None:
        return history.news(self.results)

    @cached_property
    def trends(self) -> dict[str, history.Trend]:
        return history.trends(self.results)

    @property
    def watched(self) -> dict[str, history.Trend]:
        """The cells whose history is worth a look: those that flip, and then those that fail."""
        found = [item for item in self.trends.items() if item[1].unsteady or item[1].first_failed]
        return dict(sorted(found, key=lambda item: not item[1].unsteady))

    @cached_property
    def tested(self) -> Tested:
        return what_was_tested(self.results)


def state(cell: PlannedCell) -> str:
    return cell.verdict.value if isinstance(cell, CellResult) else MISSING


def tally(cells: Iterable[PlannedCell]) -> dict[str, int]:
    counts = Counter(map(state, cells))
    return {name: counts[name] for name in (MISSING, *map(str, WORST_FIRST)) if counts[name]}
