"""Walks a wheel or a jar, and the jars inside it, within fixed limits."""

import hashlib
import lzma
import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from io import BufferedIOBase
from pathlib import Path
from typing import IO, cast

from hwmatrix.binaries import class_file
from hwmatrix.binaries.native_kinds import ELF_MAGIC, HEAD_BYTES
from hwmatrix.errors import InputError

MAX_UNPACKED = 4 << 30
MAX_RATIO, _RATIO_FROM = 200, 256 << 20
MAX_MEMBERS = 200_000
MAX_NESTING = 3

ZIP_MAGIC = b"PK"
SUFFIXES = (".jar", ".war", ".whl")
CONDA_SUFFIXES = (".conda", ".tar.bz2")
NPM_SUFFIX = ".tgz"
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError, ValueError)


@contextmanager
def reading(name: str, *other_damage: type[Exception]) -> Iterator[None]:
    """Turn whatever a damaged archive raises into an InputError."""
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *other_damage)
    try:
        yield
    except damage as error:
        raise InputError(f"{name} is cut off or damaged ({error}); download or build it again") from None


@dataclass(frozen=True)
class Member:
    path: str
    """Its path in the archive. `!/` separates the path of a nested archive from the path inside it."""
    entry: zipfile.ZipInfo
    _archive: zipfile.ZipFile
    _archive_name: str

    @cached_property
    def head(self) -> bytes:
        """Its first bytes."""
        with self._opened() as stream:
            return stream.read(HEAD_BYTES)

    @property
    def is_elf(self) -> bool:
        return self.head.startswith(ELF_MAGIC)

    @property
    def class_version(self) -> int | None:
        """The version of a class file. It is None for other files, and for those that older JVMs skip."""
        if not (self.path.endswith(".class") and self.head.startswith(class_file.MAGIC)):
            return None
        optional = "META-INF/versions/" in self.path or self.path.endswith("module-info.class")
        return None if optional else int.from_bytes(self.head[6:8])

    def unpacked(self) -> AbstractContextManager[IO[bytes]]:
        if self.entry.file_size > MAX_UNPACKED:
            raise InputError(
                f"{self.path} in {self._archive_name} is past the limit of {MAX_UNPACKED >> 30} GiB"
            )
        return unpacked(self._archive, self.entry.filename)

    def copy_to(self, place: Path) -> None:
        with place.open("wb") as copy, self._opened() as stream:
            shutil.copyfileobj(stream, copy, 1 << 20)

    def sha256(self) -> str:
        with self._opened() as stream:
            return hashlib.file_digest(cast(BufferedIOBase, stream), "sha256").hexdigest()

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with reading(self._archive_name), self._archive.open(self.entry) as stream:
            yield stream


@contextmanager
def unpacked(archive: zipfile.ZipFile, name: str) -> Iterator[IO[bytes]]:
    """Unpack a member into a temporary file, where seeking is cheap."""
    with tempfile.TemporaryFile() as copy:
        with reading(name), archive.open(name) as stream:
            shutil.copyfileobj(stream, copy, 1 << 20)
        copy.seek(0)
        yield copy


def is_archive(name: str, head: bytes) -> bool:
    return head.startswith(ZIP_MAGIC) and name.endswith(SUFFIXES)


def own_members(file: Path) -> Iterator[Member]:
    """Yield the files in an archive as a class loader sees them, without looking into nested ones."""
    with reading(file.name):
        archive = zipfile.ZipFile(file)
    with archive:
        yield from _files_of(archive, file.name, "")


def members(file: Path, name: str, is_limited: bool = True) -> Iterator[Member]:
    """Yield the files in an archive and its nested ones. Each can be read until the next is yielded."""
    most_bytes = min(MAX_UNPACKED, max(_RATIO_FROM, MAX_RATIO * file.stat().st_size))
    limits = (most_bytes, MAX_MEMBERS) if is_limited else (math.inf, math.inf)
    with file.open("rb") as stream:
        yield from _Walk(name, *limits).members(stream, "", 1)


def _files_of(archive: zipfile.ZipFile, name: str, prefix: str) -> Iterator[Member]:
    files = (entry for entry in archive.infolist() if not entry.filename.endswith("/"))
    return (Member(prefix + entry.filename, entry, archive, name) for entry in files)


class _Walk:
    def __init__(self, name: str, most_bytes: float, most_members: float) -> None:
        self._name = name
        self._most_bytes, self._most_members = most_bytes, most_members
        self._unpacked = self._members = 0

    def members(self, stream: IO[bytes], prefix: str, depth: int) -> Iterator[Member]:
        if depth > MAX_NESTING:
            raise InputError(f"{self._name} nests archives past the limit of {MAX_NESTING} levels")
        with reading(prefix.removesuffix("!/") or self._name):
            archive = zipfile.ZipFile(stream)
        self._count(archive.infolist())
        for member in _files_of(archive, self._name, prefix):
            if member.path.endswith(SUFFIXES) and member.head.startswith(ZIP_MAGIC):
                with member.unpacked() as nested:
                    yield from self.members(nested, f"{member.path}!/", depth + 1)
            else:
                yield member

    def _count(self, entries: list[zipfile.ZipInfo]) -> None:
        """Enforce the limits on the sizes that the archive declares. zipfile never reads beyond those."""
        self._unpacked += sum(entry.file_size for entry in entries)
        self._members += len(entries)
        if self._members > self._most_members:
            raise InputError(f"{self._name} holds more than the limit of {MAX_MEMBERS:,} files")
        if self._unpacked > self._most_bytes:
            raise InputError(
                f"{self._name} unpacks to {self._unpacked >> 20:,} MiB, past the limit of"
                f" {MAX_UNPACKED >> 30} GiB or {MAX_RATIO} times its own size; scan its libraries one by one"
            )
