"""hwmatrix run"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hwmatrix.cli import options

if TYPE_CHECKING:
    from hwmatrix.plan.planner import Plan
    from hwmatrix.results import CoverageSetting


def _withdrawing_if_broken(callback: Callable[..., int]) -> Callable[..., int]:
    """Guard the planning, which `options.with_plan` does before the command itself is called."""

    @functools.wraps(callback)
    def wrapper(**given: Any) -> int:
        from hwmatrix.runner.whole_run import withdrawing_if_broken

        with withdrawing_if_broken(given["matrix"], given["out"]):
            return callback(**given)

    return wrapper


@click.command("run")
@_withdrawing_if_broken
@options.with_plan
@options.engine
@options.mask
@click.option(
    "--coverage",
    type=click.Choice(["own", "all", "none"]),
    help="Whose code to record: the framework's own (the default), its dependencies' too, or none.",
)
@options.jobs
@options.out
@options.allow_unavailable
@click.option("--no-cache", is_flag=True, help="Run every cell, even if a stored result would do.")
@click.option("--failed", is_flag=True, help="Only the cells that kept the last run from passing.")
@click.option("--fail-fast", is_flag=True, help="Stop at the first unexpected verdict.")
@click.option("--follow", is_flag=True, help="Show what the cells print, as they run.")
def command(
    plan: "Plan",
    engine: str | None,
    coverage: "CoverageSetting | None",
    jobs: int | None,
    out: Path,
    allow_unavailable: bool,
    no_cache: bool,
    failed: bool,
    fail_fast: bool,
    follow: bool,
) -> int:
    """Run the cells and write the reports."""
    from hwmatrix.plan.unused import warnings_about
    from hwmatrix.reports.terminal.console import make_console, terminal_text
    from hwmatrix.reports.terminal.github import publish_results
    from hwmatrix.reports.terminal.progress import show_progress
    from hwmatrix.reports.terminal.summary import print_summary
    from hwmatrix.runner.whole_run import RunOptions, plan_of_failed_cells, run_plan

    console, warnings = make_console(), warnings_about(plan)
    if failed and not (plan := plan_of_failed_cells(plan, out, allow_unavailable)).cells:
        console.print("The last run had no unexpected verdict among these cells")
        return 0
    with show_progress(console, follow) as progress:
        settings = RunOptions(engine, jobs, out, not no_cache, fail_fast, allow_unavailable, coverage)
        overview = run_plan(plan, settings, progress)
    results = overview.results
    print_summary(console, overview)
    for warning in warnings:
        console.print(terminal_text(warning, "yellow"))
    console.print(terminal_text(f"Reports are in {out}"))
    if not plan.selection.shard:  # The job that merges the shards publishes for all of them.
        publish_results(console, overview, out)
    if not results.finished and not (fail_fast and any(cell.verdict.fails_the_run for cell in results.cells)):
        raise click.Abort
    return results.exit_code
