"""hwmatrix signoff"""

import math
import os
from datetime import UTC, datetime
from pathlib import Path

import click

from hwmatrix.cli import options
from hwmatrix.errors import InputError

_PATH = click.Path(path_type=Path)


def _check_days(_context: click.Context, _option: click.Parameter, days: float | None) -> float | None:
    if days is not None and not 0 <= days < math.inf:
        raise click.BadParameter("give a number of days that is not negative, like 2 or 0.5")
    return days


def _check_name(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    if name is not None and not 0 < len(name.strip()) <= 200:
        raise click.BadParameter("give a name of 1 to 200 characters, like v1.4.0")
    return name and name.strip()


@click.command("signoff")
@click.argument("paths", metavar="[RESULTS]...", nargs=-1, type=_PATH)
@options.matrix_file
@click.option("--profile", help="The profile whose every cell must have run. Default: the whole matrix.")
@click.option("--baseline", metavar="RESULTS", type=_PATH, help="The results of the last release.")
@click.option(
    "--waivers", metavar="FILE", type=_PATH, help="Unexpected verdicts and untested files that may ship."
)
@click.option(
    "--artifact",
    "artifacts",
    metavar="FILE",
    multiple=True,
    type=_PATH,
    help="A file that ships, or a quoted glob. A cell must have tested these very bytes. Repeatable.",
)
@click.option("--max-age", metavar="DAYS", type=float, callback=_check_days, help="Refuse older results.")
@click.option("--release", metavar="NAME", callback=_check_name, help="The name of what is being signed.")
@click.option("--require-coverage", is_flag=True, help="Refuse code for a CPU feature that ran in no cell.")
@options.out
def command(
    paths: tuple[Path, ...],
    matrix: Path,
    profile: str | None,
    baseline: Path | None,
    waivers: Path | None,
    artifacts: tuple[Path, ...],
    max_age: float | None,
    release: str | None,
    require_coverage: bool,
    out: Path,
) -> int:
    """Decide GO or NO-GO for a release.

    RESULTS are results.json files, or folders of them. The default is reports/results.json.
    """
    from hwmatrix.analysis.checkout import read_checkout, require_trusted
    from hwmatrix.analysis.coverage_files import load_coverage
    from hwmatrix.analysis.loading import find_results, load_merged, read_results
    from hwmatrix.analysis.merging import merge
    from hwmatrix.commands.signoff.artifacts import hash_artifacts
    from hwmatrix.commands.signoff.decision import decide
    from hwmatrix.commands.signoff.files import print_signoff, write_signoff
    from hwmatrix.commands.signoff.release import Release
    from hwmatrix.commands.signoff.waivers import load_waivers
    from hwmatrix.config.project import load_project
    from hwmatrix.reports.files import writing_to
    from hwmatrix.reports.names import SIGNOFF_SUMMARY
    from hwmatrix.reports.releases import keep_go
    from hwmatrix.reports.terminal.console import make_console, terminal_text
    from hwmatrix.reports.terminal.github import problem_notes, publish
    from hwmatrix.reports.withdrawal import own_paths, remove_signoff

    with writing_to(out):  # An earlier GO must not outlive an attempt that ends in an error.
        remove_signoff(out)
    if artifacts and (strays := [path for path in paths if path.suffix in (".whl", ".jar", ".gz")]):
        raise InputError(
            f"{strays[0]} is not a results file; repeat --artifact for each file, or quote the glob"
        )
    # The waivers and the reports are written after the run, and are no part of what ships.
    paperwork = [path for path in (waivers, baseline, *paths) if path and os.path.isfile(path)]  # noqa: PTH113
    paperwork += [path for folder in (out, *(paths or [Path("reports")])) for path in own_paths(folder)]
    require_trusted(matrix.parent)
    checkout = read_checkout(matrix.parent, ignoring=paperwork)
    parts = {path: read_results(path) for path in find_results(paths or [Path("reports", "results.json")])}
    project = load_project(matrix)
    signoff = decide(
        results=merge(list(parts.values())),
        coverage=load_coverage(parts),
        baseline=load_merged([baseline]) if baseline else None,
        waivers=load_waivers(waivers, matrix.parent, project.matrix.axes) if waivers else [],
        project=project,
        release=Release(release, profile, checkout, hash_artifacts(artifacts), max_age, require_coverage),
        now=datetime.now(UTC),
    )
    with writing_to(out):
        write_signoff(signoff, out)
        kept = keep_go(out)

    console = make_console()
    print_signoff(console, signoff)
    console.print(terminal_text(f"The sign-off is in {out / 'signoff.html'}"))
    if kept:
        console.print(terminal_text(f"A copy that later runs leave alone is in {kept}"))
    publish(
        console,
        problem_notes(signoff.reasons),
        [("sign-off", note) for note in signoff.notes],
        out / SIGNOFF_SUMMARY,
    )
    return 0 if signoff.go else 1
