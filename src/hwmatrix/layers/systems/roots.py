"""Builds the layer that holds the root file system of a cell."""

import os
from dataclasses import replace
from pathlib import Path

from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers import paths, store
from hwmatrix.layers.build import Build
from hwmatrix.layers.root_paths import entry, inside, vacate
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.layers.systems.common_files import add_common_files, common_files_layer
from hwmatrix.layers.systems.root_libc import find_libc
from hwmatrix.layers.systems.system import System

_MOUNT_POINTS = (
    *(paths.RUNTIME, paths.FRAMEWORK, paths.CUDA, paths.REPRODUCER, paths.QEMU, paths.HELPERS),
    *("/cell", "/dev", "/etc", "/proc", "/sys/devices/system/cpu", "/tmp", "/var/tmp"),
)
_MOUNTED_FILES = ("passwd", "group", "hosts", "hostname", "resolv.conf")


def system_layer(layers: LayerStore, system: System, arch: Arch, project_folder: Path) -> Layer:
    contents = layers.once(("system", system, arch), lambda: system.contents(layers, arch, project_folder))
    common = None if system.is_users_own else common_files_layer(layers)

    def fill(build: Build) -> None:
        system.fill(layers, build, arch, contents)
        libc = find_libc(build.files, arch)
        setattr(build.manifest, libc.family, libc.version)
        if common:
            add_common_files(common, build.files)
        _prepare_root(build.files)

    # Lock files hold a hash of the inputs, so their form never changes.
    inputs, local = [_MOUNT_POINTS, None], [common and common.digest, contents.identity]
    name = store.for_arch(system.name, arch)
    layer = layers.layer("system", name, inputs, fill, local=local, builders=[system.fill])
    return replace(layer, doubts=contents.doubts) if contents.doubts else layer


def _prepare_root(root: Path) -> None:
    """Make every mount point, since the root is mounted read-only, and empty what came from the host."""
    vacate(root, "/dev")
    for path in _MOUNT_POINTS:
        if path != "/etc" and (entry(root, path).is_symlink() or not entry(root, path).is_dir()):
            _make_folder(root, os.path.dirname(path))  # noqa: PTH120 - it is a path of the cell
            vacate(root, path)
        _make_folder(root, path)
    for name in _MOUNTED_FILES:
        vacate(root, f"/etc/{name}").touch()


def _make_folder(root: Path, path: str) -> None:
    """Make a folder. Links on the way to it become relative, since an engine follows them from outside."""
    walked = ""
    for name in filter(None, path.split("/")):
        walked += f"/{name}"
        link, folder = entry(root, walked), inside(root, walked)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise CellError(f"its {walked} is a file, and a cell needs a folder there") from None
        if link != folder:
            link.unlink()
            link.symlink_to(os.path.relpath(folder, link.parent))
