"""hwmatrix scan"""

import click

from hwmatrix.base.text import safe_for_terminal
from hwmatrix.cli import options


@click.command("scan")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--against",
    metavar="OLD",
    help="An older file or folder. Exit with 1 if FILE needs or contains more.",
)
@options.as_json
def command(files: tuple[str, ...], against: str | None, as_json: bool) -> int:
    """Say what packages or libraries need to load, without running them.

    FILE is a wheel, a jar, an npm tarball, a library, a folder of those, or npm:NAME@VERSION.
    """
    import dataclasses
    import json

    from hwmatrix.commands.scan import display
    from hwmatrix.commands.scan.comparison import compare
    from hwmatrix.commands.scan.downloads import as_paths
    from hwmatrix.commands.scan.reading import scan_paths

    with as_paths(files) as new, as_paths([against] if against else []) as before:
        old = scan_paths(before) if before else None
        scan = scan_paths(new)
    comparison = compare(scan, old) if old else None
    if as_json:
        click.echo(json.dumps(scan.model_dump() | (dataclasses.asdict(comparison) if comparison else {})))
    else:
        lines = [*display.scan_lines(scan), *(display.comparison_lines(comparison) if comparison else ())]
        click.echo(safe_for_terminal("\n".join(lines)))
    return 1 if comparison and comparison.has_more else 0
