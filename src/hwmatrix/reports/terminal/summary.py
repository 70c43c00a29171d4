"""Prints the end of a run: a grid for each scenario, the unexpected verdicts, and the totals."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hwmatrix.analysis.causes import Cause
from hwmatrix.analysis.changes import TITLES
from hwmatrix.analysis.consistency import Problem
from hwmatrix.analysis.coverage import CoverageOverview
from hwmatrix.analysis.grid import Grid
from hwmatrix.analysis.overview import MISSING, Overview
from hwmatrix.analysis.stacks import stacks_of
from hwmatrix.analysis.wording import first_lines, format_time, qualified
from hwmatrix.base.text import count
from hwmatrix.reports.terminal.console import STYLES, terminal_text
from hwmatrix.results import CellResult, PlannedCell, Verdict

_MAX_LISTED, _MAX_ROWS, _MAX_REASONS, _MAX_GAPS = 20, 200, 200, 8
_MAX_FRAMES, _MAX_STACKS = 10, 3


def print_summary(console: Console, overview: Overview) -> None:
    for grid in overview.grids:
        console.print()
        console.print(terminal_text(grid.scenario, "bold"), terminal_text(grid.info.title or "", "dim"))
        console.print(_table(grid), soft_wrap=False)
        if len(grid.rows) > _MAX_ROWS:
            console.print(f" and {len(grid.rows) - _MAX_ROWS:,} more rows, in index.html")
        for line in (*overview.separations.get(grid.scenario, ()), *grid.test_counts):
            console.print(terminal_text(f" {line}"))
    if overview.coverage and overview.coverage.libraries:
        _print_coverage(console, overview.coverage)
    _print_reasons(console, overview.results.cells)
    print_problems(console, overview.problems, _MAX_LISTED)
    console.print()
    tested = (each for each in overview.files if each.path and each not in overview.unloaded_files)
    own_files = [f"Tested {each.file} sha256:{each.sha256}" for each in tested]
    for line in first_lines(own_files, _MAX_LISTED):
        console.print(terminal_text(line))
    for caveat in overview.caveats:
        console.print(terminal_text(caveat, "yellow"))
    console.print(_tally(overview))


def print_problems(console: Console, problems: Sequence[Problem], limit: int) -> None:
    for problem in problems:
        console.print()
        console.print(terminal_text(problem.summary, "bold red"))
        _print_list(console, problem.lines, limit)


def print_history(console: Console, overview: Overview) -> None:
    if overview.news is None:
        console.print("There are no earlier results to compare with.")
        return
    since = format_time(overview.results.history.nights[-1].started)
    if not any(overview.news.values()):
        console.print(f"No cell has changed its verdict since {since}.")
    for kind, changes in overview.news.items():
        if changes:
            console.print(f"{TITLES[kind]} since {since}:")
            lines = [f"{c.id}: was {c.before or MISSING}, is {c.after or MISSING}" for c in changes]
            _print_list(console, lines, _MAX_LISTED)
    if unsteady := [name for name, trend in overview.trends.items() if trend.unsteady]:
        console.print("Flips from night to night:")
        _print_list(console, unsteady, _MAX_LISTED)


def _print_coverage(console: Console, coverage: CoverageOverview) -> None:
    """Print the largest gaps, beginning with the features of which nothing ran."""
    gaps = [(each, standing) for each in coverage.libraries for standing in each.standings if standing.advice]
    gaps.sort(key=lambda gap: (gap[1].ran > 0, gap[1].ran - gap[1].total))
    console.print()
    console.print(terminal_text(coverage.headline, "bold"))
    for each in coverage.libraries:
        lines = [str(standing) for library, standing in gaps[:_MAX_GAPS] if library is each]
        if lines := [*filter(None, [each.library.trouble]), *lines]:
            console.print(terminal_text(f" {each.name}"))
            _print_list(console, lines, _MAX_LISTED)
    if len(gaps) > _MAX_GAPS:
        console.print(f" and {count(len(gaps) - _MAX_GAPS, 'smaller gap')}, in index.html")


def _print_list(console: Console, lines: Sequence[str], limit: int) -> None:
    for line in first_lines(lines, limit):
        console.print(terminal_text(f"  {line}"))


def _table(grid: Grid) -> Table:
    def label(text: str) -> Text:
        """Escape every `::`, since a table wraps its text and any part of it can start a line."""
        return terminal_text(text.replace("::", "\\x3a\\x3a"))

    table = Table("", box=None, pad_edge=True)
    for column in grid.columns:
        table.add_column(label(column), overflow="fold")
    for row, cells in grid.rows[:_MAX_ROWS]:
        table.add_row(label(row), *map(_mark, cells))
    return table


def _mark(cell: PlannedCell | None) -> Text:
    if not isinstance(cell, CellResult):
        return Text(MISSING, "red") if cell else Text("-", "dim")
    return Text(qualified(cell.verdict, cell.qualifier), STYLES[cell.verdict])


def _print_reasons(console: Console, cells: Sequence[CellResult]) -> None:
    """Print each reason for a verdict other than pass and known, with the cells that have it."""
    by_cause: dict[tuple[Verdict, str], list[CellResult]] = defaultdict(list)
    for cell in cells:
        if cell.verdict not in (Verdict.PASS, Verdict.KNOWN):
            by_cause[cell.verdict, cell.reason].append(cell)
    for (verdict, reason), alike in list(by_cause.items())[:_MAX_REASONS]:
        console.print()
        console.print(
            Text(verdict, STYLES[verdict]),
            terminal_text(alike[0].id if len(alike) == 1 else count(len(alike), "cell")),
        )
        console.print(terminal_text(textwrap.indent(reason, "  ")))
        cause = Cause(alike)
        for text in filter(None, (cause.evidence if cause.example.tests else "", cause.advice)):
            console.print(terminal_text(textwrap.indent(text, "  ")))
        for test, stack in stacks_of(cause.example, _MAX_FRAMES, _MAX_STACKS):
            whose = f" of {test}" * bool(test) + f" in {cause.example.id}" * (len(alike) > 1)
            console.print(terminal_text(f"  Stack{whose}:"))
            console.print(terminal_text(textwrap.indent(stack, "    ")))
        for cell in alike[:_MAX_LISTED]:
            can_rerun = cell.rerun and verdict is not Verdict.UNAVAILABLE
            console.print(terminal_text(f"  rerun: {cell.rerun}" if can_rerun else f"  {cell.id}", "dim"))
        if len(alike) > _MAX_LISTED:
            console.print(f"  and {len(alike) - _MAX_LISTED:,} more, listed in results.json")
    if len(by_cause) > _MAX_REASONS:
        console.print(f"\nand {count(len(by_cause) - _MAX_REASONS, 'more reason')}, in index.html")


def _tally(overview: Overview) -> Text:
    results = overview.results
    counts = Counter(cell.verdict for cell in results.cells)
    parts = [
        Text(f"{counts[verdict]:,} {verdict}", STYLES[verdict]) for verdict in Verdict if counts[verdict]
    ]
    took = f" in {(results.ended - results.started).total_seconds():.0f} s" if results.ended else ""
    tally = Text.assemble(count(len(results.cells), "cell"), took, ": " if parts else "")
    tally += Text(", ").join(parts)
    if not results.finished or MISSING in overview.counts:
        tally += Text(". The run is incomplete.", "bold red")
    elif overview.problems:
        tally += Text(". These results do not fit together.", "bold red")
    return tally
