"""A whole run, from a plan to its report files."""

import os
import shlex
import subprocess
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import hwmatrix
from hwmatrix.analysis.loading import read_results
from hwmatrix.base.progress import Progress
from hwmatrix.plan.planner import Plan, every_cell, matrix_hash
from hwmatrix.results import Results, ScenarioInfo, Selection
from hwmatrix.runner.cell_runner import CellRunner, open_cell_runner
from hwmatrix.runner.report_updater import ReportUpdater
from hwmatrix.runner.schedule import default_jobs, run_cells


@dataclass(frozen=True)
class RunOptions:
    engine: str | None = None
    jobs: int | None = None
    out: Path = Path("reports")
    reuse: bool = True
    fail_fast: bool = False


def run_plan(plan: Plan, options: RunOptions, progress: Progress) -> Results:
    """After an interrupt, or the first surprise with `fail_fast`, it returns what it has, unfinished."""
    with open_cell_runner(plan.project, options.engine, progress, options.reuse) as runner:
        reports = ReportUpdater(_empty_results(plan, runner), options.out)
        progress.begin(len(plan.cells), f"{runner.engine.name} engine ({runner.engine.version})")
        jobs = options.jobs or default_jobs(plan.cells)
        results = run_cells(runner, plan.cells, options.out, jobs, reports.catch_up)
        with suppress(KeyboardInterrupt), closing(results):
            for result in results:
                result.rerun = rerun_command(runner, result.id)
                reports.add(result)
                progress.finished(result)
                if options.fail_fast and result.verdict.fails_the_run:
                    break
        return reports.close()


def plan_of_failed_cells(plan: Plan, out: Path) -> Plan:
    """The last run's surprises and missing cells. Only a selection made by hand narrows them."""
    last = read_results(out / "results.json")
    settled = {cell.id for cell in last.cells if not cell.verdict.fails_the_run}
    unsettled = {cell.id for cell in last.due} - settled
    by_hand = plan.selection.model_dump(exclude_defaults=True) not in ({}, {"profile": "default"})
    candidates = plan.cells if by_hand else every_cell(plan.project)
    cells = [cell for cell in candidates if cell.id in unsettled]
    return Plan(plan.project, Selection(cells=tuple(cell.id for cell in cells)), cells, cells)


def rerun_command(runner: CellRunner, cell_id: str) -> str:
    """The nox sessions set HWMATRIX_RERUN to what their user typed."""
    path = runner.project.document.path
    file = [] if path == Path("matrix.yaml") else ["-f", str(path)]
    arguments = shlex.join([*file, "--engine", runner.engine.name, "--cell", cell_id])
    return f"{os.environ.get('HWMATRIX_RERUN', 'hwmatrix run')} {arguments}"


def _empty_results(plan: Plan, runner: CellRunner) -> Results:
    scenarios = {cell.scenario.name: cell.scenario.spec for cell in plan.cells}
    return Results(
        finished=False,
        started=datetime.now(UTC),
        hwmatrix=hwmatrix.__version__,
        engine=runner.engine.name,
        engine_version=runner.engine.version,
        commit=_commit(plan.project.folder),
        matrix_hash=matrix_hash(plan.project),
        selection=plan.selection,
        scenarios={
            name: ScenarioInfo(title=spec.title, source=spec.source) for name, spec in scenarios.items()
        },
        notes=list(plan.project.cpu_files.notes.values()),
        cells=[],
        plan=[cell.planned() for cell in plan.unsharded],
        assigned=[cell.id for cell in plan.cells] if plan.selection.shard else None,
    )


def _commit(folder: Path) -> str | None:
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
