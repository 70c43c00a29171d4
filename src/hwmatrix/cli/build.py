"""hwmatrix build"""

from typing import TYPE_CHECKING

import click

from hwmatrix.cli import options
from hwmatrix.text import count

if TYPE_CHECKING:
    from hwmatrix.plan.planner import Plan


@click.command("build")
@options.with_plan
@options.engine
def command(plan: "Plan", engine: str | None) -> int:
    """Build the layers and images of the cells, without running them."""
    from hwmatrix.core.harness import for_each_available, open_harness
    from hwmatrix.reports.console import make_console
    from hwmatrix.reports.live import show_progress

    console = make_console()
    with show_progress(console) as progress, open_harness(plan.project, engine, progress) as harness:
        for_each_available(plan.cells, harness.prepare)
    console.print(
        f"The layers of {count(len(plan.cells), 'cell')} are ready for the {harness.engine.name} engine"
    )
    return 0
