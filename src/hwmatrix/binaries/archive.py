"""Walks a wheel or a jar, and the jars inside it, within fixed limits."""

import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import IO

from hwmatrix.binaries import class_file
from hwmatrix.errors import InputError

MAX_UNPACKED = 4 << 30
MAX_RATIO, _RATIO_FROM = 200, 256 << 20
MAX_MEMBERS = 200_000
MAX_NESTING = 3

ZIP_MAGIC = b"PK"
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError, ValueError)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(f"{name} is cut off or damaged ({error}); download or build it again") from None


@dataclass(frozen=True)
class Member:
    path: str
    """Its path in the archive. `!/` separates the path of a nested archive from the path inside it."""
    head: bytes
    """Its first bytes."""
    _archive: zipfile.ZipFile
    _entry: zipfile.ZipInfo

    @property
    def class_version(self) -> int | None:
        """The version of a class file. It is None for other files, and for those that older JVMs skip."""
        if not (self.path.endswith(".class") and self.head.startswith(class_file.MAGIC)):
            return None
        optional = "META-INF/versions/" in self.path or self.path.endswith("module-info.class")
        return None if optional else int.from_bytes(self.head[6:8])

    def unpacked(self) -> AbstractContextManager[IO[bytes]]:
        return unpacked(self._archive, self._entry.filename)


@contextmanager
def unpacked(archive: zipfile.ZipFile, name: str) -> Iterator[IO[bytes]]:
    """Unpack a member into a temporary file, where seeking is cheap."""
    with tempfile.TemporaryFile() as copy:
        with _reading(name), archive.open(name) as stream:
            shutil.copyfileobj(stream, copy, 1 << 20)
        copy.seek(0)
        yield copy


def members(stream: IO[bytes], name: str) -> Iterator[Member]:
    """Yield the files in an archive and its nested ones. Each can be unpacked until the next is yielded."""
    return _Walk(name, stream.seek(0, 2)).members(stream, "", 1)


class _Walk:
    def __init__(self, name: str, size: int) -> None:
        self._name = name
        self._limit = min(MAX_UNPACKED, max(_RATIO_FROM, MAX_RATIO * size))
        self._unpacked = self._members = 0

    def members(self, stream: IO[bytes], prefix: str, depth: int) -> Iterator[Member]:
        if depth > MAX_NESTING:
            raise InputError(f"{self._name} nests archives past the limit of {MAX_NESTING} levels")
        with _reading(prefix.removesuffix("!/") or self._name):
            archive = zipfile.ZipFile(stream)
        self._count(archive.infolist())
        for entry in archive.infolist():
            with _reading(self._name), archive.open(entry) as content:
                member = Member(prefix + entry.filename, content.read(8), archive, entry)
            if member.head.startswith(ZIP_MAGIC) and member.path.endswith((".jar", ".war", ".whl")):
                with member.unpacked() as nested:
                    yield from self.members(nested, f"{member.path}!/", depth + 1)
            else:
                yield member

    def _count(self, entries: list[zipfile.ZipInfo]) -> None:
        """Enforce the limits on the sizes that the archive declares. zipfile never reads beyond those."""
        self._unpacked += sum(entry.file_size for entry in entries)
        self._members += len(entries)
        if self._members > MAX_MEMBERS:
            raise InputError(f"{self._name} holds more than the limit of {MAX_MEMBERS:,} files")
        if self._unpacked > self._limit:
            raise InputError(
                f"{self._name} unpacks to {self._unpacked >> 20:,} MiB, past the limit of"
                f" {MAX_UNPACKED >> 30} GiB or {MAX_RATIO} times its own size; scan its libraries one by one"
            )
