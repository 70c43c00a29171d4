"""hwmatrix report"""

from pathlib import Path

import click

from hwmatrix.cli import options


@click.command("report")
@click.argument("paths", metavar="RESULTS...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--history",
    metavar="RESULTS",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Earlier results to compare with. Repeatable.",
)
@options.out
def command(paths: tuple[Path, ...], history: tuple[Path, ...], out: Path) -> int:
    """Merge shards and write every report. RESULTS are results.json files, or folders of them."""
    from hwmatrix.reports.actions import publish_results
    from hwmatrix.reports.console import make_console, plain
    from hwmatrix.reports.files import gather_cell_folders, write_reports, writing_to
    from hwmatrix.reports.history import remember
    from hwmatrix.reports.loading import find_results, read_results
    from hwmatrix.reports.merging import merge
    from hwmatrix.reports.overview import Overview
    from hwmatrix.reports.terminal import print_history, print_summary

    parts = {path: read_results(path) for path in find_results(paths)}
    results = merge(list(parts.values()))
    results.history = remember(
        results, [read_results(path) for path in find_results(history, required=False)]
    )
    overview = Overview(results)
    with writing_to(out):
        write_reports(overview, out)
        gather_cell_folders(results, parts, out)

    console = make_console()
    print_summary(console, overview)
    if history:
        print_history(console, overview)
    console.print(plain(f"Reports are in {out}"))
    publish_results(console, overview, out)
    return overview.exit_code
