"""Reads the RECORD in which an installed wheel lists its files, and holds the files against it."""

import base64
import csv
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from hwmatrix.base.files import file_hash


class RecordedFile(NamedTuple):
    path: Path
    digest: str = ""
    """Such as `sha256=…`. This and the size may be empty."""
    size: str = ""


def recorded_files(site: Path) -> Iterator[tuple[str, list[RecordedFile]]]:
    """Yield the name of each wheel in a folder of packages, with the files that it brought."""
    for record in sorted(site.glob("*.dist-info/RECORD")):
        rows = csv.reader(record.read_text(encoding="utf-8", errors="replace").splitlines())
        files = [RecordedFile(Path(os.path.normpath(site / row[0])), *row[1:3]) for row in rows if row]
        yield canonicalize_name(record.parent.stem.rpartition("-")[0]), files


def damaged_wheels(site: Path) -> list[str]:
    """Name the wheels with a file that is not as recorded. A file that several of them list is not judged."""
    wheels = dict(recorded_files(site))
    writers = Counter(path for files in wheels.values() for path in {file.path for file in files})
    return [
        name
        for name, files in wheels.items()
        if not all(writers[file.path] > 1 or _is_as_recorded(file) for file in files)
    ]


def _is_as_recorded(file: RecordedFile) -> bool:
    if file.path.name == "RECORD" or file.path.suffix == ".pyc":  # The installer writes these anew.
        return True
    if not file.path.is_file():
        return file.path.is_dir()
    algorithm, _, digest = file.digest.partition("=")
    if algorithm == "sha256":
        found = base64.urlsafe_b64encode(bytes.fromhex(file_hash(file.path))).decode()
        return found.rstrip("=") == digest.rstrip("=")
    return file.size in ("", str(file.path.stat().st_size))
