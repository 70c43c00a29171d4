"""hwmatrix run"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hwmatrix.cli import options

if TYPE_CHECKING:
    from hwmatrix.plan.planner import Plan


@click.command("run")
@options.with_plan
@options.engine
@options.jobs
@options.out
@click.option("--no-cache", is_flag=True, help="Run every cell, even if a stored result would do.")
@click.option("--failed", is_flag=True, help="Only the last run's surprises, and the cells that it missed.")
@click.option("--fail-fast", is_flag=True, help="Stop at the first surprise.")
def command(
    plan: "Plan",
    engine: str | None,
    jobs: int | None,
    out: Path,
    no_cache: bool,
    failed: bool,
    fail_fast: bool,
) -> int:
    """Run the cells and write the reports."""
    from hwmatrix.core.session import RunOptions, left_to_mend, run_plan
    from hwmatrix.reports.actions import publish_results
    from hwmatrix.reports.console import make_console, plain
    from hwmatrix.reports.live import show_progress
    from hwmatrix.reports.overview import Overview
    from hwmatrix.reports.terminal import print_summary
    from hwmatrix.results import exit_code

    console = make_console()
    if failed and not (plan := left_to_mend(plan, out)).cells:
        console.print("The last run had no surprise among these cells")
        return 0
    with show_progress(console) as progress:
        results = run_plan(plan, RunOptions(engine, jobs, out, not no_cache, fail_fast), progress)
    overview = Overview(results)
    print_summary(console, overview)
    console.print(plain(f"Reports are in {out}"))
    if not plan.selection.shard:  # The job that merges the shards speaks for them.
        publish_results(console, overview, out)
    if not results.finished and not (fail_fast and any(cell.verdict.fails_the_run for cell in results.cells)):
        raise click.Abort
    return exit_code(results.cells)
