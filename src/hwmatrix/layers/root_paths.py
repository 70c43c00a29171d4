"""Finds paths in a root file system from outside it.

A link in a root, such as /etc/passwd -> /data/passwd, means a file of that root. The host's kernel would
follow it to a file of the host. So never join a path to a root with `/`: use these functions.
"""

import os
from pathlib import Path

from hwmatrix.base.files import remove_tree
from hwmatrix.errors import CellError

_MAX_LINKS, _MAX_DEPTH = 40, 200


def inside(root: Path, path: str) -> Path:
    """Return where `path` leads for a program whose / is `root`. That is no link, and it may not exist."""
    done: list[str] = []
    waiting, links = path.split("/")[::-1], 0
    while waiting:
        name = waiting.pop()
        if name == "..":
            del done[-1:]
        elif name not in ("", "."):
            try:
                target = os.readlink("/".join([str(root), *done, name]))  # noqa: PTH115 - this is faster
            except OSError:
                done.append(name)
                continue
            if (links := links + 1) > _MAX_LINKS:
                raise CellError(f"its /{path.lstrip('/')} is behind links that form a circle")
            done = [] if target.startswith("/") else done
            waiting += target.split("/")[::-1]
    require_shallow(len(done))
    return root.joinpath(*done)


def require_shallow(depth: int) -> None:
    """Refuse a tree that Python's own functions could neither make nor delete."""
    if depth > _MAX_DEPTH:
        raise CellError(f"it has folders more than {_MAX_DEPTH} deep, which is the limit")


def entry(root: Path, path: str) -> Path:
    """Return where the last name of `path` itself lies. Unlike the folders above it, it may be a link."""
    folder, _, name = path.rstrip("/").rpartition("/")
    return inside(root, path) if name in ("", ".", "..") else inside(root, folder) / name


def vacate(root: Path, path: str) -> Path:
    """Delete whatever is at `path` and make the folders above it. Return where to create the new one."""
    place = entry(root, path)
    if place.is_symlink() or not place.is_dir():
        place.parent.mkdir(parents=True, exist_ok=True)
        place.unlink(missing_ok=True)
    else:
        remove_tree(place)
    return place
