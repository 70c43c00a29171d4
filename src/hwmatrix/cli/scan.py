"""hwmatrix scan"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hwmatrix.base.text import safe_for_terminal
from hwmatrix.cli import options

if TYPE_CHECKING:
    from hwmatrix.commands.scan.package import Scan


@click.command("scan")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@options.as_json
def command(file: Path, as_json: bool) -> int:
    """Say what a wheel, jar or library needs in order to load, without running it."""
    import json

    from hwmatrix.commands.scan.package import scan_file

    scan = scan_file(file)
    click.echo(json.dumps(scan.model_dump()) if as_json else safe_for_terminal("\n".join(_lines(scan))))
    return 0


def _lines(scan: "Scan") -> Iterator[str]:
    yield f"To load, {scan.file} needs:"
    rows = {
        "CPU": " ".join(scan.requires) or "nothing that its load-time code shows",
        "glibc": scan.glibc and scan.glibc + (f" (its tag: {scan.tag_glibc})" if scan.tag_glibc else ""),
        "libstdc++": scan.glibcxx and f"GLIBCXX_{scan.glibcxx}",
        "JDK": scan.jdk and f"{scan.jdk} (class file version {scan.class_version})",
        "CUDA": " ".join(scan.cuda),
        "Libraries": " ".join(scan.needed),
    }
    yield from (f"  {label:10} {text}" for label, text in rows.items() if text)
    yield from (f"Problem: {problem}" for problem in scan.problems)

    for title, uses in (
        ("Load-time code always runs:", [(each, use) for each in scan.libraries for use in each.at_load]),
        (
            "Load-time code may run, perhaps only after a test of the CPU:",
            [(each, use) for each in scan.libraries for use in each.maybe_at_load],
        ),
    ):
        yield from [title] * bool(uses)
        yield from (
            f"  {use.feature:10} `{use.instruction}` at {each.path}+{use.offset}" for each, use in uses
        )
    yield from (f"Note on {library.path}: {library.note}" for library in scan.libraries if library.note)
    if present := sum((Counter(library.present) for library in scan.libraries), Counter[str]()):
        yield "Merely present, which does not make them a requirement:"
        yield "  " + ", ".join(f"{feature} {number:,}" for feature, number in present.most_common())
