"""Finds the files of an installed wheel that may hold native code, and names them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import Distribution
from pathlib import Path

from packaging.utils import canonicalize_name

from hwmatrix.layers.store import Layer
from hwmatrix.runtimes.python.environment import installed_wheels


def short_path(path_in_layer: str) -> str:
    """Write a path as the wheel does, without the folder that it was installed into."""
    return re.sub(r"^lib/python[^/]*/site-packages/", "", path_in_layer)


def elf_files(layer: Layer, names: Iterable[str]) -> dict[str, Path]:
    """Map the short path of each ELF file of some wheels to its place.

    Wheels that have none stand for the nearest of their dependencies that have some.
    """
    wheels = dict(installed_wheels(layer))
    owners, seen = set(names), set[str]()
    while owners := (owners & wheels.keys()) - seen:
        files = sorted({Path(os.path.normpath(file)) for owner in owners for file in wheels[owner]})
        if found := [file for file in files if file.is_relative_to(layer.files) and _is_elf(file)]:
            return {short_path(file.relative_to(layer.files).as_posix()): file for file in found}
        seen |= owners
        owners = {needed for owner in owners for needed in _dependencies(wheels, owner)}
    return {}


def _is_elf(file: Path) -> bool:
    from hwmatrix.binaries.elf import MAGIC  # Its library is slow to import.

    if file.suffix in (".py", ".pyc") or not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(len(MAGIC)) == MAGIC


def _dependencies(wheels: Mapping[str, list[Path]], name: str) -> Iterator[str]:
    """Yield the names that a wheel requires, other than for an extra."""
    for file in wheels[name]:
        if file.match("site-packages/*.dist-info/METADATA"):
            for line in Distribution.at(file.parent).requires or ():
                if (found := re.match(r"[\w.-]+", line)) and "extra" not in line.partition(";")[2]:
                    yield canonicalize_name(found[0])
