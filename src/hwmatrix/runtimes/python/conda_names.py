"""Reads a conda package as the command line names it: a file, or `conda-forge::NAME=VERSION`."""

import re
from pathlib import Path
from typing import Any

from hwmatrix.errors import InputError
from hwmatrix.isa.registry import ARCHES
from hwmatrix.runtimes.package import NamedPackage, PackageSupport

KEY = "conda"
_CHANNEL = "conda-forge::"
_PART_OF_THE_CELL = re.compile(r"__|python(_abi)?( |$)")
"""The dependencies that a cell meets itself: those on the machine, such as `__cuda`, and on Python."""


def parse_conda_name(support: PackageSupport, text: str) -> NamedPackage | None:
    found = re.fullmatch(rf"{_CHANNEL}(\w[\w.-]*)(?:==?([\w.+!]+)(?:=.*)?|[ =<>!~].*)?", text, re.ASCII)
    return NamedPackage(support, found[1].lower(), KEY, text, found[2]) if found else None


def parse_conda_file(support: PackageSupport, path: Path) -> NamedPackage:
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    index, file = _index(path), path.absolute()
    arch = next((arch for arch in ARCHES.values() if arch.conda_platform == index.get("subdir")), None)
    return NamedPackage(
        support, str(index.get("name")), KEY, str(file), str(index.get("version")), file, arch
    )


def conda_requirements(file: Path) -> list[str]:
    return [_CHANNEL + spec for spec in _depends(file) if not _PART_OF_THE_CELL.match(spec)]


def conda_python(file: Path) -> str | None:
    """Return the Python that a package was built for, if it is for one alone."""
    return next(
        (found[1] for spec in _depends(file) if (found := re.match(r"python_abi (3\.\d+)", spec))), None
    )


def _depends(file: Path) -> list[str]:
    listed = _index(file).get("depends")
    return list(map(str, listed)) if isinstance(listed, list) else []


def _index(file: Path) -> dict[str, Any]:
    from hwmatrix.binaries.tar_archive import read_index  # A noxfile's Python has no zstd.

    return read_index(file)
