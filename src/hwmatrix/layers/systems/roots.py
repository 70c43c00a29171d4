"""Builds the layer that holds the root file system of a cell."""

import re
from pathlib import Path

from hwmatrix.base.files import remove_tree
from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers import paths, store
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.layers.systems.common_files import add_common_files, common_files_layer
from hwmatrix.layers.systems.system import System

_MOUNT_POINTS = (
    *(paths.RUNTIME, paths.FRAMEWORK, paths.CUDA, paths.REPRODUCER, paths.QEMU, paths.HELPERS),
    *("/cell", "/dev", "/etc", "/proc", "/sys/devices/system/cpu", "/tmp", "/var/tmp"),
)


def system_layer(layers: LayerStore, system: System, arch: Arch, project_folder: Path) -> Layer:
    version = layers.once(
        ("system", system, arch), lambda: system.current_version(layers, arch, project_folder)
    )
    common = None if system.is_users_own else common_files_layer(layers)

    def fill(build: Build) -> None:
        system.fill(layers, build, arch, version)
        if common:
            add_common_files(common, build.files)
        _prepare_root(build.files)
        build.manifest.glibc = system.glibc or _glibc_version(build.files)

    name = store.for_arch(system.name, arch)
    return layers.layer(
        "system", name, [_MOUNT_POINTS, version], fill, local=common and common.digest, builders=[system.fill]
    )


def _prepare_root(root: Path) -> None:
    """Make every mount point, since the root is mounted read-only, and empty what came from the host."""
    for path in (root / folder.lstrip("/") for folder in _MOUNT_POINTS):
        if not path.resolve().is_relative_to(root):
            raise CellError(f"its /{path.relative_to(root)} is a link that leads elsewhere")
        path.mkdir(parents=True, exist_ok=True)
    remove_tree(root / "dev")
    (root / "dev").mkdir()
    for name in ("passwd", "group", "hosts", "hostname", "resolv.conf"):
        (root / "etc" / name).unlink(missing_ok=True)
        (root / "etc" / name).touch()


def _glibc_version(root: Path) -> str:
    for pattern in ("lib*/*-linux-gnu/libc.so.6", "lib64/libc.so.6", "usr/lib*/libc.so.6"):
        for library in filter(Path.is_file, root.glob(pattern)):
            if found := re.search(rb"release version (2\.\d+)", library.read_bytes()):
                return found[1].decode()
    raise CellError("it has no glibc, which hwmatrix's Pythons and JDKs need")
