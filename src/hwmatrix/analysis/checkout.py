"""Asks git which commit a folder is at, and which tracked files differ from that commit."""

import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hwmatrix.base.git import GIT_ERRORS, git
from hwmatrix.errors import InputError

DIRTY_SUFFIX = "-dirty"


@dataclass(frozen=True)
class Checkout:
    commit: str
    changed: list[str]
    """The tracked files that differ from the commit, relative to the top of the repository."""
    time: int = 0
    """When the commit was made, in seconds since the epoch."""

    @property
    def label(self) -> str:
        """The commit as results record it."""
        return self.commit + (DIRTY_SUFFIX if self.changed else "")


def read_checkout(folder: Path, ignoring: Iterable[Path] = ()) -> Checkout | None:
    """Describe the checkout that holds a folder, or return None if git does not know the folder.

    Changes to the files and folders in `ignoring` do not count.
    """
    try:
        top, commit = git(folder, "rev-parse", "--show-toplevel", "HEAD").rstrip("\n").rsplit("\n", 1)
        time = int(git(folder, "log", "-1", "--no-show-signature", "--format=%ct"))
        status = git(folder, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
    except GIT_ERRORS:
        return None
    ignored = [path.resolve() for path in ignoring]
    changed = (entry[len("XY ") :] for entry in status.split("\0") if entry)
    return Checkout(
        commit, [name for name in changed if not any(map(Path(top, name).is_relative_to, ignored))], time
    )


def require_trusted(folder: Path) -> None:
    """Refuse a checkout that git will not read. It would otherwise pass for a folder outside git."""
    try:
        git(folder, "rev-parse", "--git-dir")
    except subprocess.CalledProcessError as error:
        if b"safe.directory" in error.stderr:
            raise InputError(
                f"git refuses to read this checkout:\n{os.fsdecode(error.stderr).strip()}"
            ) from None
    except GIT_ERRORS:
        return
