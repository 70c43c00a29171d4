"""The recipe keys that have native libraries unpacked from a framework's jars when its layer is built.

An emulated JVM takes seconds to unpack them itself. A scenario can tell the difference, so the recipe
has to ask for this.
"""

import calendar
import os
import struct
import zipfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar

from hwmatrix.base.document import OneOrMany
from hwmatrix.base.files import files_under
from hwmatrix.binaries.archive import own_members
from hwmatrix.errors import CellError, InputError
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.source import PathPattern, Request, Source, Target

LIBRARY_PATH = "library-path"
"""The folder of the framework's layer that holds the matches of `library_path`, for the loader to find."""
JAVACPP_CACHE = "javacpp-cache"
"""A folder of the framework's layer, laid out like ~/.javacpp/cache."""

_SMALLEST_WORTH_UNPACKING = 4 << 20
_EXTENDED_TIMESTAMP = 0x5455


class UnpackedLibraries(Source, frozen=True):
    selects_runtime: ClassVar[bool] = False

    library_path: OneOrMany[PathPattern] = []
    javacpp_cache: bool = False

    def request(self, layers: LayerStore, target: Target) -> Request:
        return Request(self._unpack, local=[self.javacpp_cache, self.library_path])

    def _unpack(self, build: Build) -> None:
        jars = sorted(build.files.glob("*/*.jar"))
        try:
            for jar in jars if self.javacpp_cache else ():
                _unpack_for_javacpp(build, jar)
            if self.library_path:
                _unpack_matching(build, jars, self.library_path)
        except InputError as error:
            raise CellError(f"one of its jars is damaged: {error}") from None


def _unpack_matching(build: Build, jars: Sequence[Path], patterns: Sequence[str]) -> None:
    sources: dict[str, str] = {}
    unmatched = set(patterns)
    (build.files / LIBRARY_PATH).mkdir()
    for jar in jars:
        for member in own_members(jar):
            if matching := {pattern for pattern in patterns if fnmatchcase(member.path, pattern)}:
                unmatched -= matching
                name, source = Path(member.path).name, f"{member.path} in {jar.name}"
                if sources.setdefault(name, source) != source:
                    raise CellError(
                        f"`library_path` matches two files of one name: {sources[name]}, {source}"
                    )
                member.copy_to(build.files / LIBRARY_PATH / name)
    if unmatched:
        raise CellError(f"no file in its jars matches '{min(unmatched)}' of `library_path`")
    build.manifest.library_path.append(f"{paths.FRAMEWORK}/{LIBRARY_PATH}")


def _unpack_for_javacpp(build: Build, jar: Path) -> None:
    """Unpack a jar's large libraries. JavaCPP accepts a cached file that has the entry's size and time."""
    for member in own_members(jar):
        path = Path(member.path)
        is_library = ".so" in path.suffixes and path.parent.name.startswith("linux-")
        stays_inside = not path.is_absolute() and ".." not in path.parts
        if is_library and stays_inside and member.entry.file_size > _SMALLEST_WORTH_UNPACKING:
            copy = build.files / JAVACPP_CACHE / jar.name / path
            copy.parent.mkdir(parents=True, exist_ok=True)
            member.copy_to(copy)
            os.utime(copy, (_time_in_java(member.entry),) * 2)


def javacpp_files(framework: Layer) -> dict[str, Path]:
    """Return the unpacked libraries, keyed by the path below the home folder where JavaCPP looks.

    They are mounted one by one, since JavaCPP writes links and locks beside them.
    """
    unpacked = framework.files / JAVACPP_CACHE
    return {f".javacpp/cache/{library.relative_to(unpacked)}": library for library in files_under(unpacked)}


def _time_in_java(entry: zipfile.ZipInfo) -> int:
    """Return what ZipEntry.getTime would in a cell, whose time zone is UTC."""
    extra = entry.extra
    while len(extra) >= 4:
        tag, size = struct.unpack_from("<HH", extra)
        if tag == _EXTENDED_TIMESTAMP and size >= 5 and extra[4] & 1:
            return int(struct.unpack_from("<i", extra, 5)[0])
        extra = extra[4 + size :]
    return calendar.timegm(entry.date_time)
