"""hwmatrix init"""

from pathlib import Path

import click


@click.command("init")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=Path())
@click.option(
    "--source", metavar="URL", help="Where generated files install hwmatrix from. Default: as this one was."
)
def command(folder: Path, source: str | None) -> int:
    """Write a matrix, scenarios, nox sessions and a nightly workflow for a project. Overwrites nothing."""
    from hwmatrix.commands.init.writing import scaffold
    from hwmatrix.reports.terminal.console import make_console, terminal_text

    console = make_console()
    for line in scaffold(folder, source):
        console.print(terminal_text(line))
    return 0
