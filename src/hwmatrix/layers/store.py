"""The cache of layers. A layer is built aside and renamed into place, so it is whole or absent.

Its folder is named KIND-ASKED-GOT: a hash of what was asked for, and one of what the registries gave.
"""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from filelock import FileLock

from hwmatrix.base.once import OncePerKey
from hwmatrix.base.progress import Progress
from hwmatrix.base.workspace import Workspace
from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import Build, Manifest
from hwmatrix.layers.lock import Lock, LockedLayer

T = TypeVar("T")

_logger = logging.getLogger(__name__)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def for_arch(name: str, arch: Arch) -> str:
    """Name a layer that is built for one architecture. Lock files hold these names."""
    return name if arch.is_host else f"{name} for {arch}"


@dataclass(frozen=True)
class Layer:
    name: str
    files: Path
    manifest: Manifest
    digest: str
    """Covers what was asked for and what was received."""


@dataclass(frozen=True)
class _Order:
    prefix: str
    name: str
    fill: Callable[[Build], None]
    locked: LockedLayer | None


class LayerStore:
    def __init__(self, workspace: Workspace, progress: Progress) -> None:
        self.workspace = workspace
        self.progress = progress
        self.lock = Lock()
        self.upgrade = False
        """Ask the registries again for every layer that can be locked."""
        self.resolved = Lock()
        """What this run's layers turned out to hold."""
        self._folder = workspace.cache / "layers"
        self._done: OncePerKey[Any] = OncePerKey()

    def layer(
        self,
        kind: str,
        name: str,
        inputs: object,
        fill: Callable[[Build], None],
        local: object = None,
        floating: bool = False,
    ) -> Layer:
        """The layer for these inputs, which `fill` builds if the cache lacks it.

        `local` are inputs that may change under a lock. A `floating` layer that is not locked is
        resolved anew in each run.
        """
        prefix = f"{kind}-{digest([name, inputs, local])[:16]}"

        def obtain() -> Layer:
            request = digest(inputs)
            layer = self._obtain(_Order(prefix, name, fill, self.lock.entry(name, request)), floating)
            if layer.manifest.pins and layer.manifest.packages:
                hashes = layer.manifest.published_hashes
                self.resolved.layers[name] = LockedLayer(
                    request=request, pins=layer.manifest.pins, hashes=hashes
                )
            return layer

        return self.once(prefix, obtain)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Once in this run."""
        return cast(T, self._done.get(key, compute))

    @contextmanager
    def exclusively(self, name: str) -> Iterator[None]:
        """Keeps out other threads, and other runs that share the cache."""
        lock = FileLock(self.workspace.cache / "locks" / name)
        with lock.acquire(cancel_check=self._raise_if_cancelled):
            yield

    def _raise_if_cancelled(self) -> bool:
        self.workspace.check()
        return False

    def _obtain(self, order: _Order, floating: bool) -> Layer:
        self.workspace.claim(order.prefix)
        found = self._find(order)
        if found and (order.locked or not (floating or (self.upgrade and found.manifest.pins))):
            _logger.debug("Reusing %s from %s", order.name, found.files.parent)
            return found
        why = "the registries may have something newer" if found else "the cache has no layer for its inputs"
        _logger.debug("Building %s: %s", order.name, why)
        with self.exclusively(order.prefix):
            if not found and (built_meanwhile := self._find(order)):
                return built_meanwhile
            try:
                return self._build(order)
            except CellError as error:
                if not found or self.upgrade or isinstance(error, NotPublishedError):
                    raise
                self.progress.note(f"No registry answers for {order.name}, so it stays as last resolved")
                return found

    def _find(self, order: _Order) -> Layer | None:
        """The newest one that the lock allows."""
        folders = sorted(self._folder.glob(f"{order.prefix}-*"), key=os.path.getmtime, reverse=True)
        layers = (_load(order.name, folder) for folder in folders)
        return next((layer for layer in layers if not _differences(layer.manifest, order.locked)), None)

    def _build(self, order: _Order) -> Layer:
        with self.progress.building(order.name) as detail, self.workspace.scratch() as scratch:
            staged = scratch / "layer"
            pins = order.locked.pins if order.locked else {}
            build = Build(order.name, staged / "files", scratch, Manifest(), self.workspace, detail, pins)
            try:
                build.files.mkdir(parents=True)
                order.fill(build)
                if changed := _differences(build.manifest, order.locked):
                    raise CellError(
                        f"{', '.join(changed)} is not what the lock file holds;"
                        " `hwmatrix lock --upgrade` accepts the change"
                    )
                return _load(order.name, self._publish(order, build, staged))
            except (CellError, OSError) as error:
                kind = type(error) if isinstance(error, CellError) else CellError
                raise kind(f"cannot build {order.name}: {error}") from None

    def _publish(self, order: _Order, build: Build, staged: Path) -> Path:
        folder = self._folder / f"{order.prefix}-{digest(build.manifest.model_dump())[:12]}"
        if not folder.exists():
            (staged / "manifest.json").write_text(build.manifest.model_dump_json(indent=1), encoding="utf-8")
            self._folder.mkdir(exist_ok=True)
            staged.rename(folder)
        folder.touch()
        return folder


def _load(name: str, folder: Path) -> Layer:
    try:
        manifest = Manifest.model_validate_json((folder / "manifest.json").read_bytes())
    except (OSError, ValueError):
        raise CellError(f"the cached layer {folder} is damaged; run `hwmatrix clean`") from None
    return Layer(name, folder / "files", manifest, digest(folder.name))


def _differences(manifest: Manifest, locked: LockedLayer | None) -> list[str]:
    hashes = locked.hashes if locked else {}
    return [name for name, sha256 in manifest.published_hashes.items() if hashes.get(name, sha256) != sha256]
