"""Finds the files of an installed wheel that may hold native code, and names them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import Distribution
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from hwmatrix.layers.store import Layer
from hwmatrix.runtimes.python.environment import installed_wheels

if TYPE_CHECKING:
    from hwmatrix.binaries.inventory import NativeFile


def short_path(path_in_layer: str) -> str:
    """Write a path as the wheel does, without the folder that it was installed into."""
    return re.sub(r"^lib/python[^/]*/site-packages/", "", path_in_layer)


def native_files(layer: Layer, names: Iterable[str]) -> Iterator["NativeFile"]:
    """Yield the ELF files of some wheels, or else those of the nearest dependencies that have some."""
    from hwmatrix.binaries.inventory import native_file  # Its ELF reader is slow to import.

    wheels = dict(installed_wheels(layer))
    owners, seen, has_found = set(names), set[str](), False
    while not has_found and (owners := (owners & wheels.keys()) - seen):
        for file in sorted({Path(os.path.normpath(file)) for owner in owners for file in wheels[owner]}):
            if file.suffix not in (".py", ".pyc") and file.is_relative_to(layer.files) and file.is_file():
                for found in native_file(file, short_path(file.relative_to(layer.files).as_posix())):
                    has_found = True
                    yield found
        seen |= owners
        owners = {needed for owner in owners for needed in _dependencies(wheels, owner)}


def _dependencies(wheels: Mapping[str, list[Path]], name: str) -> Iterator[str]:
    """Yield the names that a wheel requires, other than for an extra."""
    for file in wheels[name]:
        if file.match("site-packages/*.dist-info/METADATA"):
            for line in Distribution.at(file.parent).requires or ():
                if (found := re.match(r"[\w.-]+", line)) and "extra" not in line.partition(";")[2]:
                    yield canonicalize_name(found[0])
