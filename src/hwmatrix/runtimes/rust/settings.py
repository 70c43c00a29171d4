"""Reads what Cargo is told: its TOML files, and the options of a command."""

import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from hwmatrix.base.files import upwards
from hwmatrix.errors import CellError

Table = dict[str, Any]


def read_toml(file: Path) -> Table:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CellError(f"cannot read {file}: {error}") from None


def lookup(table: object, *keys: str) -> Any:
    """Return a value in nested tables, or None."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def config_files(folder: Path, env: Mapping[str, str]) -> list[Path]:
    """List the files that configure a Cargo which starts in a folder. The first has the last word."""
    home = Path(env.get("CARGO_HOME") or Path.home() / ".cargo")
    own = [file for file in (home / "config", home / "config.toml") if file.is_file()][:1]
    return list(dict.fromkeys([*upwards(folder, ".cargo/config", ".cargo/config.toml"), *own]))


def configured(folder: Path, env: Mapping[str, str], *keys: str) -> Any:
    """Return one of Cargo's settings, from its variable or else from the files."""
    in_files = (lookup(read_toml(file), *keys) for file in config_files(folder, env))
    return env.get(variable_for(*keys)) or next(filter(None, in_files), None)


def variable_for(*keys: str) -> str:
    return "_".join(["cargo", *keys]).upper().replace("-", "_").replace(".", "_")


def take_options(words: Sequence[str], names: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the values of some options that take one, and the other words. No option follows `--`."""
    values, others, rest = list[str](), list[str](), iter(words)
    for word in rest:
        name, is_joined, value = word.partition("=")
        if name in names:
            values.append(value if is_joined else next(rest, ""))
        else:
            others += [word, *rest] if word == "--" else [word]
    return values, others
