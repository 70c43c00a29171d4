"""Walks a package made of tar files: npm's .tgz, conda's .conda, which is a zip of two, or its .tar.bz2."""

import gzip
import json
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from hwmatrix.base.compression import zstd
from hwmatrix.binaries.archive import MAX_MEMBERS, MAX_UNPACKED, NPM_SUFFIX, reading
from hwmatrix.binaries.native_kinds import HEAD_BYTES, is_elf_for_a_cpu
from hwmatrix.errors import InputError

_DAMAGE = (tarfile.TarError, zstd.ZstdError)
_MAX_INDEX_BYTES = 1 << 20


def elf_members(file: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the path and a temporary copy of each program and library. Nothing else is written to disk."""
    return ((name, copy) for name, _, copy in members(file) if copy)


def members(file: Path) -> Iterator[tuple[str, bytes, IO[bytes] | None]]:
    """Yield each file's path and first bytes, and a temporary copy if it is an ELF program or library."""
    for name, stream in _members(file, "pkg"):
        with reading(file.name, *_DAMAGE):
            head = stream.read(HEAD_BYTES)
        if not is_elf_for_a_cpu(head):
            yield name, head, None
            continue
        with tempfile.TemporaryFile() as copy:
            with reading(file.name, *_DAMAGE):
                copy.write(head)
                shutil.copyfileobj(stream, copy, 1 << 20)
            copy.seek(0)
            yield name, head, copy


def read_index(file: Path) -> dict[str, Any]:
    """Return what a package says of itself, such as its `name`, `version`, `subdir` and `depends`."""
    for name, stream in _members(file, "info"):
        if name == "info/index.json":
            with reading(file.name, *_DAMAGE):
                index = json.loads(stream.read(_MAX_INDEX_BYTES))
            if isinstance(index, dict):
                return index
    raise InputError(f"{file.name} is not a conda package: it has no info/index.json")


def _members(file: Path, part: str) -> Iterator[tuple[str, IO[bytes]]]:
    is_npms = file.name.endswith(NPM_SUFFIX)
    with reading(file.name, *_DAMAGE), ExitStack() as stack:
        if file.name.endswith(".conda"):
            outer = stack.enter_context(zipfile.ZipFile(file))
            names = [name for name in outer.namelist() if name.startswith(f"{part}-")]
            if not names:
                raise InputError(f"{file.name} is not a conda package: it has no {part}-….tar.zst")
            unpacked = stack.enter_context(zstd.ZstdFile(outer.open(names[0])))
            tar = stack.enter_context(tarfile.open(fileobj=unpacked, mode="r|"))
        elif is_npms:  # Unlike tarfile's own reader, gzip's notices a file that is cut off.
            tar = stack.enter_context(tarfile.open(fileobj=stack.enter_context(gzip.open(file)), mode="r|"))
        else:
            tar = stack.enter_context(tarfile.open(file, "r|bz2"))
        for number, member in enumerate(tar, 1):
            if number > MAX_MEMBERS or member.offset_data + member.size > MAX_UNPACKED:
                raise InputError(
                    f"{file.name} is past the limit of {MAX_MEMBERS:,} files or {MAX_UNPACKED >> 30} GiB"
                )
            if member.isfile() and (stream := tar.extractfile(member)):
                yield member.name.removeprefix("package/" * is_npms), stream
