"""Works out once what the reports say about a run, so that no two of them can disagree."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal

from hwmatrix.analysis import history
from hwmatrix.analysis.blame import Separation, separate_failures
from hwmatrix.analysis.causes import Cause, group_by_cause
from hwmatrix.analysis.changes import Changes
from hwmatrix.analysis.consistency import Problem, problems
from hwmatrix.analysis.coverage import CoverageOverview
from hwmatrix.analysis.grid import Grid, make_grid
from hwmatrix.analysis.merging import WORST_FIRST
from hwmatrix.analysis.native_code import native_code
from hwmatrix.analysis.provenance import Tested, files_run_by, proven_features, what_was_tested
from hwmatrix.analysis.wording import describe_interruption, first_lines, flags, name_cells, qualifier_notes
from hwmatrix.base.text import clip, count
from hwmatrix.coverage import Coverage
from hwmatrix.results import BROKE, WORKED, CellResult, Kind, Package, PlannedCell, Results, Verdict

MISSING = "missing"
"""It is shown in place of a verdict for a planned cell that has no result."""

Tone = Literal["good", "partial", "bad"]
_MAX_SEPARATIONS, _MAX_NOTES, _MAX_REASONS = 8, 10, 5
_MASKS_IN_WORDS = {"qemu": ("QEMU", "auto"), "native": ("the native mask", "qemu")}
"""For each mask, its name in a sentence, and the setting that tries the other one."""
_OF_THE_CPU = (Kind.ILLEGAL_INSTRUCTION, Kind.CPU_CHECK)


class Overview:
    """The results of a run, with everything that the reports derive from them."""

    def __init__(self, results: Results, coverage: Coverage | None = None) -> None:
        self.results = results
        self.coverage = CoverageOverview(coverage, results) if coverage else None
        done = {cell.id: cell for cell in (*results.interrupted, *results.cells)}
        self.cells: list[PlannedCell] = [done.get(cell.id, cell) for cell in results.due]
        """The result of each cell that is due, or else the interrupted or the planned cell."""
        self.problems: list[Problem] = problems(results)
        self.remarks: list[str] = []
        """Caveats that are of the reports folder, and not of the results."""
        self.counts = tally(self.cells)

    @property
    def exit_code(self) -> int:
        return 3 if self.problems else self.results.exit_code

    @property
    def fails_as_untested(self) -> bool:
        """Say whether `unavailable` cells are all that keeps the run from being green."""
        is_unexpected = any(cell.verdict.fails_the_run for cell in self.results.cells)
        return bool(self.exit_code) and not (self.problems or is_unexpected)

    @property
    def tone(self) -> Tone:
        if self.exit_code:
            return "bad"
        whole = len(self.cells) == len(self.results.plan) and Verdict.UNAVAILABLE not in self.counts
        return "good" if whole else "partial"

    @property
    def headline(self) -> str:
        unexpected = sum(cell.verdict.fails_the_run for cell in self.results.cells)
        unavailable, total = self.counts.get(Verdict.UNAVAILABLE, 0), count(len(self.cells), "cell")
        if missing := self.counts.get(MISSING):
            more = f", and {count(unexpected, 'unexpected verdict')}" if unexpected else ""
            return f"Incomplete: no result for {missing:,} of {total}{more}"
        if self.problems:
            unsound = "Not to be trusted: these results do not fit together"
            return unsound if self.results.finished else "Incomplete: the run did not finish"
        if unexpected:
            return f"Failed: {count(unexpected, 'unexpected verdict')} in {total}"
        if not self.cells:
            return "This shard has no cell"
        if unavailable == len(self.cells):
            return "Nothing was tested: this host can provide no cell"
        if self.fails_as_untested:
            return f"Not all tested: {unavailable:,} of {total} could not run here"
        if unavailable:
            return f"As expected, but {unavailable:,} of {total} could not run here"
        return f"As expected: no unexpected verdict in {total}"

    @property
    def caveats(self) -> list[str]:
        """What a reader must know before taking the headline for more than it says."""
        results, notes = self.results, [*self.remarks, *self.results.notes]
        stopped = [f"{cell.id} {describe_interruption(cell)}" for cell in results.interrupted]
        notes += first_lines(stopped, _MAX_NOTES)
        if self.fails_as_untested and self.counts.keys() != {Verdict.UNAVAILABLE}:
            notes.append("To accept that some cells are `unavailable`, give --allow-unavailable.")
        if results.assigned is not None:
            whole = count(len(results.plan), "cell")
            notes.append(f"This is shard {results.selection.shard} alone, of a plan of {whole}.")
        if flags(results.selection.model_copy(update={"profile": None})):
            notes.append(f"The run was narrowed: {flags(results.selection)}")
        if stored := sum(cell.cached for cell in results.cells):
            notes.append(f"{count(stored, 'result')} came from the store, and did not run again.")
        unloaded = [f"No cell loaded the native code of {each.file}." for each in self.unloaded_files]
        notes += first_lines(unloaded, _MAX_NOTES)
        notes += qualifier_notes(results.cells)
        notes += mask_caveats(results.cells)
        cells_by_note: dict[str, list[CellResult]] = defaultdict(list)
        for cell in results.cells:
            for note in dict.fromkeys(cell.notes):
                cells_by_note[note].append(cell)
        of_cells = [f"In {name_cells(cells)}: {clip(note, 600)}" for note, cells in cells_by_note.items()]
        return notes + first_lines(of_cells, _MAX_NOTES)

    @cached_property
    def causes(self) -> list[Cause]:
        return group_by_cause(self.results.cells)

    @property
    def causes_title(self) -> str:
        return title_of(self.causes)

    @cached_property
    def separations(self) -> dict[str, list[str]]:
        """For each scenario, a sentence on which axes matter to each of its failures."""
        found: dict[str, list[Separation]] = defaultdict(list)
        for each in separate_failures(self.results.cells):
            found[each.scenario].append(each)
        return {scenario: _describe_first(separations) for scenario, separations in found.items()}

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
        """The trends worth a look: those that flip, and then those that end in an unexpected verdict."""
        found = [item for item in self.trends.items() if item[1].unsteady or item[1].since]
        return dict(sorted(found, key=lambda item: not item[1].unsteady))

    @cached_property
    def tested(self) -> Tested:
        return what_was_tested(self.results)

    @cached_property
    def files(self) -> list[Package]:
        return files_run_by(self.results.cells)

    @cached_property
    def unloaded_files(self) -> list[Package]:
        """The user's own files with native code, whose cells worked without loading any of it."""
        cells_by_file = defaultdict(list)
        for cell in (cell for cell in self.results.cells if cell.ran):
            for package in cell.resolved.values():
                if package.path:
                    cells_by_file[package.sha256].append(cell)

        def is_unloaded(file: Package) -> bool:
            cells = cells_by_file[file.sha256]
            has_worked = any(cell.verdict in WORKED for cell in cells)
            return has_worked and native_code(cells, lambda _, each: each.sha256 == file.sha256).none_ran

        return [each for each in self.files if each.path and is_unloaded(each)]


