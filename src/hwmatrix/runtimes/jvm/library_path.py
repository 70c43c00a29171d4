"""`library_path`: libraries that are unpacked from a framework's jars once, for the loader to find."""

import shutil
import zipfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from hwmatrix.errors import CellError
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build

FOLDER = "library-path"
"""The folder of the framework's layer that they are unpacked into."""


def unpack_matching(build: Build, jars: Sequence[Path], patterns: Sequence[str]) -> None:
    sources: dict[str, str] = {}
    unmatched = set(patterns)
    (build.files / FOLDER).mkdir()
    for jar in jars:
        with zipfile.ZipFile(jar) as archive:
            for entry in archive.namelist():
                matching = {pattern for pattern in patterns if fnmatchcase(entry, pattern)}
                if not matching or entry.endswith("/"):
                    continue
                unmatched -= matching
                name, source = Path(entry).name, f"{entry} in {jar.name}"
                if sources.setdefault(name, source) != source:
                    raise CellError(
                        f"`library_path` matches two files of one name: {sources[name]}, {source}"
                    )
                with archive.open(entry) as packed, (build.files / FOLDER / name).open("wb") as stream:
                    shutil.copyfileobj(packed, stream, 1 << 20)
    if unmatched:
        raise CellError(f"no file in its jars matches '{min(unmatched)}' of `library_path`")
    build.manifest.library_path.append(f"{paths.FRAMEWORK}/{FOLDER}")
