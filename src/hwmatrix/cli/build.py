"""hwmatrix build"""

from typing import TYPE_CHECKING

import click

from hwmatrix.base.text import count
from hwmatrix.cli import options

if TYPE_CHECKING:
    from hwmatrix.plan.planner import Plan


@click.command("build")
@options.with_plan
@options.engine
@options.mask
def command(plan: "Plan", engine: str | None) -> int:
    """Build the layers and images of the cells, without running them."""
    from hwmatrix.reports.terminal.console import make_console
    from hwmatrix.reports.terminal.progress import show_progress
    from hwmatrix.runner.cell_runner import open_cell_runner
    from hwmatrix.runner.schedule import for_each_available

    console = make_console()
    with show_progress(console) as progress, open_cell_runner(plan.project, engine, progress) as runner:
        for_each_available(plan.cells, runner.prepare, runner.native_trouble)
    console.print(
        f"The layers of {count(len(plan.cells), 'cell')} are ready for the {runner.engine.name} engine"
    )
    return 0
