"""hwmatrix lock"""

from typing import TYPE_CHECKING

import click

from hwmatrix.base.text import count
from hwmatrix.cli import options

if TYPE_CHECKING:
    from hwmatrix.plan.planner import Plan


@click.command("lock")
@options.with_plan
@click.option("--upgrade", is_flag=True, help="Resolve the selected cells' packages anew.")
def command(plan: "Plan", upgrade: bool) -> int:
    """Record the cells' packages in matrix.lock, which every later run then obeys."""
    from hwmatrix.cell.stack import cell_stack
    from hwmatrix.layers.lock import Lock, lock_path, write_lock
    from hwmatrix.reports.terminal.console import make_console, terminal_text
    from hwmatrix.reports.terminal.progress import show_progress
    from hwmatrix.runner.cell_runner import open_store
    from hwmatrix.runner.own_builds import build_own_files
    from hwmatrix.runner.schedule import for_each_available

    console, path = make_console(), lock_path(plan.project.document.path)
    with show_progress(console) as progress, open_store(progress, plan.project) as layers:
        before, layers.is_locking = layers.lock.layers, True
        if upgrade:
            layers.lock, layers.upgrade = Lock(), True

        def save() -> None:
            kept = {name: entry for name, entry in before.items() if name not in layers.unlockable}
            write_lock(path, Lock(layers=kept | layers.resolved.layers))

        try:
            for_each_available(plan.cells, lambda cell: build_own_files(layers, plan.project, cell))
            for_each_available(plan.cells, lambda cell: cell_stack(layers, plan.project, cell))
        except Exception:  # The other cells' packages are locked all the same. An interruption locks nothing.
            save()
            raise
        save()
    console.print(terminal_text(f"Locked {count(len(layers.resolved.layers), 'layer')} in {path}"))
    return 0
