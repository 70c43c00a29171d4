"""The base system and QEMU, from Debian.

Packages are unpacked and never configured. That needs no root, and registers no binfmt handler.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from hwmatrix.axes.software import System
from hwmatrix.files import file_hash, remove_tree
from hwmatrix.layers import store
from hwmatrix.layers.store import Build, Layer, Store, digest

QEMU_SUITE = "trixie"
"""Its QEMU is the one that axes/x86_64.json describes."""

_MOUNT_POINTS = (
    *(store.RUNTIME, store.FRAMEWORK, store.CUDA, store.REPRODUCER, store.QEMU, store.HELPERS),
    *("/cell", "/dev", "/proc", "/sys/devices/system/cpu", "/tmp", "/var/tmp"),
)
_ALTERNATIVES = {"awk": "mawk", "which": "which.debianutils"}


def system_layer(layers: Store, system: System) -> Layer:
    def fill(build: Build) -> None:
        if shutil.which("mmdebstrap"):
            packages = unpack(build, system.suite, ["?essential", "libstdc++6", "mawk"], build.files)
            _stand_in_for_configuration(build)
            content = digest({deb.name: file_hash(deb) for deb in packages})
        else:
            from hwmatrix.layers.debian_image import export_image

            content = export_image(build, system.suite)
        release = (build.files / "etc" / "debian_version").read_text().strip()
        build.record("debian", release, content)
        prepare_root(build.files)

    return layers.layer("system", system.name, [_MOUNT_POINTS], fill)


def qemu_layer(layers: Store) -> Layer:
    def fill(build: Build) -> None:
        root = build.scratch / "root"
        if shutil.which("mmdebstrap"):
            packages = unpack(build, QEMU_SUITE, ["qemu-user"], root)
        else:
            from hwmatrix.layers.debian_image import unpack_in_image

            packages = unpack_in_image(build, QEMU_SUITE, "qemu-user", root)
        for arch in ("x86_64", "aarch64"):
            shutil.copy(root / "usr" / "bin" / f"qemu-{arch}", build.files)
        (package,) = (deb for deb in packages if deb.name.startswith("qemu-user_"))
        build.record("qemu", package.name.split("_")[1].rpartition("%3a")[2], file_hash(package))

    return layers.layer("qemu", "QEMU", [QEMU_SUITE], fill)


def unpack(build: Build, suite: str, packages: Sequence[str], root: Path) -> list[Path]:
    """Unpack packages and their dependencies into `root`. Returns the .deb files."""
    build.run(
        "mmdebstrap",
        [
            *("mmdebstrap", "--mode=chrootless", "--variant=extract", "--format=directory"),
            *("--skip=cleanup/apt/cache", "--skip=essential/unlink", "--skip=check/chrootless"),
            *(f"--dpkgopt=path-exclude=/usr/share/{part}/*" for part in ("doc", "info", "locale", "man")),
            *(f"--include={package}" for package in packages),
            *(suite, str(root), *os.environ.get("HWMATRIX_DEBIAN_MIRROR", "").split()[:1]),
        ],
        {"TMPDIR": str(build.scratch)},
    )
    archives = (root / "var" / "cache" / "apt" / "archives").rename(build.scratch / f"{root.name}-debs")
    for leftover in ("etc/apt", "var/cache/apt", "var/lib/apt"):
        remove_tree(root / leftover)
    return sorted(archives.glob("*.deb"))


def prepare_root(root: Path) -> None:
    """A root is mounted read-only, so every mount point must be there. Nothing of the host may be."""
    remove_tree(root / "dev")
    for folder in _MOUNT_POINTS:
        (root / folder.lstrip("/")).mkdir(parents=True, exist_ok=True)
    for name in ("passwd", "group", "hosts", "hostname", "resolv.conf"):
        (root / "etc" / name).unlink(missing_ok=True)
        (root / "etc" / name).touch()


def _stand_in_for_configuration(build: Build) -> None:
    """Do the little that a reproducer would miss of the packages' own scripts."""
    programs = build.files / "usr" / "bin"
    for link, target in _ALTERNATIVES.items():
        if (programs / target).exists() and not (programs / link).exists():
            (programs / link).symlink_to(target)
    build.run("ldconfig", [build.files / "sbin" / "ldconfig", "-r", build.files])