def mask_caveats(cells: Sequence[CellResult]) -> list[str]:
    """Say how many cells ran natively, why others did not, and where a mask itself may be at fault."""
    caveats = []
    if native := sum(cell.mask == "native" and cell.verdict is not Verdict.ERROR for cell in cells):
        caveats.append(f"{count(native, 'cell')} ran on the real CPU, under the native mask.")
    if booted := sum(cell.mask == "qemu-system" and cell.verdict is not Verdict.ERROR for cell in cells):
        caveats.append(f"{count(booted, 'cell')} ran on a real kernel, in an emulated machine.")
    caveats += reasons_for_qemu(cells)
    for mask, (name, other) in _MASKS_IN_WORDS.items():
        if suspects := list(_failing_only_under(mask, cells)):
            caveats.append(
                f"{name_cells(suspects)} failed under {name}, as the tested model nearest to the host, but"
                " passed on `host`. A mask makes some sound code fail: see the lists in docs/limits.md, or"
                f" try `--mask {other}`."
            )
    return caveats


def reasons_for_qemu(cells: Sequence[CellResult]) -> list[str]:
    """Give one line for each reason why QEMU ran in place of the native mask, the commonest first."""
    by_reason = defaultdict(list)
    for cell in cells:
        if cell.mask_reason:
            by_reason[cell.mask_reason].append(cell)
    ordered = sorted(by_reason.items(), key=lambda item: -len(item[1]))
    lines = [f"QEMU ran {name_cells(each)}: {clip(reason, 600)}" for reason, each in ordered]
    return first_lines(lines, _MAX_REASONS)


def _failing_only_under(mask: str, cells: Sequence[CellResult]) -> Iterator[CellResult]:
    """Find cells that pass on the host, but fail under a mask as the tested model that is nearest to it."""
    failed = {cell.scenario for cell in cells if cell.mask == mask and cell.verdict is Verdict.FAIL}
    siblings = defaultdict(list)
    for cell in cells:
        if cell.scenario in failed:
            siblings[cell.scenario, *(item for item in cell.axes.items() if item[0] != "cpu")].append(cell)
    for group in siblings.values():
        host = next((cell for cell in group if cell.axes.get("cpu") == "host"), None)
        if host is None or host.verdict is not Verdict.PASS:
            continue
        shared = {cell.id: len(_features(cell) & _features(host)) for cell in group if cell is not host}
        nearest = max((cell for cell in group if cell is not host), key=lambda c: shared[c.id], default=host)
        had_a_choice = nearest.mask == mask and not nearest.mask_reason and "sse2" in _features(nearest)
        blames_cpu = nearest.diagnosis is not None and nearest.diagnosis.kind in _OF_THE_CPU
        if had_a_choice and nearest.verdict is Verdict.FAIL and not blames_cpu:
            yield nearest


def _features(cell: CellResult) -> frozenset[str]:
    return proven_features(cell) or frozenset()


def title_of(causes: Iterable[Cause]) -> str:
    """Choose the heading of a list of causes. A cell that is fixed or did not run is not a failure."""
    are_failures = all(cause.verdict in BROKE for cause in causes)
    return "Failures, by cause" if are_failures else "Verdicts other than pass, by cause"


def _describe_first(separations: list[Separation]) -> list[str]:
    """Describe a scenario's first failures. Each sentence reads all its cells, so the rest are counted."""
    shown = sorted(separations, key=lambda each: not each.is_unexpected)[:_MAX_SEPARATIONS]
    lines = [f"{clip(each.failure, 200).rstrip('.')}: {each.sentence}" for each in shown]
    rest = len(separations) - len(shown)
    return [*lines, f"and {count(rest, 'more failure')}"] if rest else lines


def state(cell: PlannedCell) -> str:
    """Return the cell's verdict, or MISSING."""
    return cell.verdict.value if isinstance(cell, CellResult) else MISSING


def tally(cells: Iterable[PlannedCell]) -> dict[str, int]:
    """Count the cells in each state, with the worst first."""
    counts = Counter(map(state, cells))
    return {name: counts[name] for name in (MISSING, *map(str, WORST_FIRST)) if counts[name]}
