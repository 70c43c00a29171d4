"""Phrases that every report spells alike."""

import shlex
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from hwmatrix.results import CellResult, Selection

SIMULATED = "CUDA is simulated: stand-in libraries answered, and no GPU took part."
STORED = "This result came from the store."

_FLAGS = {"scenarios": "scenario", "cells": "cell"}


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def join_words(items: Iterable[str], limit: int = 12) -> str:
    """`a, b and c`, each once."""
    unique = list(dict.fromkeys(items))
    if len(unique) > limit:
        unique[limit:] = [f"{len(unique) - limit:,} more"]
    return " and ".join(filter(None, (", ".join(unique[:-1]), *unique[-1:])))


def first_lines(lines: Sequence[str], limit: int) -> list[str]:
    """The first lines, and one that counts the rest."""
    return [*lines[:limit], f"and {len(lines) - limit:,} more"] if len(lines) > limit else list(lines)


def axis_value(axis: str, value: str) -> str:
    return value if axis in ("framework", "cpu", "os") else f"{axis} {value}"


def format_time(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def caveats(cell: CellResult) -> str:
    return " ".join([SIMULATED] * cell.simulated + [STORED] * cell.cached)


def flags(selection: Selection) -> str:
    """The selection as it was typed, without its shard."""
    words = []
    for name, value in selection.model_dump(exclude={"shard"}, exclude_defaults=True).items():
        flag = f"--{_FLAGS.get(name, name)}"
        for each in value if isinstance(value, tuple) else [value]:
            words += [flag] if each is True else [flag, str(each)]
    return clip(shlex.join(words), 300)
