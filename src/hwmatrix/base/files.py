"""Hashing, writing and removing files."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

IGNORED_NAMES = ("__pycache__", ".pytest_cache", ".DS_Store", ".git")
"""Tools leave these in a scenario's folder. They are neither hashed nor copied."""


def file_hash(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def files_under(folder: Path) -> Iterator[Path]:
    """Yield the files below a folder in a fixed order. Links are followed, as when a scenario is copied."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if name not in IGNORED_NAMES)
        paths = (Path(parent, name) for name in sorted(names) if name not in IGNORED_NAMES)
        yield from filter(Path.is_file, paths)


def tree_hash(top: Path) -> str:
    """Hash the names, executable bits and contents of the files in a folder, or those of one file."""
    digest = hashlib.sha256()
    for path in [top] if top.is_file() else files_under(top):
        runnable = bool(path.stat().st_mode & stat.S_IXUSR)
        digest.update(f"{path.relative_to(top).as_posix()!a} {runnable} {file_hash(path)}\n".encode())
    return digest.hexdigest()


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that a reader finds either the old one or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_tree(folder: Path) -> None:
    """Delete a folder, even if a cell took the permissions off the folders in it."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        folder.chmod(0o700)
        for parent, folders, _ in os.walk(folder):
            for child in (Path(parent, name) for name in folders):
                if not child.is_symlink():
                    child.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
