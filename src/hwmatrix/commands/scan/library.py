"""What one native library needs, and what it only contains."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from pydantic import BaseModel

from hwmatrix.binaries.elf import Elf
from hwmatrix.commands.scan.load_time import follow_initialisers
from hwmatrix.commands.scan.steps import count_features
from hwmatrix.isa.instruction import decode
from hwmatrix.isa.registry import ARCHES


class Use(BaseModel):
    feature: str
    instruction: str
    offset: str
    symbol: str | None


class Library(BaseModel):
    path: str
    arch: str
    soname: str | None = None
    needed: list[str] = []
    versions: dict[str, str] = {}
    """The newest symbol version that it needs of each family, such as GLIBC and GLIBCXX."""
    at_load: list[Use] = []
    maybe_at_load: list[Use] = []
    present: dict[str, int] = {}
    """How many of its instructions need each feature."""
    note: str | None = None


def names_of(library: Library) -> set[str]:
    return {PurePosixPath(library.path).name, library.soname or ""}


def version_key(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def newest_versions(names: Iterable[str]) -> dict[str, str]:
    found = filter(
        None, (re.fullmatch(r"(GLIBC|GLIBCXX|CXXABI|GCC)_(\d+(?:\.\d+)*)", name) for name in names)
    )
    return {each[1]: each[2] for each in sorted(found, key=lambda each: (each[1], version_key(each[2])))}


def read_library(elf: Elf, path: str) -> Library:
    versions = newest_versions(elf.needed_versions())
    library = Library(path=path, arch=elf.arch, soname=elf.soname, needed=elf.needed, versions=versions)
    if not elf.is_supported:
        library.note = f"Its instructions were not read: only {' and '.join(ARCHES)} are."
        return library

    def described(uses: dict[str, int]) -> list[Use]:
        return [
            Use(feature=feature, instruction=instruction.text, offset=hex(at), symbol=elf.nearest_symbol(at))
            for feature, at in sorted(uses.items())
            if (instruction := decode(elf.read(at, 15), elf.arch))
        ]

    library.present = dict(count_features(elf).most_common())
    if library.present:
        load_time = follow_initialisers(elf)
        library.at_load, library.maybe_at_load = described(load_time.always), described(load_time.sometimes)
        if not load_time.complete:
            library.note = "Its load-time code is too long to follow to the end."
    return library
