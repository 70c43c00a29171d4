"""hwmatrix shell"""

import dataclasses
import shlex
from pathlib import Path

import click

from hwmatrix.cli import options


@click.command("shell")
@click.argument("cell_id", metavar="CELL", shell_complete=options.completing("cells"))
@click.argument("arguments", metavar="[-- COMMAND...]", nargs=-1)
@options.matrix_file
@options.engine
def command(cell_id: str, arguments: tuple[str, ...], matrix: Path, engine: str | None) -> int:
    """Open a shell inside a cell, under its CPU mask. CELL is an id from `plan`."""
    from hwmatrix.config.project import load_project
    from hwmatrix.core.harness import open_harness
    from hwmatrix.plan.planner import make_plan
    from hwmatrix.reports.console import make_console, plain
    from hwmatrix.reports.live import show_progress
    from hwmatrix.results import Selection
    from hwmatrix.run.supervision import open_shell

    plan = make_plan(load_project(matrix), Selection(cells=(cell_id,)))
    (cell,) = plan.cells
    console = make_console(stderr=True)
    with show_progress(console) as progress, open_harness(plan.project, engine, progress) as harness:
        job = harness.job(cell, harness.prepare(cell))
        harness.prove_software(cell, job.stack)
        progress.end()
        console.print(plain(f"In {cell.id}. The reproducer is: {shlex.join(job.command)}"))
        shell = dataclasses.replace(job, command=arguments or ["/bin/bash", "--norc"])
        return open_shell(harness.engine, harness.workspace, shell)
