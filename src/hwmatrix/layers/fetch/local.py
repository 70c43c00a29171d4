"""Wheels and jars that the user built."""

import glob
import os
from pathlib import Path

from hwmatrix.errors import CellError


def find_local(folder: Path, pattern: str) -> list[Path]:
    """The files at a path or glob, which is relative to the folder of the matrix file."""
    expanded = Path(pattern).expanduser()
    matches = glob.glob(str(expanded), root_dir=folder, recursive=True)  # noqa: PTH207 - it may be absolute
    files = sorted(path for match in {str(expanded), *matches} if (path := folder / match).is_file())
    if not files:
        raise CellError(f"no file matches '{pattern}' in {folder}; build it first")
    return files


def relative_path(folder: Path, file: Path) -> str:
    """Return the path of a local file as results record it: relative to the folder of the matrix file."""
    return os.path.relpath(file, folder)
