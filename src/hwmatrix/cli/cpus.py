"""hwmatrix cpus"""

import json
import tomllib
from importlib.resources import files

import click

from hwmatrix.cli import options

_TELLING = (
    *(
        "ssse3",
        "sse4_1",
        "sse4_2",
        "popcnt",
        "aes",
        "avx",
        "f16c",
        "avx2",
        "fma",
        "bmi2",
        "sha_ni",
        "avx512f",
    ),
    *("atomics", "asimddp", "fphp", "i8mm", "bf16", "sve", "sve2"),
)


@click.command("cpus")
@options.as_json
def command(as_json: bool) -> int:
    """List CPU models, with their years and features."""
    from hwmatrix.isa.cpu import parse_cpu

    catalogue = tomllib.loads(files("hwmatrix.isa").joinpath("catalogue.toml").read_text())
    rows = [(parse_cpu(name), year, where) for name, (year, where) in catalogue.items()]
    if as_json:
        listed = [
            {
                "name": cpu.name,
                "arch": cpu.arch,
                "year": year,
                "features": sorted(cpu.features),
                "missing": sorted(cpu.missing),
            }
            for cpu, year, _ in rows
        ]
        click.echo(json.dumps(listed))
        return 0
    for cpu, year, where in rows:
        features = " ".join(name for name in _TELLING if name in cpu.features) or "the baseline"
        click.echo(f"{cpu.name:15}{year}  {where:36}{features}{'  (unavailable)' if cpu.missing else ''}")
    click.echo('\nSwitch x86 features with "Haswell,-avx2". --json has every feature.')
    return 0
