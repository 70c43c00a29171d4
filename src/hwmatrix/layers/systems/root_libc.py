"""Finds out from the files of a root which C library its programs use. Nothing in the root is run."""

import re
from collections.abc import Iterator
from pathlib import Path

from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import ARCHES
from hwmatrix.layers.libc import Libc
from hwmatrix.layers.root_paths import inside

_GLIBC_VERSION = re.compile(rb"release version (2\.\d+)")
_MUSL_VERSION = re.compile(rb"\0(1\.\d\.\d+)(?:[-_][\w.-]+)?\0")
_HEADER_BYTES = 4096


def find_libc(root: Path, arch: Arch) -> Libc:
    """Return the root's C library. If it has both glibc and musl, that of its shell counts."""
    found = {libc.family: libc for libc in _libraries(root, arch)}
    if "musl" in found and ("glibc" not in found or _asks_for_musl(inside(root, "/bin/sh"))):
        return found["musl"]
    if "glibc" in found:
        return found["glibc"]
    for other in ARCHES.values():
        if any(_libraries(root, other)):
            raise NotPublishedError(f"it is a system for {other}, not for {arch}")
    names = sorted(path.name for path in root.iterdir())
    if len(names) == 1:
        raise CellError(f"its top holds only {names[0]!a}, and not a system's folders such as etc and usr")
    raise CellError(f"it has no C library for {arch}, neither glibc nor musl, and every cell needs one")


def _libraries(root: Path, arch: Arch) -> Iterator[Libc]:
    folders = (f"lib/{arch}-linux-gnu", "lib64", "lib")
    for path in (f"{top}/{folder}/libc.so.6" for folder in folders for top in ("", "/usr")):
        if version := _version_in(inside(root, path), arch, _GLIBC_VERSION):
            yield Libc("glibc", version)
            break
    if version := _version_in(inside(root, f"/lib/ld-musl-{arch}.so.1"), arch, _MUSL_VERSION):
        yield Libc("musl", version)


def _version_in(library: Path, arch: Arch, pattern: re.Pattern[bytes]) -> str | None:
    from hwmatrix.binaries import elf  # Its library is slow to import.

    if not library.is_file():
        return None
    with library.open("rb") as stream:
        try:
            if elf.Elf(stream).arch != arch.name:
                return None
        except elf.DAMAGE as error:
            raise CellError(f"its {library.name} is damaged: {error}") from None
    found = pattern.search(library.read_bytes())
    return found[1].decode() if found else None


def _asks_for_musl(program: Path) -> bool:
    if not program.is_file():
        return False
    with program.open("rb") as stream:
        return b"/ld-musl-" in stream.read(_HEADER_BYTES)
