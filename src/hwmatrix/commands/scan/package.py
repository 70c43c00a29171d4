"""Reads what one wheel, jar or library needs in order to load."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal

from pydantic import Field

from hwmatrix.binaries import archive, elf
from hwmatrix.binaries.class_file import release_of_class_version
from hwmatrix.binaries.platforms import platform_of_other
from hwmatrix.commands.scan.library import Library, read_library, version_key
from hwmatrix.commands.scan.needs import CUDA_LIBRARY as CUDA_LIBRARY
from hwmatrix.commands.scan.needs import (
    Needs,
    always_loaded,
    by_platform,
    combined,
    needs_of,
    page_size_names,
)
from hwmatrix.errors import InputError

_LEGACY_TAGS = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}
_LIBSTDCXX_OF_GLIBC = {
    "2.5": "3.4.8",
    "2.12": "3.4.13",
    "2.17": "3.4.19",
    "2.24": "3.4.22",
    "2.27": "3.4.24",
    "2.28": "3.4.24",
    "2.31": "3.4.28",
    "2.34": "3.4.29",
    "2.35": "3.4.30",
    "2.39": "3.4.33",
}
"""The newest GLIBCXX that every distribution of that glibc has."""


class Scan(Needs):
    """The findings for one file, or for several. The inherited keys sum up all of its platforms."""

    version: Literal[1] = 1
    file: str
    tag_glibc: str | None = None
    class_version: int | None = None
    jdk: str | None = None
    problems: list[str] = []
    platforms: dict[str, Needs] = {}
    libraries: list[Library] = []
    files: list["Scan"] = []
    """The findings for each file, if there are several."""
    damaged: list[str] = Field([], exclude=True)
    """The paths of the members that could not be read."""

    @property
    def tags(self) -> str | None:
        """The tags in the name of a wheel, such as `cp312-cp312-manylinux_2_28_x86_64`."""
        return (
            "-".join(self.file.removesuffix(".whl").split("-")[-3:]) if self.file.endswith(".whl") else None
        )


def scan_file(path: Path) -> Scan:
    return summed_up(read_file(path, path.name))


def read_file(path: Path, name: str) -> Scan:
    """Read the libraries and classes of a file, without summing them up."""
    scan = Scan(file=name)
    try:
        with path.open("rb") as stream:
            _read(stream, scan)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    return scan


def _read(stream: IO[bytes], scan: Scan) -> None:
    head = stream.read(4)
    if head == elf.MAGIC:
        try:
            scan.libraries.append(read_library(elf.Elf(stream), scan.file))
        except elf.DAMAGE as error:
            raise InputError(f"{scan.file} is not a whole ELF file: {error}") from None
        return
    if not (head.startswith(archive.ZIP_MAGIC) or scan.file.endswith((".whl", ".jar"))):
        raise InputError(f"{scan.file} is not a wheel, a jar or an ELF library")

    for member in archive.members(stream, scan.file):
        if member.class_version:
            scan.class_version = max(member.class_version, scan.class_version or 0)
        elif member.head.startswith(elf.MAGIC):
            with member.unpacked() as content:
                try:
                    if (binary := elf.Elf(content)).is_loadable:
                        scan.libraries.append(read_library(binary, member.path))
                except elf.DAMAGE as error:
                    scan.problems.append(f"{member.path} is not a whole ELF file: {error}")
                    scan.damaged.append(member.path)
        elif len(member.head) >= 8 and (platform := platform_of_other(member.path, member.head)):
            note = "It was not read: it is not an ELF file."
            scan.libraries.append(Library(path=member.path, arch="unknown", platform=platform, note=note))


def summed_up(read: Scan) -> Scan:
    """Work out the needs and the problems of what was read."""
    groups = by_platform(read.libraries)
    for libraries in groups.values():
        loaded = {library.path for library in always_loaded(libraries)}
        for library in libraries:
            if library.at_load and library.path not in loaded:
                library.note = "It is named for a CPU, so the package is taken to load it only where it fits."
    platforms = {platform: needs_of(libraries, read.libraries) for platform, libraries in groups.items()}
    scan = read.model_copy(update=dict(combined(list(platforms.values()))))
    scan.platforms = platforms
    scan.jdk = str(release_of_class_version(scan.class_version)) if scan.class_version else None
    scan.tag_glibc = _promised_glibc(scan.file)
    scan.problems = [*scan.problems, *_broken_promises(scan), *_loading_problems(scan)]
    return scan


def _loading_problems(scan: Scan) -> Iterator[str]:
    for library in scan.libraries:
        if library.executable_stack and re.match("linux-(?!musl)", library.platform):
            yield (
                f"{library.path} asks for an executable stack, so glibc 2.41 and later refuse to open it;"
                " link it with -Wl,-z,noexecstack."
            )
        if sizes := library.unfit_page_sizes():
            yield (
                f"{library.path} has segments that are not aligned for kernels with {page_size_names(sizes)}"
                f" pages; link it with -Wl,-z,max-page-size={sizes[-1]}."
            )


def _promised_glibc(name: str) -> str | None:
    """Return the oldest glibc that one of a wheel's tags admits."""
    tags = name.removesuffix(".whl").rpartition("-")[2] if name.endswith(".whl") else ""
    promised = [f"{major}.{minor}" for major, minor in re.findall(r"manylinux_(\d+)_(\d+)_", tags)]
    promised += [glibc for tag, glibc in _LEGACY_TAGS.items() if f"{tag}_" in tags]
    return min(promised, key=version_key, default=None)


def _broken_promises(scan: Scan) -> Iterator[str]:
    if scan.libraries and scan.file.endswith("-any.whl"):
        yield "The wheel's tag says that it runs anywhere, but it holds native code."
    if not scan.tag_glibc:
        return
    promised = version_key(scan.tag_glibc)
    if scan.glibc and version_key(scan.glibc) > promised:
        yield f"It needs glibc {scan.glibc}, but the wheel's tag promises {scan.tag_glibc}."
    allowed = next(
        (cxx for glibc, cxx in _LIBSTDCXX_OF_GLIBC.items() if version_key(glibc) >= promised), None
    )
    if scan.glibcxx and allowed and version_key(scan.glibcxx) > version_key(allowed):
        yield f"It needs GLIBCXX_{scan.glibcxx}, but the wheel's tag allows only {allowed}."
