"""hwmatrix triage"""

from typing import IO, TYPE_CHECKING

import click

from hwmatrix.base.text import safe_for_terminal
from hwmatrix.cli import options

if TYPE_CHECKING:
    from hwmatrix.diagnose.triage import Triage


@click.command("triage")
@click.argument("log", type=click.File(encoding="utf-8-sig", errors="replace"))
@options.as_json
def command(log: IO[str], as_json: bool) -> int:
    """Diagnose a pasted crash log. LOG is a file, or - for standard input."""
    import dataclasses
    import json

    from hwmatrix.diagnose.logs.reading import read_stream
    from hwmatrix.diagnose.triage import triage

    found = triage(read_stream(log))
    click.echo(
        json.dumps(dataclasses.asdict(found)) if as_json else safe_for_terminal("\n".join(_lines(found)))
    )
    return 0


def _lines(found: "Triage") -> list[str]:
    rows = [
        ("Symbol", found.symbol),
        *((f"Line {each.line}", each.text) for each in found.evidence),
        ("Not shown", ", ".join(f"the {name}" for name in found.not_shown)),
        *(("Ask for", each) for each in found.ask),
        ("What to do", found.advice),
        ("Scenario", found.scenario),
        ("Replay", found.replay),
    ]
    return [f"{found.kind}: {found.summary}", *(f"  {label:12} {text}" for label, text in rows if text)]
