"""`--shard I/N`: one part of a plan, the same on every machine."""

import re
from collections.abc import Sequence

from hwmatrix.errors import InputError
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.plan.cell import Cell

MAX_JOBS = 256
"""The most jobs that a GitHub Actions matrix may have."""


def shard_names(cells: int, most_each: int) -> list[str]:
    total = min(MAX_JOBS, -(-cells // most_each))
    return [f"{index}/{total}" for index in range(1, total + 1)]


def take_shard(cells: Sequence[Cell], shard: str) -> list[Cell]:
    """Sort the cells by their layers and cut the list evenly, so that shards need few of the same layers."""
    index, total = _parse_shard(shard)
    line = sorted(range(len(cells)), key=lambda position: _layers(cells[position]))
    start, end = (-(-len(line) * cut // total) for cut in (index - 1, index))
    return [cells[position] for position in sorted(line[start:end])]


def _parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--shard {text}: write it as I/N with I from 1 to N, as in 2/3")
    return int(found[1]), int(found[2])


def _layers(cell: Cell) -> tuple[str, ...]:
    """Return the values that decide a cell's layers, those of the largest layers first."""
    axes = cell.axes
    return (
        axes["framework"],
        parse_cpu(axes["cpu"]).arch.name,
        axes["os"],
        axes[cell.runtime.name],
        axes["cuda"],
    )
