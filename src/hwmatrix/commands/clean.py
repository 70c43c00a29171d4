"""Frees the cache, leaving alone what a run under way has claimed."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from hwmatrix.base.workspace import Workspace

# Only these names are hwmatrix's. HWMATRIX_CACHE may point at a folder that holds other things too.
_OWN = {
    "layers": re.compile(r"([a-z-]+-[0-9a-f]{16})-[0-9a-f]{12}"),
    "results": re.compile(r"[0-9a-f]{64}"),
    "scans": re.compile(r"[0-9a-f]{64}"),
    "downloads": re.compile(r"conda|npm|uv|zig|test-builds"),
}


class Freed(NamedTuple):
    what: str
    items: int
    size: int
    in_use: int


def clean_cache(parts: list[str], dry_run: bool) -> list[Freed]:
    """What goes is first moved into this run's own folder, in one step for each item."""
    with Workspace() as workspace:
        with workspace.claims_of_others() as claims:
            chosen = {part: list(_entries(workspace.cache, part, claims)) for part in parts}
            free = {part: [path for path, used in entries if not used] for part, entries in chosen.items()}
            for part, paths in () if dry_run else free.items():
                paths[:] = [path.rename(workspace.folder / f"{part}-{path.name}") for path in paths]
        seen: set[int] = set()
        return [
            Freed(part, len(paths), sum(_size(path, seen) for path in paths), len(chosen[part]) - len(paths))
            for part, paths in free.items()
        ]


def clean_images(dry_run: bool) -> Freed:
    """Docker refuses to remove an image that a container uses."""
    from docker.errors import APIError

    from hwmatrix.base.docker_client import connect, docker_errors

    with (
        Workspace() as workspace,
        closing(connect()) as client,
        docker_errors(),
        workspace.claims_of_others() as claims,
    ):
        images, freed = client.images.list("hwmatrix/*"), []
        for image in images if claims is None else ():
            with suppress(APIError):
                for tag in () if dry_run else image.tags:
                    client.images.remove(tag)
                freed.append(image.attrs["Size"])
    return Freed("Docker images", len(freed), sum(freed), len(images) - len(freed))


def _entries(cache: Path, part: str, claims: set[str] | None) -> Iterator[tuple[Path, bool]]:
    """Each with whether it is in use. `claims` is None when no other run is under way."""
    for path in (cache / part).glob("*"):
        if found := _OWN[part].fullmatch(path.name):
            yield path, claims is not None and (part != "layers" or found[1] in claims)


def _size(folder: Path, seen: set[int]) -> int:
    """A file with several hard links counts once."""
    files = (Path(parent, name).lstat() for parent, _, names in os.walk(folder) for name in names)
    sizes = {file.st_ino: file.st_size for file in files if file.st_ino not in seen}
    seen.update(sizes)
    return sum(sizes.values())
