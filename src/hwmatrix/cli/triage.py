"""hwmatrix triage"""

from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from hwmatrix.base.text import safe_for_terminal
from hwmatrix.cli import options

if TYPE_CHECKING:
    from hwmatrix.commands.replay.writing import Replay
    from hwmatrix.diagnose.triage import Triage


@click.command("triage")
@click.argument("log", type=click.File(encoding="utf-8-sig", errors="replace"))
@click.option(
    "--scenario",
    metavar="NAME",
    help="Write scenarios/NAME, which replays the report, and add it to the matrix.",
)
@options.matrix_file
@click.option(
    "--with", "extras", metavar="PACKAGE", multiple=True, help="A package for that scenario. Repeatable."
)
@options.as_json
def command(log: IO[str], scenario: str | None, matrix: Path, extras: tuple[str, ...], as_json: bool) -> int:
    """Diagnose a pasted crash log. LOG is a file, or - for standard input."""
    import dataclasses
    import json

    from hwmatrix.diagnose.logs.reading import read_stream
    from hwmatrix.diagnose.triage import triage

    if extras and scenario is None:
        raise click.UsageError("--with needs --scenario NAME")
    content = read_stream(log)
    found, replay = triage(content), None
    if scenario is not None:
        from hwmatrix.commands.replay.writing import write_replay

        replay = write_replay(found, content.text, scenario, matrix, extras)
        found = dataclasses.replace(found, scenario=scenario, replay=replay.command)
    if as_json:
        written = {"written": dataclasses.asdict(replay)} if replay else {}
        click.echo(json.dumps(dataclasses.asdict(found) | written))
    else:
        click.echo(safe_for_terminal("\n".join(_lines(found, replay))))
    return 0


def _lines(found: "Triage", replay: "Replay | None") -> list[str]:
    rows = [
        ("Symbol", found.symbol),
        *((f"Line {each.line}", each.text) for each in found.evidence),
        ("Not shown", ", ".join(f"the {name}" for name in found.not_shown)),
        *(("Ask for", each) for each in found.ask),
        ("What to do", found.advice),
    ]
    if replay:
        rows += [
            ("Wrote", replay.folder),
            ("Packages", " ".join(replay.packages)),
            ("Cell", ", ".join(f"{axis} {value}" for axis, value in replay.axes.items())),
            *(("Note", note) for note in replay.notes),
        ]
    else:
        rows += [("Scenario", found.scenario), ("Note", found.replay_limits)]
    rows.append(("Replay", found.replay))
    return [f"{found.kind}: {found.summary}", *(f"  {label:12} {text}" for label, text in rows if text)]
