"""A whole run, from a plan to its report files."""

import os
import shlex
import time
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from hwmatrix.errors import InputError
from hwmatrix.plan.planner import Plan
from hwmatrix.progress import Progress
from hwmatrix.reports.files import write_reports
from hwmatrix.results import CellResult, Results
from hwmatrix.run.batch import default_jobs, empty_results, run_cells
from hwmatrix.run.harness import Harness, open_harness


@dataclass(frozen=True)
class RunOptions:
    engine: str | None = None
    jobs: int | None = None
    out: Path = Path("reports")


def run_plan(plan: Plan, options: RunOptions, progress: Progress) -> Results:
    """After an interrupt it returns what it has, with `finished` false."""
    with open_harness(plan.project, options.engine, progress) as harness:
        reports = _Reports(empty_results(plan, harness), options.out)
        progress.begin(len(plan.cells), f"{harness.engine.name} engine ({harness.engine.version})")
        try:
            with closing(
                run_cells(harness, plan.cells, options.out, options.jobs or default_jobs())
            ) as cells:
                for result in cells:
                    result.rerun = rerun_command(harness, result.id)
                    reports.add(result)
                    progress.finished(result)
        except KeyboardInterrupt:
            return reports.close(finished=False)
        return reports.close(finished=True)


def rerun_command(harness: Harness, cell_id: str) -> str:
    """The nox sessions set HWMATRIX_RERUN to what their user typed."""
    path = harness.project.document.path
    file = [] if path == Path("matrix.yaml") else ["-f", str(path)]
    arguments = shlex.join([*file, "--engine", harness.engine.name, "--cell", cell_id])
    return f"{os.environ.get('HWMATRIX_RERUN', 'hwmatrix run')} {arguments}"


class _Reports:
    """Kept up to date from the start, so that a killed run never leaves an older, greener report."""

    def __init__(self, results: Results, out: Path) -> None:
        self._results, self._out = results, out
        self._order = {cell.id: number for number, cell in enumerate(results.plan)}
        try:
            self._write()
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"cannot write reports to {out}: {error.strerror}") from None

    def add(self, result: CellResult) -> None:
        self._results.cells.append(result)
        if time.monotonic() >= self._next_write:
            self._write()

    def close(self, finished: bool) -> Results:
        self._results.finished, self._results.ended = finished, datetime.now(UTC)
        self._write()
        return self._results

    def _write(self) -> None:
        started = time.monotonic()
        self._results.cells.sort(key=lambda cell: self._order[cell.id])
        write_reports(self._results, self._out)
        self._next_write = time.monotonic() + 20 * (time.monotonic() - started)  # At most 5% of the time.
