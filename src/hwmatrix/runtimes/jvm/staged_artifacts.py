"""Makes Maven fetch again what came from a staging repository, or is damaged.

Maven never asks twice for a release that its local repository has, but a candidate can be staged again under
the same version. So Maven is shown a view of that repository which lacks such versions. The user's
repository itself stays as it is.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Collection
from pathlib import Path

_SOURCES_FILE = "_remote.repositories"


def is_staged(version_folder: Path, staging_ids: Collection[str]) -> bool:
    """Say whether Maven fetched a file in this folder of its local repository from a staging repository."""
    found = _sources(version_folder)
    installed = {file for file, source in found if not source}
    return any(source in staging_ids and file not in installed for file, source in found)


def is_installed(file: Path) -> bool:
    """Say whether `mvn install` put a file into the local repository."""
    return (file.name, "") in _sources(file.parent)


def is_damaged(file: Path) -> bool:
    """Say whether a downloaded file no longer has the checksum that Maven stored beside it."""
    try:
        stated = re.search(r"\b[0-9a-f]{40}\b", Path(f"{file}.sha1").read_text(encoding="latin-1").lower())
        with file.open("rb") as stream:
            found = hashlib.file_digest(stream, "sha1").hexdigest()
    except OSError:
        return False
    return stated is not None and stated[0] != found and not is_installed(file)


def _sources(version_folder: Path) -> list[tuple[str, str]]:
    """List the files of a version, each with the id of a repository that it came from."""
    try:
        sources = (version_folder / _SOURCES_FILE).read_text(encoding="latin-1")
    except OSError:
        return []
    return re.findall(r"(?m)^([^#>\n]+)>(.*)=$", sources)


def staged_versions(repository: Path, staging_ids: Collection[str]) -> set[Path]:
    folders = os.walk(repository) if staging_ids else ()
    return {Path(f) for f, _, names in folders if _SOURCES_FILE in names and is_staged(Path(f), staging_ids)}


def without_versions(repository: Path, hidden: set[Path], scratch: Path) -> Path:
    """Return the local repository, or a view of it that is made of links and lacks the hidden folders."""
    if not hidden:
        return repository
    view = Path(tempfile.mkdtemp(dir=scratch))
    parents = {parent for folder in hidden for parent in folder.parents if parent.is_relative_to(repository)}
    for parent in sorted(parents):
        copy = view / parent.relative_to(repository)
        copy.mkdir(exist_ok=True)
        for child in set(parent.iterdir()) - hidden - parents:
            (copy / child.name).symlink_to(child)
    return view
