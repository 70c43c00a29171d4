"""The CPU models that users meet, and the one among them that would choose a given kernel."""

import tomllib
from functools import cache
from typing import NamedTuple

from hwmatrix.isa.arch import Arch, Cpu


class Listed(NamedTuple):
    cpu: Cpu
    year: int
    where: str
    """Where one meets it."""


class Pitfall(NamedTuple):
    """A CPU that has a headline feature, and lacks one that usually comes with it."""

    cpu: str
    has: frozenset[str]
    lacks: frozenset[str]
    where: str
    is_essential: bool = False
    caveat: str = ""
    """What else fails there, and is not the code's fault."""
    breaks_the_jdk: bool = False


@cache
def pitfalls(arch: Arch) -> list[Pitfall]:
    rows = tomllib.loads(arch.pitfalls.read_text(encoding="utf-8")) if arch.pitfalls else {}
    return [
        Pitfall(cpu, **row | {"has": frozenset(row["has"]), "lacks": frozenset(row["lacks"])})
        for cpu, row in rows.items()
    ]


@cache
def catalogue(arch: Arch) -> list[Listed]:
    rows = tomllib.loads(arch.catalogue.read_text(encoding="utf-8")) if arch.catalogue else {}
    return [Listed(arch.cpu(name, {}), year, where) for name, (year, where) in rows.items()]


@cache
def model_for(arch: Arch, needed: frozenset[str], used: frozenset[str]) -> Listed | None:
    """Find the model on which `needed` is the best there is: it has those, and the fewest others of `used`.

    `used` is all the features that the code has kernels for.
    """
    able = [each for each in catalogue(arch) if needed <= each.cpu.features]
    return min(
        able,
        key=lambda each: (each.cpu.name in arch.last_resorts, len(each.cpu.features & used), each.year),
        default=None,
    )
