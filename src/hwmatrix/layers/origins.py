"""Where a layer's packages came from, so that one that is published again under its version is noticed.

Origins name paths of this host. They are therefore kept beside the manifest, and are no part of a digest.
"""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from hwmatrix.base.files import file_hash, write_atomically

_FILE_NAME = "origins.json"


def file_stamp(path: Path) -> list[int]:
    """Return numbers that change whenever a file is written, even if its time is set back afterwards."""
    status = path.stat()
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class WatchedFile(BaseModel):
    sha256: str
    stamp: list[int]
    """While the file has this stamp, it need not be hashed again."""


class Origins(BaseModel):
    files: dict[str, WatchedFile] = {}
    """The files on this host that a package manager chose, by path."""
    registries: dict[str, str] = {}
    """For each package manager, a digest of where it was set to look."""
    direct_urls: dict[str, str] = {}
    """The URL of each package that was named by one."""
    is_staged: bool = False
    """Whether a package came from a repository in which a version can be replaced."""

    def changed_file(self) -> str | None:
        """Return a watched file whose content has changed. One that is gone contradicts nothing."""
        for name, watched in self.files.items():
            with suppress(OSError):
                if (stamp := file_stamp(Path(name))) != watched.stamp:
                    if file_hash(Path(name)) != watched.sha256:
                        return name
                    watched.stamp = stamp
        return None


def read_origins(layer_folder: Path) -> Origins:
    return Origins.model_validate_json((layer_folder / _FILE_NAME).read_bytes())


def write_origins(layer_folder: Path, origins: Origins) -> None:
    write_atomically(layer_folder / _FILE_NAME, origins.model_dump_json(indent=1).encode())
