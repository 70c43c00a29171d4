"""What a run prints at its end: a grid for each scenario, each surprise, and the tally."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hwmatrix.reports.console import STYLES, plain
from hwmatrix.results import CellResult, Results, Verdict
from hwmatrix.text import count

_MAX_COLUMNS, _MAX_RERUNS = 8, 20


def print_summary(console: Console, results: Results) -> None:
    by_scenario: dict[str, list[CellResult]] = defaultdict(list)
    for cell in results.cells:
        by_scenario[cell.scenario].append(cell)
    for name, cells in by_scenario.items():
        title = results.scenarios[name].title if name in results.scenarios else None
        console.print()
        console.print(plain(name, "bold"), plain(title or "", "dim"))
        console.print(_grid(cells), soft_wrap=False)
    _print_surprises(console, results.cells)
    console.print()
    console.print(_tally(results))


def _label(axis: str, value: str) -> str:
    return value if axis in ("framework", "cpu", "os") else f"{axis} {value}"


def _grid(cells: Sequence[CellResult]) -> Table:
    """One axis runs across. Each combination of the others that vary is a row."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in cells:
        for axis, value in cell.axes.items():
            values[axis][value] = None
    varying = [axis for axis in values if len(values[axis]) > 1 and axis != "framework"]
    fitting = [
        axis for axis in varying if axis not in ("jdk", "python") and len(values[axis]) <= _MAX_COLUMNS
    ]
    across = fitting[0] if fitting else "cpu" if len(values["cpu"]) == 1 else None
    down = ["framework", *(axis for axis in varying if axis != across)]
    columns = list(values[across]) if across else [""]

    rows: dict[str, dict[str, Verdict]] = defaultdict(dict)
    for cell in cells:
        row = ", ".join(_label(axis, cell.axes[axis]) for axis in down if axis in cell.axes)
        rows[row][cell.axes[across] if across else ""] = cell.verdict

    table = Table("", box=None, pad_edge=True)
    for column in columns:
        table.add_column(plain(_label(across, column) if across else ""), overflow="fold")
    for row, verdicts in rows.items():
        marks = (
            Text(verdicts[c], STYLES[verdicts[c]]) if c in verdicts else Text("-", "dim") for c in columns
        )
        table.add_row(plain(row), *marks)
    return table


def _print_surprises(console: Console, cells: Sequence[CellResult]) -> None:
    by_cause: dict[tuple[Verdict, str], list[CellResult]] = defaultdict(list)
    for cell in cells:
        if cell.verdict not in (Verdict.PASS, Verdict.KNOWN):
            by_cause[cell.verdict, cell.reason].append(cell)
    for (verdict, reason), alike in by_cause.items():
        console.print()
        console.print(
            Text(verdict, STYLES[verdict]), alike[0].id if len(alike) == 1 else count(len(alike), "cell")
        )
        console.print(plain(textwrap.indent(reason, "  ")))
        for cell in alike[:_MAX_RERUNS]:
            console.print(
                plain(f"  {cell.id}" if verdict is Verdict.UNAVAILABLE else f"  rerun: {cell.rerun}", "dim")
            )
        if len(alike) > _MAX_RERUNS:
            console.print(f"  and {len(alike) - _MAX_RERUNS:,} more, listed in results.json")


def _tally(results: Results) -> Text:
    counts = Counter(cell.verdict for cell in results.cells)
    parts = [
        Text(f"{counts[verdict]:,} {verdict}", STYLES[verdict]) for verdict in Verdict if counts[verdict]
    ]
    seconds = ((results.ended or results.started) - results.started).total_seconds()
    tally = Text.assemble(count(len(results.cells), "cell"), f" in {seconds:.0f} s", ": " if parts else "")
    tally += Text(", ").join(parts)
    if not results.finished:
        tally += Text(". The run is incomplete.", "bold red")
    return tally
