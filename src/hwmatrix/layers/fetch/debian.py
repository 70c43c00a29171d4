"""Fetches packages from Debian.

Packages are unpacked and never configured. That needs no root, works for any architecture, and
registers no binfmt handler.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from hwmatrix.base.files import file_hash, remove_tree
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import ARCHES, HOST_ARCH
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, LayerStore

QEMU_SUITE = "trixie"
"""The Debian release whose QEMU the tables of CPU models in `isa` describe."""


def qemu_layer(layers: LayerStore) -> Layer:
    programs = sorted({f"qemu-{arch.qemu_name}" for arch in ARCHES.values()})

    def fill(build: Build) -> None:
        root = fetch_package(build, QEMU_SUITE, HOST_ARCH, "qemu-user", "qemu")
        for program in programs:
            shutil.copy(root / "usr" / "bin" / program, build.files)

    return layers.layer("qemu", "QEMU", [QEMU_SUITE, programs], fill)


def fetch_package(
    build: Build, suite: str, arch: Arch, package: str, recorded_as: str, also: Sequence[str] = ()
) -> Path:
    """Unpack a package and any that are `also` named, and return the root that they lie in."""
    root = build.scratch / "root"
    if shutil.which("mmdebstrap"):
        debs = unpack_packages(build, suite, arch, [package, *also], root)
    else:
        from hwmatrix.layers.fetch.image_export import unpack_in_official_image

        debs = unpack_in_official_image(build, suite, arch, [package, *also], root)
    (deb,) = (deb for deb in debs if deb.name.startswith(f"{package}_"))
    build.record(recorded_as, deb.name.split("_")[1].rpartition("%3a")[2], file_hash(deb), deb.name)
    return root


def unpack_packages(build: Build, suite: str, arch: Arch, packages: Sequence[str], root: Path) -> list[Path]:
    """Unpack packages and their dependencies into `root`. Return the .deb files."""
    build.run(
        "mmdebstrap",
        [
            *("mmdebstrap", "--mode=chrootless", "--variant=extract", "--format=directory"),
            *("--skip=cleanup/apt/cache", "--skip=essential/unlink", "--skip=check/chrootless"),
            *(f"--dpkgopt=path-exclude=/usr/share/{part}/*" for part in ("doc", "info", "locale", "man")),
            *(f"--include={package}" for package in packages),
            *(f"--architectures={arch.debian_name}", suite, str(root)),
            *os.environ.get("HWMATRIX_DEBIAN_MIRROR", "").split()[:1],
        ],
        {"TMPDIR": str(build.scratch)},
    )
    archives = (root / "var" / "cache" / "apt" / "archives").rename(build.scratch / "debs")
    for leftover in ("etc/apt", "var/cache/apt", "var/lib/apt"):
        remove_tree(root / leftover)
    return sorted(archives.glob("*.deb"))
