"""Keeps the libraries that conda-forge installs beside a runtime for that runtime alone.

Under its usual name, such a library would be lent to any package that asks for it: the runtime's search path
applies to all that it loads, and a library that is loaded already is never looked for again. So each gets a
name of the same length that no package asks for, in the file system and within the runtime's own files.
"""

import os
import re
import struct
from collections.abc import Collection
from io import BytesIO
from pathlib import Path

from hwmatrix.binaries.native_kinds import HEAD_BYTES, is_native

_PREFIX = "rt-"
_LIBRARY_NAME = re.compile(rb"lib[\w+.-]+?\.so[\w.]*(?=\0)")
_RUNPATH = 29


def private_name(name: str) -> str:
    """Turn libz.so.1 into rt-z.so.1."""
    return _PREFIX + name.removeprefix("lib")


def make_private(runtime: Path, names: Collection[str]) -> None:
    """Rename these files of the runtime's `lib` folder, and every mention of them in its native files."""
    for name in names:
        old, new = runtime / "lib" / name, runtime / "lib" / private_name(name)
        if old.is_symlink() and (target := str(old.readlink())) in names:
            new.symlink_to(private_name(target))
            old.unlink()
        else:
            old.rename(new)
    renames = {os.fsencode(name): os.fsencode(private_name(name)) for name in names}
    for file in runtime.rglob("*"):
        if not file.is_symlink() and file.is_file() and _is_native(file):
            before = file.read_bytes()
            after = _LIBRARY_NAME.sub(lambda found: renames.get(found[0], found[0]), before)
            if after != before:
                file.chmod(file.stat().st_mode | 0o200)
                file.write_bytes(_yielding_to_the_user(after))


def _is_native(file: Path) -> bool:
    with file.open("rb") as stream:
        return is_native("", stream.read(HEAD_BYTES))


def _yielding_to_the_user(content: bytes) -> bytes:
    """Turn a library's RPATH into a RUNPATH, which the loader searches only after LD_LIBRARY_PATH.

    A program keeps its RPATH, through which a JNI library finds the JDK's own.
    """
    from hwmatrix.binaries.elf import Elf  # Its library is slow to import.

    binary, edited = Elf(BytesIO(content)), bytearray(content)
    if not binary.is_program and any(name.startswith(_PREFIX) for name in binary.needed):
        for offset in binary.offsets_of_tag("DT_RPATH"):
            struct.pack_into("<q", edited, offset, _RUNPATH)
    return bytes(edited)
