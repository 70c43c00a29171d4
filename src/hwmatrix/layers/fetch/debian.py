"""Fetches packages from Debian.

Packages are unpacked and never configured. That needs no root, works for any architecture, and
registers no binfmt handler.
"""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from hwmatrix.base.files import file_hash, remove_tree
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import ARCHES, HOST_ARCH
from hwmatrix.layers.build import Build, ToolError
from hwmatrix.layers.store import Layer, LayerStore

QEMU_SUITE = "trixie"
"""The Debian release whose QEMU the tables of CPU models in `isa` describe."""

_KEYS = Path(__file__).with_name("debian-archive-keyring.gpg")
"""The public keys that sign Debian's releases, copied from its package debian-archive-keyring.

Ubuntu's copy of that package may be older than the release that is wanted, or not installed.
"""
# mmdebstrap ties each source to the host's keyring, which would override the keys above.
_UNTIE_SOURCES = r"""sed -i 's/ \[signed-by="\/usr\/share\/keyrings\/[^]]*\]//' "$1/etc/apt/sources.list" """
_NOT_ON_THE_MIRRORS = re.compile(r"(does not have|no longer has) a Release file|404 +Not Found")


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


def unpack_packages(
    build: Build, suite: str, arch: Arch, packages: Sequence[str], root: Path, options: Sequence[str] = ()
) -> list[Path]:
    """Unpack packages and their dependencies into `root`, with mmdebstrap. Return the .deb files."""
    own_mirror = os.environ.get("HWMATRIX_DEBIAN_MIRROR", "").split()[:1]
    try:
        _run_mmdebstrap(build, arch, packages, [*options, suite, str(root), *own_mirror])
    except ToolError as error:
        if own_mirror or not _NOT_ON_THE_MIRRORS.search(str(error)):
            raise
        raise ToolError(
            f"{error}\nDebian moves old releases from its mirrors to its archive. If {suite} has gone there,"
            " set HWMATRIX_DEBIAN_MIRROR to the address of that archive, for the cells that need it"
        ) from None
    archives = (root / "var" / "cache" / "apt" / "archives").rename(build.scratch / "debs")
    for leftover in ("etc/apt", "var/cache/apt", "var/lib/apt"):
        remove_tree(root / leftover)
    return sorted(archives.glob("*.deb"))


def _run_mmdebstrap(build: Build, arch: Arch, packages: Sequence[str], arguments: Sequence[str]) -> None:
    build.run(
        "mmdebstrap",
        [
            *("mmdebstrap", "--mode=chrootless", "--variant=extract", "--format=directory"),
            *("--skip=cleanup/apt/cache", "--skip=essential/unlink", "--skip=check/chrootless"),
            *(f"--keyring={_KEYS}", f"--setup-hook={_UNTIE_SOURCES}"),
            *(f"--dpkgopt=path-exclude=/usr/share/{part}/*" for part in ("doc", "info", "locale", "man")),
            *(f"--include={package}" for package in packages),
            *(f"--architectures={arch.debian_name}", *arguments),
        ],
        {"TMPDIR": str(build.scratch), "LC_ALL": "C.UTF-8"},
    )
