"""Turns a requirements file into packages that `check` can try."""

import shlex
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hwmatrix.errors import InputError
from hwmatrix.runtimes.package import NamedPackage, PackageSupport, Platform
from hwmatrix.runtimes.python.requirement_files import Listed, Reader
from hwmatrix.runtimes.python.wheel_metadata import marker_holds


def whole_list(support: PackageSupport, path: Path) -> NamedPackage:
    """Return the package that stands for a whole file. Its version makes each run ask the index anew."""
    listed, file = _read(path), path.absolute()
    if listed.projects:
        raise InputError(f"{path} lists a source folder; build its wheel, and list that instead")
    if not listed.requirements and not listed.wheels:
        raise InputError(f"{path} lists no package")
    return NamedPackage(support, path.stem, "pip", f"-r {shlex.quote(str(file))}", "latest", list_file=file)


def members_of(listing: NamedPackage, platform: Platform) -> list[tuple[NamedPackage, bool]]:
    """List the packages that a file names, each with whether its marker holds on the platform."""
    assert listing.list_file
    listed = _read(listing.list_file)
    members = [
        (canonicalize_name(requirement.name), str(requirement), marker_holds(requirement, "", platform))
        for requirement in map(Requirement, listed.requirements)
    ]
    members += [
        (canonicalize_name(Path(entry).name.partition("-")[0]), entry, True) for entry in listed.wheels
    ]
    return [(replace(listing, name=name, entry=entry), holds) for name, entry, holds in members]


def _read(path: Path) -> Listed:
    reader = Reader(Path.cwd())
    try:
        reader.read("--requirement", str(path))
    except ValueError as error:
        raise InputError(str(error)) from None
    return reader.listed
