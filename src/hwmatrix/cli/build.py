"""hwmatrix build"""

from typing import TYPE_CHECKING

import click

from hwmatrix.cli import options
from hwmatrix.errors import CellError, UnavailableError
from hwmatrix.text import count

if TYPE_CHECKING:
    from hwmatrix.plan.planner import Plan


@click.command("build")
@options.with_plan
@options.engine
def command(plan: "Plan", engine: str | None) -> int:
    """Build the layers and images of the cells, without running them."""
    from hwmatrix.reports.console import make_console
    from hwmatrix.reports.live import show_progress
    from hwmatrix.run.harness import open_harness

    console = make_console()
    ready, problems = 0, []
    with show_progress(console) as progress, open_harness(plan.project, engine, progress) as harness:
        for cell in plan.cells:
            try:
                harness.prepare(cell)
                ready += 1
            except UnavailableError:
                continue
            except CellError as error:
                problems.append(str(error))
    console.print(f"{count(ready, 'cell')} ready on the {harness.engine.name} engine")
    if problems:
        raise CellError("\n".join(dict.fromkeys(problems)))
    return 0
