"""Lays a scenario's cells out in rows and columns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hwmatrix.analysis.wording import axis_value
from hwmatrix.results import PlannedCell, ScenarioInfo

_MAX_COLUMNS = 8


@dataclass(frozen=True)
class Grid:
    scenario: str
    info: ScenarioInfo
    cells: Sequence[PlannedCell]
    columns: list[str]
    rows: list[tuple[str, list[PlannedCell | None]]]
    constant: list[str]
    """The values that all cells share, and that no row or column names."""


def make_grid(cells: Sequence[PlannedCell], info: ScenarioInfo | None) -> Grid:
    """One axis runs across. Each combination of the others that vary is a row."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for cell in cells:
        for axis, value in cell.axes.items():
            values[axis][value] = None
    varying = [axis for axis in values if len(values[axis]) > 1 and axis != "framework"]
    everywhere = [axis for axis in values if all(axis in cell.axes for cell in cells)]
    fitting = [axis for axis in (*varying, "cpu") if axis in everywhere and len(values[axis]) <= _MAX_COLUMNS]
    across = fitting[0] if fitting else ""
    down = ["framework", *(axis for axis in varying if axis != across)]
    columns = {value: number for number, value in enumerate(values[across] if across else [""])}

    rows: dict[str, list[PlannedCell | None]] = {}
    for cell in cells:
        label = ", ".join(axis_value(axis, cell.axes[axis]) for axis in down if axis in cell.axes)
        column = columns[cell.axes[across] if across else ""]
        if label in rows and rows[label][column]:  # No cell may hide another.
            label = cell.id
        rows.setdefault(label, [None] * len(columns))[column] = cell
    return Grid(
        scenario=cells[0].scenario,
        info=info or ScenarioInfo(),
        cells=cells,
        columns=[axis_value(across, value) if across else "verdict" for value in columns],
        rows=list(rows.items()),
        constant=[axis_value(axis, *values[axis]) for axis in values if axis not in (across, *down)],
    )
