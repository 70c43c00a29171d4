"""The Python API. With `hwmatrix.nox_sessions`, it is all that programs may import."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from hwmatrix.analysis.loading import load_merged
from hwmatrix.base.progress import Progress
from hwmatrix.config.project import load_project
from hwmatrix.errors import HwmatrixError, InputError
from hwmatrix.plan.planner import Plan, make_plan
from hwmatrix.results import CellResult, PlannedCell, Results, Selection, Verdict
from hwmatrix.runner.whole_run import RunOptions, run_plan, withdrawing_if_broken

__all__ = [
    "CellResult",
    "HwmatrixError",
    "InputError",
    "PlannedCell",
    "Results",
    "Verdict",
    "load_results",
    "plan",
    "run",
]


def plan(
    matrix: str | os.PathLike[str] = "matrix.yaml", *, profile: str | None = None, only: Iterable[str] = ()
) -> list[PlannedCell]:
    """List the cells that `run` would run. Each of `only` is written as for `--only`: "cpu=Nehalem"."""
    return [cell.planned() for cell in _plan(matrix, profile, only).cells]


def run(
    matrix: str | os.PathLike[str] = "matrix.yaml",
    *,
    profile: str | None = None,
    only: Iterable[str] = (),
    engine: Literal["docker", "sandbox", "podman"] | None = None,
    jobs: int | None = None,
    out: str | os.PathLike[str] = "reports",
    cache: bool = True,
    allow_unavailable: bool = False,
) -> Results:
    """Run the cells and write the reports, without printing.

    A cell's failure is a verdict, not an exception. The results' `exit_code` is that of `hwmatrix run`.
    """
    with withdrawing_if_broken(Path(matrix), Path(out)):
        planned = _plan(matrix, profile, only)
    results = run_plan(
        planned, RunOptions(engine, jobs, Path(out), cache, allow_unavailable=allow_unavailable), Progress()
    ).results
    if not results.finished:
        raise KeyboardInterrupt
    return results


def load_results(*paths: str | os.PathLike[str]) -> Results:
    """Read a results.json, or merge several. A folder stands for those below it."""
    return load_merged(map(Path, paths))


def _plan(matrix: str | os.PathLike[str], profile: str | None, only: Iterable[str]) -> Plan:
    selection = Selection(profile=profile, only=(only,) if isinstance(only, str) else tuple(only))
    return make_plan(load_project(Path(matrix)), selection)
