"""hwmatrix doctor"""

import click

from hwmatrix.cli import options
from hwmatrix.errors import PrerequisiteError

_STYLES = {"ok": "green", "note": "yellow", "problem": "bold red"}


@click.command("doctor")
@options.engine
def command(engine: str | None) -> int:
    """Check the prerequisites, and what each mask really traps."""
    from hwmatrix.commands.doctor import examine
    from hwmatrix.reports.terminal.console import make_console, terminal_text
    from hwmatrix.reports.terminal.progress import show_progress

    console = make_console()
    healthy = True
    with show_progress(console) as progress:
        for finding in examine(engine, progress):
            console.print(
                terminal_text(f"{finding.state:7}", _STYLES[finding.state]), terminal_text(finding.text)
            )
            healthy &= finding.state != "problem"
    return 0 if healthy else PrerequisiteError.exit_code
