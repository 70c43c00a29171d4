"""Runs a plan's cells side by side."""

import os
import subprocess
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import UTC, datetime
from pathlib import Path

import hwmatrix
from hwmatrix.plan.cell import Cell
from hwmatrix.plan.planner import Plan, matrix_hash
from hwmatrix.results import CellResult, PlannedCell, Results, ScenarioInfo
from hwmatrix.run.harness import Harness


def default_jobs() -> int:
    return len(os.sched_getaffinity(0))


def empty_results(plan: Plan, harness: Harness) -> Results:
    scenarios = {cell.scenario.name: cell.scenario.spec for cell in plan.cells}
    return Results(
        finished=False,
        started=datetime.now(UTC),
        hwmatrix=hwmatrix.__version__,
        engine=harness.engine.name,
        engine_version=harness.engine.version,
        commit=_commit(plan.project.folder),
        matrix_hash=matrix_hash(plan.project),
        selection=plan.selection,
        scenarios={
            name: ScenarioInfo(title=spec.title, source=spec.source) for name, spec in scenarios.items()
        },
        cells=[],
        plan=[
            PlannedCell(id=cell.id, scenario=cell.scenario.name, axes=cell.axes) for cell in plan.unsharded
        ],
        assigned=[cell.id for cell in plan.cells] if plan.selection.shard else None,
    )


def run_cells(harness: Harness, cells: list[Cell], out: Path, jobs: int) -> Generator[CellResult, None, None]:
    """Yields results as they come. Closing the iterator stops what is still running."""
    with ThreadPoolExecutor(jobs) as pool:
        try:
            for future in as_completed(
                [pool.submit(harness.run, cell, out / "cells" / cell.id) for cell in cells]
            ):
                yield future.result()
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            harness.workspace.cancel()
            raise


def _commit(folder: Path) -> str | None:
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
