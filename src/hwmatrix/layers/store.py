"""The cache of layers. A layer is built aside and renamed into place, so it appears whole or not at all.

Its folder is named KIND-ASKED-GOT. ASKED is a hash of the inputs and of the code that builds the layer, and
GOT is a hash of what the registries gave.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from filelock import FileLock

from hwmatrix.base.once import OncePerKey
from hwmatrix.base.progress import Progress
from hwmatrix.base.workspace import Workspace
from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import Build, Manifest, Recheck, ToolError, no_answer
from hwmatrix.layers.builder_code import code_hashes
from hwmatrix.layers.folders import LayerFolders, StoredLayer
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
    """A hash of what was asked for and of what was received."""
    doubts: tuple[str, ...] = ()
    """Why it may be out of date. In this run, no cell that uses it is green."""


@dataclass(frozen=True)
class _Order:
    name: str
    folders: LayerFolders
    fill: Callable[[Build], None]
    locked: LockedLayer | None
    floating: bool
    recheck: Recheck | None

    def layer(self, stored: StoredLayer, doubts: Sequence[str] = ()) -> Layer:
        """Return a stored build as a layer. Files that the lock holds by their hashes are never in doubt."""
        files = stored.folder / "files"
        if self.locked and all(map(self.locked.hashes.get, stored.manifest.published_hashes)):
            doubts = ()
        return Layer(self.name, files, stored.manifest, digest(stored.folder.name), tuple(doubts))


class LongJob(NamedTuple):
    """What a command in a system needs if it builds something: a folder to write to, and time."""

    folder: Path
    timeout: float
    folder_in_cell: str = "/cell/work"
    tools: Mapping[str, Path] = {}
    """Folders that it may read, by their path in the cell."""


class OwnKernels(NamedTuple):
    """What `kernels` in a matrix file names, by kind, and the folder in which its paths start."""

    named: Mapping[Any, Sequence[str]] = {}
    folder: Path = Path()


class LayerStore:
    def __init__(self, workspace: Workspace, progress: Progress) -> None:
        self.workspace = workspace
        self.progress = progress
        self.lock = Lock()
        self.own_kernels = OwnKernels()
        self.upgrade = False
        """Whether to ask the registries again for every layer that can be locked."""
        self.wants_newest = False
        """Whether a stored layer is rebuilt once the registry would give it other dependencies."""
        self.is_only_reading = False
        """Whether frameworks are installed just to read their GPU code. None of their code may then run."""
        self.is_locking = False
        """Whether a lock file will be written from this run."""
        self.unlockable: set[str] = set()
        """The names of lock entries that have turned out to be the user's own builds."""
        self.resolved = Lock()
        """What this run's layers turned out to hold."""
        self.run_in_system: Callable[[Layer, Arch, Sequence[str], LongJob | None], str] | None = None
        """Runs a command in a cell that has only the given system, and returns its output."""
        self._done: OncePerKey[Any] = OncePerKey()

    def layer(
        self,
        kind: str,
        name: str,
        inputs: object,
        fill: Callable[[Build], None],
        local: object = None,
        floating: bool = False,
        recheck: Recheck | None = None,
        builders: Sequence[Callable[..., object]] = (),
    ) -> Layer:
        """Return the layer for these inputs, which `fill` builds if the cache lacks it.

        A lock file holds a hash of `inputs`, and stays valid when the `local` inputs change. A `floating`
        layer that is not locked is resolved anew in each run. `builders` are the functions that `fill`
        calls without its module importing them: their code is part of the key too.
        """
        code = code_hashes([fill, *builders], self.workspace.cache)
        prefix = f"{kind}-{digest([name, inputs, local, code])[:16]}"

        def obtain() -> Layer:
            request = digest(inputs)
            folders = LayerFolders(self.workspace, prefix)
            self.workspace.claim(prefix)
            layer = self._obtain(
                _Order(name, folders, fill, self.lock.entry(name, request), floating, recheck)
            )
            if layer.manifest.pins and layer.manifest.packages:
                hashes = layer.manifest.published_hashes
                self.resolved.layers[name] = LockedLayer(
                    request=request, pins=layer.manifest.pins, hashes=hashes
                )
            for doubt in layer.doubts:
                self.progress.note(doubt)
            return layer

        return self.once(prefix, obtain)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute a value the first time that this run asks for its key, and remember it."""
        return cast(T, self._done.get(key, compute))

    @contextmanager
    def exclusively(self, name: str) -> Iterator[None]:
        """Hold a lock that keeps out other threads, and other runs that share the cache."""
        lock = FileLock(self.workspace.cache / "locks" / name)
        with lock.acquire(cancel_check=self._raise_if_cancelled):
            yield

    def _raise_if_cancelled(self) -> bool:
        self.workspace.check()
        return False

    def _obtain(self, order: _Order) -> Layer:
        stored = self._find(order)
        if stored is None:
            with self.exclusively(order.folders.prefix):
                stored = self._find(order)  # Another run may have built it meanwhile.
                if stored is None:
                    return self._build(order, "the cache has no sound one")
        try:
            if not order.locked and (order.floating or (self.upgrade and stored.manifest.pins)):
                with self.exclusively(order.folders.prefix):
                    return self._build(order, "its versions are resolved anew")
            is_current = self._is_current(order, stored)
        except ToolError as error:
            if self.upgrade:
                raise
            _logger.debug(
                "Reusing %s from %s, since no registry answers: %s", order.name, stored.folder, error
            )
            return order.layer(stored, [no_answer(order.name)])
        if is_current:
            _logger.debug("Reusing %s from %s", order.name, stored.folder)
            return order.layer(stored)
        with self.exclusively(order.folders.prefix):
            return self._build(order, "a registry now has other files for the same versions")

    def _find(self, order: _Order) -> StoredLayer | None:
        """Return the newest stored layer that the lock allows, unless it is damaged or out of date."""
        stored = order.folders.newest(lambda manifest: not _differences(manifest, order.locked))
        if stored is None:
            return None
        origins = stored.origins.model_copy(deep=True)
        if changed := origins.changed_file():
            _logger.debug("Not reusing %s from %s: %s has changed", order.name, stored.folder, changed)
            return None
        stored.update_origins(origins)
        return stored

    def _is_current(self, order: _Order, stored: StoredLayer) -> bool:
        if order.recheck is None:
            return True
        with self.workspace.scratch() as scratch:
            pins, origins = stored.manifest.pins, stored.origins.model_copy(deep=True)
            errand = Build(order.name, scratch, scratch, Manifest(), self.workspace, _ignore, pins, origins)
            try:
                is_current = order.recheck(errand, stored.manifest)
            except NotPublishedError:
                return False
        if is_current:
            stored.update_origins(origins)
        return is_current

    def _build(self, order: _Order, why: str) -> Layer:
        _logger.debug("Building %s as %s: %s", order.name, order.folders.prefix, why)
        with self.progress.building(order.name) as detail, self.workspace.scratch() as scratch:
            staged = scratch / "layer"
            pins = order.locked.pins if order.locked else {}
            build = Build(order.name, staged / "files", scratch, Manifest(), self.workspace, detail, pins)
            build.is_repair = order.folders.has_damage()
            try:
                build.files.mkdir(parents=True)
                order.fill(build)
                if changed := _differences(build.manifest, order.locked):
                    raise CellError(
                        f"{', '.join(changed)} is not what the lock file holds;"
                        " `hwmatrix lock --upgrade` accepts the change"
                    )
                return order.layer(order.folders.publish(staged, build.manifest, build.origins), build.doubts)
            except (CellError, OSError) as error:
                kind = type(error) if isinstance(error, CellError) else CellError
                raise kind(f"cannot build {order.name}: {error}") from None


def _ignore(detail: str) -> None:
    """Show no progress."""


def _differences(manifest: Manifest, locked: LockedLayer | None) -> list[str]:
    """Name the packages that are not those of the lock. Its hash is empty if an index published none."""
    if locked is None:
        return []
    hashes = manifest.published_hashes.items()
    other_files = [name for name, sha256 in hashes if (locked.hashes.get(name) or sha256) != sha256]
    other_versions = [name for name, pin in manifest.pins.items() if locked.pins.get(name, pin) != pin]
    return other_files or other_versions


@contextmanager
def own_store() -> Iterator[LayerStore]:
    """Open the cache outside a run, without showing progress."""
    with Workspace() as workspace:
        yield LayerStore(workspace, Progress())
