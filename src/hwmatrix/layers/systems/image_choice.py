"""Decides which bytes the name of an image stands for: the lock's, the daemon's, or else the registry's."""

from dataclasses import replace

from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import Build, Manifest, ToolError
from hwmatrix.layers.fetch import crane
from hwmatrix.layers.fetch.image_export import LocalImage, find_local_image
from hwmatrix.layers.fetch.image_names import parse_image_name
from hwmatrix.layers.store import LayerStore, digest
from hwmatrix.layers.systems.system import Contents

_PIN = "image:digest"


def choose_image(layers: LayerStore, source: str, arch: Arch) -> Contents:
    """Return the image's digest, or the id of one in the daemon. `place` is set if the daemon supplies it."""
    entry = layers.lock.entry(_lock_name(source), digest(source))
    local = layers.once(("local image", source), lambda: find_local_image(source))
    if local is None:
        return _from_registry(layers, source)
    fits = local.architecture == arch.debian_name
    if (entry.pins.get(_PIN) if entry else source.partition("@")[2]) in local.digests:
        return replace(_from_registry(layers, source), place=local.id if fits else "")
    if fits and not entry and not layers.is_locking:
        return Contents(local.id, local.id)

    copy_of = _published_digest(layers, source, local)
    if copy_of and not entry and not layers.upgrade:
        return replace(_from_registry(layers, source, copy_of), place=local.id if fits else "")
    if copy_of:
        return _from_registry(layers, source)
    if not fits:
        raise NotPublishedError(f"the image {source} is for {local.architecture}, not for {arch}")
    if entry:
        raise CellError(
            f"the {source} in Docker or Podman is not what the lock file holds, and may be your own build;"
            " remove it to test the locked image, or accept it with `hwmatrix lock --upgrade`"
        )
    layers.unlockable.add(_lock_name(source))
    layers.progress.note(f"No registry has the {source} that is on this host, so it is not locked")
    return Contents(local.id, local.id)


def _lock_name(source: str) -> str:
    """Name the lock's entry. All architectures share it, so they test one release of the image."""
    return f"the digest of {source}"


def _from_registry(layers: LayerStore, source: str, known: str | None = None) -> Contents:
    """Look the digest up, unless it is locked. It is stored as an empty layer, for runs with no network."""
    name = parse_image_name(source)

    def fill(build: Build) -> None:
        found = name.digest or build.locked.get(_PIN) or known or crane.look_up(layers, build, name)
        build.manifest.pins[_PIN] = found
        build.record("image", source, found.removeprefix("sha256:"))

    layer = layers.layer("digest", _lock_name(source), source, fill, floating=not name.digest)
    return Contents(layer.manifest.pins[_PIN], doubts=layer.doubts)


def _published_digest(layers: LayerStore, source: str, local: LocalImage) -> str | None:
    """Return the digest under which the registry has the daemon's image. The user's own build has none."""
    with layers.workspace.scratch() as scratch:
        errand = Build(source, scratch, scratch, Manifest(), layers.workspace, lambda detail: None)
        for each in local.digests:
            try:
                return crane.look_up(layers, errand, parse_image_name(source)._replace(digest=each))
            except crane.NotServedError:
                continue
            except ToolError:  # An own build may have the name of a registry that does not exist.
                break
    return None
