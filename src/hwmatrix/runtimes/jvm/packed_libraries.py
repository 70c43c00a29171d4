"""Finds the jar from which a program unpacked a native library."""

import re
import zipfile
from contextlib import suppress
from pathlib import PurePosixPath

from hwmatrix.layers.store import Layer
from hwmatrix.runtimes.jvm.jars import installed_jars
from hwmatrix.runtimes.runtime import PackedLibrary

_RANDOM_PART = re.compile(r"[0-9a-f]{8}")


def find_packed_library(framework: Layer, name: str) -> PackedLibrary | None:
    """Find a library in a framework's jars. A loader may have added a random part to its name."""
    found = []
    for package, jar in installed_jars(framework):
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(jar) as archive:
            for entry in archive.namelist():
                stem, is_library, _ = (base := PurePosixPath(entry).name).partition(".so")
                if is_library and len(stem) > len("lib") and stem.removeprefix("lib") in name:
                    found.append((base == name, len(stem), package, jar, entry))
    if not found:
        return None
    best = is_exact, _, package, jar, entry = max(found)
    if not (is_exact or _RANDOM_PART.search(name)):
        return None
    is_unique = sum(each[:2] == best[:2] for each in found) == 1
    return PackedLibrary(package, jar, entry if is_unique else None)
