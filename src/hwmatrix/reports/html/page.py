"""index.html. The grids are in its markup; what a cell opens to is data, shown on demand."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping

from markupsafe import Markup
from pydantic import JsonValue

from hwmatrix.analysis.merging import WORST_FIRST
from hwmatrix.analysis.overview import Overview, state
from hwmatrix.analysis.wording import caveats, clip, format_time
from hwmatrix.base.text import count, escape_controls, head_and_tail
from hwmatrix.reports.html.rendering import render
from hwmatrix.results import CellResult, PlannedCell, Results

_OUTPUT_IN_ALL, _OUTPUT_EACH, _FACT = 3_000_000, 8000, 4000
"""In characters. Surprises are served first."""
_TESTS = 50

Facts = tuple[tuple[str, str], ...]


class _Pool:
    """Most cells share their axes' values, proof and packages with others, so each is stored once."""

    def __init__(self) -> None:
        self.places: dict[str | Facts, int] = {}

    def add(self, value: str | Facts) -> int:
        return self.places.setdefault(value, len(self.places))

    def values(self) -> list[object]:
        return [
            escape_controls(value)
            if isinstance(value, str)
            else [[escape_controls(a), escape_controls(clip(b, _FACT))] for a, b in value]
            for value in self.places
        ]


def index_html(overview: Overview) -> bytes:
    axes: dict[str, dict[str, None]] = {}
    for cell in overview.cells:
        for axis, value in {"scenario": cell.scenario, **cell.axes}.items():
            axes.setdefault(axis, {})[value] = None
    return render(
        "index.html",
        overview=overview,
        results=overview.results,
        numbers={cell.id: number for number, cell in enumerate(overview.cells)},
        changed={change.id for changes in (overview.news or {}).values() for change in changes},
        filters={axis: list(values) for axis, values in axes.items() if len(values) > 1},
        data=Markup(json.dumps(_data(overview), separators=(",", ":")).replace("<", "\\u003c")),
    )


def _data(overview: Overview) -> dict[str, object]:
    pool, outputs = _Pool(), _outputs(overview.results)
    cells = []
    for cell in overview.cells:
        entry = _entry(cell, pool)
        if isinstance(cell, CellResult):
            entry["output"] = pool.add(outputs[cell.id]) if cell.id in outputs else None
        if trend := overview.trends.get(cell.id):
            entry["nights"] = pool.add(" ".join(verdict or "missing" for verdict in trend.verdicts))
            entry |= {"firstFailed": trend.first_failed, "flips": trend.flips}
        cells.append(entry)
    nights = [
        escape_controls(f"{format_time(night.started)} {(night.commit or '')[:8]}")
        for night in overview.results.history.nights
    ]
    return {"cells": cells, "pool": pool.values(), "nights": [*nights, "this run"]}


def _entry(cell: PlannedCell, pool: _Pool) -> dict[str, object]:
    entry: dict[str, object] = {
        "id": escape_controls(cell.id),
        "state": state(cell),
        "axes": [
            pool.add(((axis, value),)) for axis, value in {"scenario": cell.scenario, **cell.axes}.items()
        ],
    }
    if not isinstance(cell, CellResult):
        return entry | {"reason": pool.add("This cell was planned, but has no result.")}
    ending = {"signal": cell.signal, "exit code": cell.exit_code}
    repeats = {"repeats": ", ".join(cell.repeats) if len(cell.repeats) > 1 else None}
    diagnosis = cell.diagnosis.model_dump(mode="python") if cell.diagnosis else {}
    return entry | {
        "reason": pool.add(clip(cell.reason, _FACT)),
        "note": pool.add(caveats(cell)),
        "seconds": cell.seconds,
        "diagnosis": pool.add(tuple(_flatten({"summary": None} | diagnosis | ending | repeats))),
        "tests": pool.add(_tests(cell)),
        "proof": pool.add(tuple(_flatten(cell.proof))),
        "packages": pool.add(
            tuple((name, f"{p.version} sha256:{p.sha256}") for name, p in cell.resolved.items())
        ),
        "rerun": escape_controls(cell.rerun),
    }


def _tests(cell: CellResult) -> Facts:
    """Those that went wrong by name, and the others by number."""
    fine = Counter(test.outcome for test in cell.tests if test.outcome in ("passed", "skipped"))
    wrong = [(test.outcome, f"{test.name} {test.message}") for test in cell.tests if test.outcome not in fine]
    return (*sorted(wrong)[:_TESTS], *((outcome, count(number, "test")) for outcome, number in fine.items()))


def _flatten(values: Mapping[str, JsonValue], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key} ")
        elif value is not None:
            yield prefix + key, str(value) if isinstance(value, str) else json.dumps(value)


def _outputs(results: Results) -> dict[str, str]:
    kept, seen, room = {}, {""}, _OUTPUT_IN_ALL
    for cell in sorted(results.cells, key=lambda cell: WORST_FIRST.index(cell.verdict)):
        output = head_and_tail(cell.output, _OUTPUT_EACH)
        if output not in seen and len(output) <= room:
            seen.add(output)
            room -= len(output)
        if output in seen:
            kept[cell.id] = output
    return kept
