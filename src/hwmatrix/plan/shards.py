"""`--shard I/N`: one part of a plan, the same on every machine."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median_low

from hwmatrix.errors import InputError
from hwmatrix.plan.cell import Cell

MAX_JOBS = 256
"""The most jobs that a GitHub Actions matrix may have."""
_LONGEST_SECONDS = 1e9


def shard_names(cells: int, most_each: int) -> list[str]:
    total = min(MAX_JOBS, -(-cells // most_each))
    return [f"{index}/{total}" for index in range(1, total + 1)]


def expected_milliseconds(cells: Sequence[Cell], seconds_by_id: Mapping[str, float]) -> list[int] | None:
    """Estimate how long each cell takes, or return None if none has a recorded duration.

    A new cell is taken to be like the others of its scenario. Whole numbers add up alike on every machine.
    """
    recorded = {cell.id: _milliseconds(seconds_by_id[cell.id]) for cell in cells if cell.id in seconds_by_id}
    if not recorded:
        return None
    by_scenario: dict[str, list[int]] = defaultdict(list)
    for cell in cells:
        if cell.id in recorded:
            by_scenario[cell.scenario.name].append(recorded[cell.id])
    typical = {name: median_low(durations) for name, durations in by_scenario.items()}
    overall = median_low(recorded.values())
    return [recorded.get(cell.id) or typical.get(cell.scenario.name, overall) for cell in cells]


def _milliseconds(seconds: float) -> int:
    return max(1, round(min(seconds, _LONGEST_SECONDS) * 1000))


def take_shard(cells: Sequence[Cell], shard: str, durations: Sequence[int] | None = None) -> list[Cell]:
    """Return one shard. It has its share of the cells' `durations` or, without them, of their number."""
    index, total = _parse_shard(shard)
    if durations:
        shards = _balance(cells, durations, total)
        return [cell for cell, number in zip(cells, shards, strict=True) if number == index - 1]
    # The cells are cut apart in the order of their layers, so that shards need few of the same ones.
    line = sorted(range(len(cells)), key=lambda position: _layers(cells[position]))
    start, end = (-(-len(line) * cut // total) for cut in (index - 1, index))
    return [cells[position] for position in sorted(line[start:end])]


def _balance(cells: Sequence[Cell], durations: Sequence[int], total: int) -> list[int]:
    """Give each cell the number of a shard, from 0. The longest go first, each to the emptiest shard.

    A cell goes to a shard that already fetches its framework instead, as long as that one keeps to its share.
    """
    loads = [0] * min(total, len(cells))
    share = sum(durations) // len(loads)
    holders: dict[str, set[int]] = defaultdict(set)
    shards = [0] * len(cells)
    for rank, position in enumerate(sorted(range(len(cells)), key=lambda position: -durations[position])):
        duration, holding = durations[position], holders[cells[position].framework]
        with_room = [number for number in sorted(holding) if loads[number] + duration <= share]
        # The longest cells go to a shard each, so that no shard is left empty.
        number = rank if rank < len(loads) else min(with_room or range(len(loads)), key=loads.__getitem__)
        shards[position] = number
        loads[number] += duration
        holding.add(number)
    return shards


def _parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--shard {text}: write it as I/N with I from 1 to N, as in 2/3")
    return int(found[1]), int(found[2])


def _layers(cell: Cell) -> tuple[str, ...]:
    """Return the values that decide a cell's layers, those of the largest layers first."""
    machine = cell.machine
    return (
        cell.framework,
        machine.cpu.arch.name,
        machine.system.name,
        machine.runtime_version,
        machine.cuda.name,
    )
