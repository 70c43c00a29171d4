"""What a whole file needs in order to load."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal

from pydantic import BaseModel

from hwmatrix.binaries import archive, elf
from hwmatrix.binaries.class_file import release_of_class_version
from hwmatrix.binaries.cpu_variants import is_cpu_variant
from hwmatrix.commands.scan.library import (
    Library,
    names_of,
    newest_versions,
    read_library,
    version_key,
)
from hwmatrix.errors import InputError

CUDA_LIBRARY = re.compile(
    r"lib(cuda|cudart|cublas\w*|cudnn\w*|cufft\w*|cufile|curand|cusolver\w*|cusparse\w*|cupti|cutensor|nccl"
    r"|npp\w+|nvrtc|nvJitLink|nvinfer\w*|nvjpeg|nvToolsExt|nvidia-\w+)\b"
)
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


class Scan(BaseModel):
    version: Literal[1] = 1
    file: str
    requires: list[str] = []
    """CPU features that load-time code always uses."""
    needed: list[str] = []
    """Sonames that the file does not bring."""
    cuda: list[str] = []
    glibc: str | None = None
    glibcxx: str | None = None
    tag_glibc: str | None = None
    class_version: int | None = None
    jdk: str | None = None
    problems: list[str] = []
    libraries: list[Library] = []


def scan_file(path: Path) -> Scan:
    scan = Scan(file=path.name)
    try:
        with path.open("rb") as stream:
            _read(stream, scan)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    _sum_up(scan)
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
        elif member.path.endswith((".dll", ".pyd", ".dylib", ".jnilib", ".so")) and len(member.head) == 8:
            note = "It was not read: it is not an ELF file."
            scan.libraries.append(Library(path=member.path, arch="unknown", note=note))


def _sum_up(scan: Scan) -> None:
    paths = [library.path for library in scan.libraries]
    always_loaded = [library for library in scan.libraries if not is_cpu_variant(library.path, paths)]
    for library in scan.libraries:
        if library.at_load and library not in always_loaded:
            library.note = "It is named for a CPU, so the package is taken to load it only where it fits."
    scan.requires = sorted({use.feature for library in always_loaded for use in library.at_load})

    brought = {name for library in scan.libraries for name in names_of(library)}
    scan.needed = sorted({name for library in scan.libraries for name in library.needed} - brought)
    scan.cuda = list(filter(CUDA_LIBRARY.match, scan.needed))
    versions = newest_versions(
        f"{family}_{version}" for library in scan.libraries for family, version in library.versions.items()
    )
    scan.glibc = versions.get("GLIBC")
    scan.glibcxx = versions.get("GLIBCXX") if "libstdc++.so.6" in scan.needed else None
    scan.jdk = str(release_of_class_version(scan.class_version)) if scan.class_version else None
    scan.tag_glibc = _promised_glibc(scan.file)
    scan.problems += _broken_promises(scan)


def _promised_glibc(name: str) -> str | None:
    """The oldest that one of the wheel's tags admits."""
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
