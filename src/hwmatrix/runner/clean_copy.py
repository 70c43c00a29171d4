"""Copies a project without what earlier builds left in it, so that a build starts from the sources alone."""

import glob
import os
import shutil
from contextlib import suppress
from pathlib import Path

from hwmatrix.base.git import GIT_ERRORS, git
from hwmatrix.config.project import Project
from hwmatrix.config.project_files import project_files
from hwmatrix.errors import CellError


def source_files(project: Project) -> list[Path]:
    """List the files of the project and, if it is in git, those of the rest of its checkout."""
    folder = project.folder.resolve()
    matrix = folder / project.document.path.name
    files = project_files(folder, matrix, is_limited=False)
    if (top := _checkout_of(folder)) and top != folder:
        around = project_files(top, matrix, [glob.escape(str(folder.relative_to(top)))], is_limited=False)
        return [*files, *around]
    return files


def copy_sources(project: Project, destination: Path) -> Path:
    """Copy the project into an empty folder, and return the copy of the folder that holds the matrix.

    A project in git is copied with its whole checkout and a repository of its own, since builds read
    files above the project and take their version from the tags.
    """
    folder, files = project.folder.resolve(), source_files(project)
    checkout = _checkout_of(folder)
    top = checkout or folder
    if checkout:
        _git(top, "clone", "--quiet", "--shared", "--no-checkout", ".", str(destination))
        _git(destination, "reset", "--quiet")
        tracked = _git(top, "ls-files", "-z", "--recurse-submodules").split("\0")
        files = [*(top / name for name in tracked if name), *files]
    for file in files:
        copy = destination / file.relative_to(top)
        # What lies behind a link that was copied as a link must not be written through it.
        is_behind_link = copy.parent.resolve() != copy.parent
        if (file.is_file() or file.is_symlink()) and not (is_behind_link or os.path.lexists(copy)):
            copy.parent.mkdir(parents=True, exist_ok=True)
            stays_inside = file.is_symlink() and file.resolve().is_relative_to(top)
            if stays_inside or file.is_file():
                shutil.copy2(file, copy, follow_symlinks=not stays_inside)
    (destination / folder.relative_to(top)).mkdir(parents=True, exist_ok=True)
    return destination / folder.relative_to(top)


def _checkout_of(folder: Path) -> Path | None:
    """Return the top of the checkout whose last commit has files in this folder."""
    with suppress(CellError):
        if _git(folder, "ls-tree", "HEAD"):
            return Path(_git(folder, "rev-parse", "--show-toplevel").rstrip("\n"))
    return None


def _git(folder: Path, *arguments: str) -> str:
    try:
        return git(folder, *arguments, timeout=600)
    except GIT_ERRORS as error:
        raise CellError(f"cannot copy the project for its build: {error}") from None
