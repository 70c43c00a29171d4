"""The root file system for each kind of `os` value."""

import re
import shutil
from pathlib import Path

from hwmatrix.axes.software import System
from hwmatrix.base.files import remove_tree
from hwmatrix.errors import CellError
from hwmatrix.layers import store
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch import conda, debian
from hwmatrix.layers.store import Layer, LayerStore, digest

_MOUNT_POINTS = (
    *(store.RUNTIME, store.FRAMEWORK, store.CUDA, store.REPRODUCER, store.QEMU, store.HELPERS),
    *("/cell", "/dev", "/etc", "/proc", "/sys/devices/system/cpu", "/tmp", "/var/tmp"),
)
_TOOLS = ("bash", "coreutils", "findutils", "gawk", "grep", "sed", "libstdcxx", "libzlib")
_TOOLS_PREFIX = "/opt/tools"


def system_layer(layers: LayerStore, system: System, arch: str, project_folder: Path) -> Layer:
    image = None
    if system.kind in ("image", "dockerfile"):
        from hwmatrix.layers.fetch import image_export

        image = image_export.users_image(layers, system, arch, project_folder)

    def fill(build: Build) -> None:
        if image:
            image_export.export_users_image(build, system, image)
        elif system.kind == "debian":
            debian.fill_system(layers, build, system.source, arch)
        else:
            _fill_from_sysroot(build, system.source, arch)
        _prepare_root(build.files)
        build.manifest.glibc = system.glibc or _glibc_version(build.files)

    return layers.layer("system", store.for_arch(system.name, arch), [_MOUNT_POINTS, image], fill)


def _fill_from_sysroot(build: Build, glibc: str, arch: str) -> None:
    """conda-forge's sysroot is just glibc, so a shell and a libstdc++ come from there too."""
    package = f"sysroot_{conda.PLATFORMS[arch]}"
    installed = conda.install(build, [f"{package}={glibc}"], build.scratch / "sysroot", "/", [package], arch)
    sysroot = next((build.scratch / "sysroot").glob("*-conda-linux-gnu/sysroot"))
    ignore = shutil.ignore_patterns("*.a", "*.o", "include", "share", "locale-archive*")
    shutil.copytree(sysroot, build.files, symlinks=True, ignore=ignore, dirs_exist_ok=True)

    tools = build.files / _TOOLS_PREFIX.lstrip("/")
    installed |= conda.install(build, _TOOLS, tools, _TOOLS_PREFIX, arch=arch)
    links = {f"usr/bin/{path.name}": f"bin/{path.name}" for path in (tools / "bin").iterdir()}
    links |= {f"usr/lib64/{name}": f"lib/{name}" for name in ("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1")}
    links |= {"usr/bin/sh": "bin/bash"}
    for link, target in links.items():
        if not (build.files / link).is_symlink() and not (build.files / link).exists():
            (build.files / link).parent.mkdir(parents=True, exist_ok=True)
            (build.files / link).symlink_to(f"{_TOOLS_PREFIX}/{target}")
    if not (build.files / "bin").is_symlink():
        remove_tree(build.files / "bin")
        (build.files / "bin").symlink_to("usr/bin")
    build.record("glibc", glibc, digest(installed))


def _prepare_root(root: Path) -> None:
    """A root is mounted read-only, so every mount point must be there. Nothing of the host may be."""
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
