"""`javacpp_cache: true`: JavaCPP's large libraries, unpacked once and natively instead of in each cell."""

import calendar
import os
import shutil
import struct
import zipfile
from pathlib import Path

from hwmatrix.layers.build import Build

FOLDER = "javacpp-cache"
"""In the framework's layer. Below it, files lie as they do in ~/.javacpp/cache."""

_WORTH_IT = 4 << 20
_EXTENDED_TIMESTAMP = 0x5455


def unpack_libraries(build: Build, jar: Path) -> None:
    """JavaCPP takes a cached file as good if its size and time are those of the jar's entry."""
    with zipfile.ZipFile(jar) as archive:
        for entry in archive.infolist():
            path = Path(entry.filename)
            is_library = ".so" in path.suffixes and path.parent.name.startswith("linux-")
            if (
                is_library
                and entry.file_size > _WORTH_IT
                and not path.is_absolute()
                and ".." not in path.parts
            ):
                copy = build.files / FOLDER / jar.name / path
                copy.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(entry) as packed, copy.open("wb") as stream:
                    shutil.copyfileobj(packed, stream, 1 << 20)
                os.utime(copy, (_time_in_java(entry),) * 2)


def _time_in_java(entry: zipfile.ZipInfo) -> int:
    """ZipEntry.getTime in a cell, whose time zone is UTC."""
    extra = entry.extra
    while len(extra) >= 4:
        tag, size = struct.unpack_from("<HH", extra)
        if tag == _EXTENDED_TIMESTAMP and size >= 5 and extra[4] & 1:
            return int(struct.unpack_from("<i", extra, 5)[0])
        extra = extra[4 + size :]
    return calendar.timegm(entry.date_time)
