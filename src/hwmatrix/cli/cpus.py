"""hwmatrix cpus"""

import json
from pathlib import Path

import click

from hwmatrix.cli import options


@click.command("cpus")
@click.option(
    "--for",
    "file",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="List only the CPUs that are worth testing this wheel, jar or program on.",
)
@options.as_json
def command(file: Path | None, as_json: bool) -> int:
    """List CPU models, with their years and features."""
    if file:
        _print_choice(file, as_json)
    else:
        _print_models(as_json)
    return 0


def _print_choice(file: Path, as_json: bool) -> None:
    from hwmatrix.commands.cpus.choosing import choose_cpus
    from hwmatrix.commands.cpus.reading import read_code

    suggestions, notes = choose_cpus(read_code(file))
    reasons = {
        each.cpu.name: " ".join(filter(None, (each.why, each.caveat, each.refusal))) for each in suggestions
    }
    if as_json:
        click.echo(json.dumps([{"cpu": cpu, "why": why} for cpu, why in reasons.items()]))
    else:
        click.echo("\n".join(f"{cpu:19} {why}" for cpu, why in reasons.items()))
    for note in notes:
        click.echo(note, err=as_json)


def _print_models(as_json: bool) -> None:
    from hwmatrix.isa.catalogue import catalogue
    from hwmatrix.isa.registry import ARCHES
    from hwmatrix.masks.registry import NATIVE

    rows = [row for arch in ARCHES.values() for row in catalogue(arch)]
    if as_json:
        listed = [
            {
                "name": cpu.name,
                "arch": cpu.arch.name,
                "year": year,
                "features": sorted(cpu.features),
                "missing": sorted(cpu.missing),
                "native": NATIVE.refusal(cpu) is None,
            }
            for cpu, year, _ in rows
        ]
        click.echo(json.dumps(listed))
        return
    for cpu, year, where in rows:
        features = (
            " ".join(name for name in cpu.arch.notable_features if name in cpu.features) or "the baseline"
        )
        remark = "  (unavailable)" if NATIVE.refusal(cpu) else "  (native mask only)"
        click.echo(f"{cpu.name:19}{year}  {where:36}{features}{remark if cpu.missing else ''}")
    click.echo("\nx86-64-v1 to x86-64-v4 have exactly the features of those levels.")
    click.echo('Switch x86 features with "Haswell,-avx2". --json has every feature.')
