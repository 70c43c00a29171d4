"""Makes Maven fetch again what came from a staging repository.

Maven never asks twice for a release that its local repository has, but a candidate can be staged again under
the same version. So Maven is shown a view of that repository which lacks such versions.
"""

import os
import re
import tempfile
from collections.abc import Collection
from pathlib import Path

_SOURCES_FILE = "_remote.repositories"


def is_staged(version_folder: Path, staging_ids: Collection[str]) -> bool:
    """Say whether Maven fetched a file in this folder of its local repository from a staging repository."""
    try:
        sources = (version_folder / _SOURCES_FILE).read_text(encoding="latin-1")
    except OSError:
        return False
    found: list[tuple[str, str]] = re.findall(r"(?m)^([^#>\n]+)>(.*)=$", sources)
    installed = {file for file, source in found if not source}
    return any(source in staging_ids and file not in installed for file, source in found)


def without_staged_versions(repository: Path, staging_ids: Collection[str], scratch: Path) -> Path:
    """Return the local repository, or a view of it that is made of links and lacks the staged versions."""
    folders = os.walk(repository) if staging_ids else ()
    staged = {
        Path(f) for f, _, names in folders if _SOURCES_FILE in names and is_staged(Path(f), staging_ids)
    }
    if not staged:
        return repository
    view = Path(tempfile.mkdtemp(dir=scratch))
    parents = {parent for folder in staged for parent in folder.parents if parent.is_relative_to(repository)}
    for parent in sorted(parents):
        copy = view / parent.relative_to(repository)
        copy.mkdir(exist_ok=True)
        for child in set(parent.iterdir()) - staged - parents:
            (copy / child.name).symlink_to(child)
    return view
