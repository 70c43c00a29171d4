"""Hashes and copies a folder that holds a root file system. No link in it is followed."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from hwmatrix.base.files import file_hash
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch.unpacking import FILLED_BY_THE_KERNEL, plain_mode, require_within_limits
from hwmatrix.layers.origins import file_stamp
from hwmatrix.layers.root_paths import require_shallow

_hashes: dict[tuple[object, ...], str] = {}


def root_hash(source: Path) -> str:
    """Hash a tar file, or the names, links, executable bits and contents in a folder."""
    if not source.is_dir():
        return _remembered_hash(source)
    digest = hashlib.sha256()
    for name, mode in _entries(source):
        if stat.S_ISREG(mode):
            content = f"{plain_mode(mode):o} {_remembered_hash(source / name)}"
        else:
            content = "folder" if stat.S_ISDIR(mode) else f"link {_link_target(source / name)!a}"
        digest.update(f"{name!a} {content}\n".encode())
    return digest.hexdigest()


def copy_root(build: Build, source: Path, root: Path) -> None:
    for name, mode in _entries(source):
        build.workspace.check()
        if stat.S_ISDIR(mode):
            (root / name).mkdir()
        elif stat.S_ISLNK(mode):
            (root / name).symlink_to(_link_target(source / name))
        else:
            shutil.copy2(source / name, root / name)
            (root / name).chmod(plain_mode(mode))


def _link_target(link: Path) -> str:
    return os.readlink(link)  # noqa: PTH115 - a Path would tidy the text


def _remembered_hash(file: Path) -> str:
    """Read a file once in a run, unless it is written meanwhile."""
    key = (str(file), *file_stamp(file))
    if key not in _hashes:
        _hashes[key] = file_hash(file)
    return _hashes[key]


def _entries(source: Path) -> Iterator[tuple[str, int]]:
    """Yield the name and mode of each file, link and folder, in a fixed order with folders first."""
    waiting = sorted({path.name for path in source.iterdir()} - {*FILLED_BY_THE_KERNEL}, reverse=True)
    count = size = 0
    while waiting:
        name = waiting.pop()
        status = (source / name).lstat()
        count, size = count + 1, size + status.st_size
        require_within_limits(count, size)
        require_shallow(name.count("/"))
        if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            yield name, status.st_mode
        if stat.S_ISDIR(status.st_mode):
            waiting += sorted((f"{name}/{path.name}" for path in (source / name).iterdir()), reverse=True)
