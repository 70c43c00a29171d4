"""hwmatrix signoff"""

from datetime import UTC, datetime
from pathlib import Path

import click

from hwmatrix.cli import options

_PATH = click.Path(path_type=Path)


@click.command("signoff")
@click.argument("paths", metavar="[RESULTS]...", nargs=-1, type=_PATH)
@options.matrix_file
@click.option("--profile", help="The profile whose every cell must have run. Default: the whole matrix.")
@click.option("--baseline", metavar="RESULTS", type=_PATH, help="The results of the last release.")
@click.option("--waivers", metavar="FILE", type=_PATH, help="Surprises that may ship.")
@options.out
def command(
    paths: tuple[Path, ...],
    matrix: Path,
    profile: str | None,
    baseline: Path | None,
    waivers: Path | None,
    out: Path,
) -> int:
    """Decide GO or NO-GO for a release.

    RESULTS are results.json files, or folders of them. The default is reports/results.json.
    """
    from hwmatrix.analysis.loading import load_merged
    from hwmatrix.commands.signoff.decision import decide
    from hwmatrix.commands.signoff.files import MARKDOWN, print_signoff, withdraw_signoff, write_signoff
    from hwmatrix.commands.signoff.waivers import load_waivers
    from hwmatrix.config.project import load_project
    from hwmatrix.reports.files import writing_to
    from hwmatrix.reports.terminal.console import make_console, terminal_text
    from hwmatrix.reports.terminal.github import problem_notes, publish

    with writing_to(out):
        withdraw_signoff(out)
    signoff = decide(
        results=load_merged(paths or [Path("reports", "results.json")]),
        baseline=load_merged([baseline]) if baseline else None,
        waivers=load_waivers(waivers, matrix.parent) if waivers else [],
        project=load_project(matrix),
        profile=profile,
        now=datetime.now(UTC),
    )
    with writing_to(out):
        write_signoff(signoff, out)

    console = make_console()
    print_signoff(console, signoff)
    console.print(terminal_text(f"The sign-off is in {out / 'signoff.html'}"))
    publish(
        console,
        problem_notes(signoff.reasons),
        [("sign-off", note) for note in signoff.notes],
        out / MARKDOWN,
    )
    return 0 if signoff.go else 1
