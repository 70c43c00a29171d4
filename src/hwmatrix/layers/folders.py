"""The folders in the cache that hold the builds of one layer."""

import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hwmatrix.base.workspace import Workspace
from hwmatrix.layers.build import Manifest
from hwmatrix.layers.inventory import find_damage, write_inventory
from hwmatrix.layers.origins import Origins, read_origins, write_origins

_logger = logging.getLogger(__name__)


@dataclass
class StoredLayer:
    folder: Path
    manifest: Manifest
    origins: Origins

    def update_origins(self, origins: Origins) -> None:
        """Store what a check has learnt. If that fails, the next run only has to check again."""
        if origins != self.origins:
            self.origins = origins
            with suppress(OSError):
                write_origins(self.folder, origins)


class LayerFolders:
    def __init__(self, workspace: Workspace, prefix: str) -> None:
        self.prefix = prefix
        self._workspace = workspace
        self._parent = workspace.cache / "layers"

    def newest(self, is_allowed: Callable[[Manifest], bool]) -> StoredLayer | None:
        """Return the newest allowed build. If it is damaged, an older one does not stand in for it."""
        for folder in self._newest_first():
            stored = _load(folder)
            if stored and not is_allowed(stored.manifest):
                continue
            if damage := find_damage(folder) if stored else "its manifest is unreadable":
                _logger.debug("Not reusing %s: %s", folder, damage)
                return None
            return stored
        return None

    def has_damage(self) -> bool:
        return any(not _load(folder) or find_damage(folder) for folder in self._newest_first()[:1])

    def publish(self, staged: Path, manifest: Manifest, origins: Origins) -> StoredLayer:
        """Move a build into the cache, unless the same is there. The caller holds the lock of the layer."""
        builds = {folder: _load(folder) for folder in self._newest_first()}
        damaged = [folder for folder, stored in builds.items() if not stored or find_damage(folder)]
        same = (
            f for f, stored in builds.items() if f not in damaged and stored and stored.manifest == manifest
        )
        folder = next(same, None)
        if folder:
            write_origins(folder, origins)
        else:
            folder = self._parent / f"{self.prefix}-{_folder_suffix(manifest, is_repair=bool(damaged))}"
            (staged / "manifest.json").write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
            write_origins(staged, origins)
            write_inventory(staged)
            self._parent.mkdir(exist_ok=True)
            staged.rename(folder)
        folder.touch()
        self._discard(damaged)
        return StoredLayer(folder, manifest, origins)

    def _newest_first(self) -> list[Path]:
        times = {}
        for folder in self._parent.glob(f"{self.prefix}-*"):
            with suppress(FileNotFoundError):  # Another run has just discarded it.
                times[folder] = folder.stat().st_mtime_ns
        return sorted(times, key=times.__getitem__, reverse=True)

    def _discard(self, damaged: list[Path]) -> None:
        """Move damaged builds into the run's own folder, unless another run may have them mounted."""
        if damaged:
            with self._workspace.claims_of_others() as claims:
                for folder in () if self.prefix in (claims or ()) else damaged:
                    folder.rename(Path(tempfile.mkdtemp(dir=self._workspace.folder), folder.name))


def _folder_suffix(manifest: Manifest, is_repair: bool) -> str:
    """Give a repair a new name, so that no image, layer or result made from the damaged one is reused."""
    if is_repair:
        return os.urandom(6).hex()
    return hashlib.sha256(json.dumps(manifest.model_dump(), sort_keys=True).encode()).hexdigest()[:12]


def _load(folder: Path) -> StoredLayer | None:
    try:
        manifest = Manifest.model_validate_json((folder / "manifest.json").read_bytes())
        return StoredLayer(folder, manifest, read_origins(folder))
    except (OSError, ValueError):
        return None
