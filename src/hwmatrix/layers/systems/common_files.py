"""The files that ordinary code expects of any Linux machine, and that a minimal system lacks."""

import shutil
from pathlib import Path

from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch.debian import fetch_package
from hwmatrix.layers.store import Layer, LayerStore

_SUITE = "trixie"
_PACKAGES = ("tzdata-legacy", "netbase")
"""They come with tzdata. The first has older names such as US/Eastern, and the second /etc/services."""
_LINKS = {"etc/localtime": "../usr/share/zoneinfo/Etc/UTC", "etc/mtab": "../proc/self/mounts"}


def common_files_layer(layers: LayerStore) -> Layer:
    """Return a layer with the time zones and the names of network services, which suit any architecture."""

    def fill(build: Build) -> None:
        root = fetch_package(build, _SUITE, HOST_ARCH, "tzdata", "tzdata", also=_PACKAGES)
        shutil.copytree(root / "usr/share/zoneinfo", build.files / "usr/share/zoneinfo", symlinks=True)
        (build.files / "etc").mkdir()
        for name in ("services", "protocols"):
            shutil.copy(root / "etc" / name, build.files / "etc")

    return layers.layer("common", "the time zones and service names", [_SUITE, _PACKAGES], fill)


def add_common_files(common: Layer, root: Path) -> None:
    """Copy the layer into a root file system, and set that system's own time zone to UTC."""
    shutil.rmtree(root / "usr/share/zoneinfo", ignore_errors=True)
    shutil.copytree(common.files, root, symlinks=True, dirs_exist_ok=True)
    for link, target in _LINKS.items():
        (root / link).unlink(missing_ok=True)
        (root / link).symlink_to(target)
