"""hwmatrix cpus"""

import json
import tomllib

import click

from hwmatrix.cli import options


@click.command("cpus")
@options.as_json
def command(as_json: bool) -> int:
    """List CPU models, with their years and features."""
    from hwmatrix.isa.cpu import parse_cpu
    from hwmatrix.isa.registry import ARCHES
    from hwmatrix.masks.registry import NATIVE

    catalogues = (tomllib.loads(arch.catalogue.read_text()) for arch in ARCHES.values() if arch.catalogue)
    rows = [(parse_cpu(name), year, where) for each in catalogues for name, (year, where) in each.items()]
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
        return 0
    for cpu, year, where in rows:
        features = (
            " ".join(name for name in cpu.arch.notable_features if name in cpu.features) or "the baseline"
        )
        remark = "  (unavailable)" if NATIVE.refusal(cpu) else "  (native mask only)"
        click.echo(f"{cpu.name:15}{year}  {where:36}{features}{remark if cpu.missing else ''}")
    click.echo("\nx86-64-v1 to x86-64-v4 have exactly the features of those levels.")
    click.echo('Switch x86 features with "Haswell,-avx2". --json has every feature.')
    return 0
