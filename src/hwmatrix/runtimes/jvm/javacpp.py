"""`javacpp_cache: true`: JavaCPP's large libraries, unpacked once and natively instead of in each cell."""

import calendar
import os
import shutil
import struct
import zipfile
from pathlib import Path

from hwmatrix.base.files import files_under
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer

FOLDER = "javacpp-cache"
"""A folder of the framework's layer, laid out like ~/.javacpp/cache."""

_SMALLEST_WORTH_UNPACKING = 4 << 20
_EXTENDED_TIMESTAMP = 0x5455


def unpack_libraries(build: Build, jar: Path) -> None:
    """Unpack a jar's large libraries. JavaCPP accepts a cached file that has the entry's size and time."""
    with zipfile.ZipFile(jar) as archive:
        for entry in archive.infolist():
            path = Path(entry.filename)
            is_library = ".so" in path.suffixes and path.parent.name.startswith("linux-")
            if (
                is_library
                and entry.file_size > _SMALLEST_WORTH_UNPACKING
                and not path.is_absolute()
                and ".." not in path.parts
            ):
                copy = build.files / FOLDER / jar.name / path
                copy.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(entry) as packed, copy.open("wb") as stream:
                    shutil.copyfileobj(packed, stream, 1 << 20)
                os.utime(copy, (_time_in_java(entry),) * 2)


def cached_files(framework: Layer) -> dict[str, Path]:
    """Return the unpacked libraries, keyed by the path below the home folder where JavaCPP looks.

    They are mounted one by one, since JavaCPP writes links and locks beside them.
    """
    unpacked = framework.files / FOLDER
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
