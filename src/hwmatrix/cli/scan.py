"""hwmatrix scan"""

from pathlib import Path

import click

from hwmatrix.base.text import safe_for_terminal
from hwmatrix.cli import options


@click.command("scan")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--against",
    metavar="OLD",
    type=click.Path(path_type=Path),
    help="An older file or folder. Exit with 1 if FILE needs or contains more.",
)
@options.as_json
def command(files: tuple[Path, ...], against: Path | None, as_json: bool) -> int:
    """Say what wheels, jars or libraries need to load, without running them. FILE may be a folder."""
    import dataclasses
    import json

    from hwmatrix.commands.scan import display
    from hwmatrix.commands.scan.comparison import compare
    from hwmatrix.commands.scan.reading import scan_paths

    old = scan_paths([against]) if against else None
    scan = scan_paths(files)
    comparison = compare(scan, old) if old else None
    if as_json:
        click.echo(json.dumps(scan.model_dump() | (dataclasses.asdict(comparison) if comparison else {})))
    else:
        lines = [*display.scan_lines(scan), *(display.comparison_lines(comparison) if comparison else ())]
        click.echo(safe_for_terminal("\n".join(lines)))
    return 1 if comparison and comparison.has_more else 0
