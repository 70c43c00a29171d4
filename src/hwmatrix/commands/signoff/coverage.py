"""Finds required cells that went untested. A waiver excuses a failure, but cannot stand in for a test."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from hwmatrix.analysis.consistency import Problem
from hwmatrix.base.text import count
from hwmatrix.commands.signoff.waivers import Waiver
from hwmatrix.results import OBSERVED, CellResult, PlannedCell, Results, Verdict


def untested_cells(
    plan: Sequence[PlannedCell], results: Results, waivers: Sequence[Waiver], baseline: Results | None
) -> Iterator[Problem]:
    """Refuse the gaps that no waiver in force may cover. A cell with no result at all is `missing`."""
    planned = {cell.id for cell in plan}
    required = [cell for cell in results.cells if cell.id in planned]
    not_run = [cell for cell in required if cell.verdict not in OBSERVED]
    if not not_run:
        return
    if len(not_run) == len(required):
        summary = "Not one cell ran to a verdict on the software."
        yield Problem(kind="untested", summary=summary, cells=[cell.id for cell in not_run])
        return

    ran_before = {cell.id for cell in baseline.cells if cell.verdict in OBSERVED} if baseline else set()
    gaps = dict(_gaps(required, not_run, waivers, ran_before))
    if gaps:
        yield Problem(
            kind="untested",
            summary=f"{count(len(gaps), 'required cell')} went untested. Run them on a host that can,"
            " or sign off a profile that leaves them out.",
            details=[f"{name}: {why}" for name, why in gaps.items()],
            cells=list(gaps),
        )


def _gaps(
    required: Sequence[CellResult],
    not_run: Sequence[CellResult],
    waivers: Sequence[Waiver],
    ran_before: Collection[str],
) -> Iterator[tuple[str, str]]:
    scenarios_run: dict[str | None, set[str]] = defaultdict(set)
    for cell in required:
        if cell.verdict in OBSERVED:
            scenarios_run[cell.axes.get("framework")].add(cell.scenario)
    for cell in not_run:
        framework = cell.axes.get("framework")
        covering = [waiver for waiver in waivers if waiver.covers(cell)]
        if not covering:  # Its verdict is a reason to refuse already.
            continue
        if cell.scenario not in scenarios_run[framework]:
            yield cell.id, f"no cell ran the scenario {cell.scenario} on {framework}"
        elif cell.id in ran_before:
            yield cell.id, f"it ran for the baseline, and is now {cell.verdict}"
        elif cell.verdict is Verdict.ERROR and not any(waiver.names_verdicts for waiver in covering):
            yield cell.id, "it ended in an error, and its waiver does not say `verdict: error`"
