"""The inventory of a package's native files, whether they lie in a folder or inside a wheel or a jar.

A walk yields one `NativeFile` at a time. Nothing of a file is read until it is asked for, so a caller that
wants only the headers never pays for decoding the code.
"""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from io import BufferedIOBase
from pathlib import Path
from string import Template
from typing import IO, cast

from hwmatrix.binaries import archive, tar_archive
from hwmatrix.binaries.elf import DAMAGE, Elf
from hwmatrix.binaries.gpu_code import read_gpu_code
from hwmatrix.binaries.library import Library, platform_of_elf, read_headers, read_library
from hwmatrix.binaries.native_kinds import ELF_MAGIC, HEAD_BYTES, is_elf_for_a_cpu
from hwmatrix.gpus.code import GpuCode


class NativeFile:
    """An ELF file. It can be read until its walk goes on. Reading a damaged one raises `elf.DAMAGE`."""

    def __init__(self, path: str, stream: IO[bytes]) -> None:
        self.path = path
        self._stream = stream

    @cached_property
    def elf(self) -> Elf:
        return Elf(self._stream)

    @property
    def platform(self) -> str:
        return platform_of_elf(self.elf, self.path)

    def headers(self) -> Library:
        """Read what it needs of the system, and its GPU code. This is quick."""
        return read_headers(self.elf, self.path)

    def gpu_code(self) -> GpuCode | None:
        """Read only what it has to do with CUDA. A damaged file may have any code, so it is in trouble."""
        try:
            is_for_linux = (
                self.elf.is_supported and self.elf.is_loadable and self.platform.startswith("linux")
            )
            return read_gpu_code(self.elf, self.path) if is_for_linux else None
        except DAMAGE as error:
            return GpuCode(path=self.path, trouble=f"it is not a whole ELF file ({error})")

    def scan(self) -> Library:
        """Read the headers, and decode the code too. That takes about a second for 3 MiB."""
        return read_library(self.elf, self.path)

    def sha256(self) -> str:
        self._stream.seek(0)
        return hashlib.file_digest(cast(BufferedIOBase, self._stream), "sha256").hexdigest()

    def copy_to(self, place: Path) -> None:
        self._stream.seek(0)
        with place.open("wb") as copy:
            shutil.copyfileobj(self._stream, copy, 1 << 20)


def native_file(file: Path, name: str) -> Iterator[NativeFile]:
    """Yield a file under this name, if it is an ELF file."""
    with file.open("rb") as stream:
        if stream.read(len(ELF_MAGIC)) == ELF_MAGIC:
            yield NativeFile(name, stream)


def native_members(members: Iterable[archive.Member], prefix: str = "") -> Iterator[NativeFile]:
    """Yield the ELF files among the members of an archive, with `prefix` before each path."""
    for member in members:
        if member.is_elf:
            with member.unpacked() as content:
                yield NativeFile(prefix + member.path, content)


def with_linked_libraries(files: Iterable[Path]) -> list[Path]:
    """Add what these link to, directly or not, as far as it lies beside them or on their search paths."""
    found = {file.resolve(): file for file in files}
    waiting = list(found)
    while waiting:
        file = waiting.pop()
        with suppress(*DAMAGE, OSError):  # Whoever reads the file will say so.
            for elf in (each.elf for each in native_file(file, file.name)):
                folders = [Template(each).safe_substitute(ORIGIN=file.parent) for each in elf.search_path]
                for name in elf.needed:
                    places = (Path(folder, name).resolve() for folder in (*folders, str(file.parent)))
                    place = next(filter(Path.is_file, places), None)
                    if place and place not in found:
                        found[place] = place
                        waiting.append(place)
    return list(found.values())


def gpu_code_in(file: Path, name: str, prefix: str = "") -> list[GpuCode]:
    """Read the GPU code of a library, or of those in a wheel, a jar or a conda package.

    Of an archive, only the libraries are unpacked, and one at a time. Their paths start with `prefix`.
    """
    with file.open("rb") as stream:
        head = stream.read(HEAD_BYTES)
    files: Iterable[NativeFile] = ()
    if is_elf_for_a_cpu(head):
        files = native_file(file, name)
    elif name.endswith(archive.CONDA_SUFFIXES):
        files = (NativeFile(prefix + path, content) for path, content in tar_archive.elf_members(file))
    elif archive.is_archive(name, head):
        members = archive.members(file, name, is_limited=False)
        files = native_members((member for member in members if is_elf_for_a_cpu(member.head)), prefix)
    return [code for each in files if (code := each.gpu_code())]
