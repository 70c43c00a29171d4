"""Finds the files that the user built."""

import glob
import os
from pathlib import Path

from hwmatrix.errors import CellError


def find_matches(folder: Path, pattern: str) -> list[Path]:
    """List the files and folders at a path or glob, which is relative to the folder of the matrix file."""
    expanded = os.path.expanduser(pattern)  # noqa: PTH111 - this one never raises
    matches = glob.glob(expanded, root_dir=folder, recursive=True)  # noqa: PTH207 - it may be absolute
    return sorted(path for path in {folder / match for match in (expanded, *matches)} if path.exists())


def find_local(folder: Path, pattern: str) -> list[Path]:
    """List the files among a pattern's matches. There must be at least one."""
    files = list(filter(Path.is_file, find_matches(folder, pattern)))
    if not files:
        raise CellError(f"no file matches '{pattern}' in {folder}; build it first")
    return files


def relative_path(folder: Path, file: Path) -> str:
    """Return the path of a local file as results record it: relative to the folder of the matrix file."""
    return os.path.relpath(file, folder)
