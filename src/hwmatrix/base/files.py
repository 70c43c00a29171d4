"""Hashes, writes, locks and removes files."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

IGNORED_NAMES = ("__pycache__", ".pytest_cache", ".DS_Store", ".git")
"""Tools leave these in a scenario's folder. They are neither hashed nor copied."""


def file_hash(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def upwards(folder: Path, *names: str) -> Iterator[Path]:
    """Find files in a folder and above it, the nearest first. Each folder gives the first name it has."""
    for each in (folder, *folder.parents):
        yield from [each / name for name in names if (each / name).is_file()][:1]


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


@contextmanager
def holding_lock(folder: Path) -> Iterator[None]:
    """Lock a folder. A cell's supervisor ends once its report folder is free, so it dies with the harness."""
    import fcntl  # Commands that run no cell import this module on any system.

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def give_owner_access(folder: Path) -> None:
    """Let the owner read every file in a tree and change every folder, as root always may.

    Red Hat's systems have folders that nobody may write, and files that nobody may read.
    """
    _add_permissions(folder)
    for parent, folders, names in os.walk(folder):
        for name in (*folders, *names):
            _add_permissions(Path(parent, name))


def _add_permissions(path: Path) -> None:
    mode = path.lstat().st_mode
    needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR | stat.S_IWUSR
    if not stat.S_ISLNK(mode) and mode & needed != needed:
        path.chmod(stat.S_IMODE(mode) | needed)


def remove_tree(folder: Path) -> None:
    """Delete a folder, even if it holds folders that their owner may not change."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        give_owner_access(folder)
        shutil.rmtree(folder, ignore_errors=True)
