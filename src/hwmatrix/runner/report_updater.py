"""Rewrites the report files as a run goes on, so that a killed run leaves reports that say so."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from hwmatrix.analysis.overview import Overview
from hwmatrix.base.files import write_atomically
from hwmatrix.reports.files import as_json, write_reports, writing_to
from hwmatrix.reports.withdrawal import remove_leftovers
from hwmatrix.results import CellResult, Results

_CHEAP_CELLS = 200
"""In a plan up to this size, results.json is written after each cell."""
_PAUSE = 30
"""The wait between two rewrites of all the reports, as a multiple of the time that the last one took."""


class ReportUpdater:
    def __init__(self, results: Results, out: Path) -> None:
        self._results, self._out = results, out
        self._order = {cell.id: number for number, cell in enumerate(results.plan)}
        self._written, self._next_write = 0, 0.0
        with writing_to(out):
            remove_leftovers(out)
            self._write()

    def add(self, result: CellResult) -> None:
        self._results.cells.append(result)
        if len(self._order) <= _CHEAP_CELLS:
            with suppress(OSError):
                write_atomically(self._out / "results.json", as_json(self._results))
        self.catch_up()

    def catch_up(self) -> None:
        """Rewrite all the reports if there are new results and the pause is over."""
        if len(self._results.cells) > self._written and time.monotonic() >= self._next_write:
            with suppress(OSError):  # A disk that a cell filled is free again when the cell is gone.
                self._write()

    def close(self) -> Results:
        self._results.finished = len(self._results.cells) == len(self._results.due)
        self._results.ended = datetime.now(UTC)
        self._write()
        return self._results

    def _write(self) -> None:
        started = time.monotonic()
        self._results.cells.sort(key=lambda cell: self._order[cell.id])
        write_reports(Overview(self._results), self._out)
        self._written = len(self._results.cells)
        self._next_write = started + _PAUSE * (time.monotonic() - started)
