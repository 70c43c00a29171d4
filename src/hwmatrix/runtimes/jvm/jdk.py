"""Builds the layer with a JDK."""

import shutil
from pathlib import Path

from hwmatrix.errors import NotPublishedError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch import debian
from hwmatrix.layers.store import Layer, LayerStore, for_arch
from hwmatrix.runtimes.conda_runtime import LEFT_TO_THE_SYSTEM, install_runtime

_DEBIAN_SUITE_WITH = {"11": "bullseye", "17": "bookworm", "21": "trixie", "25": "trixie"}


def jdk_layer(layers: LayerStore, version: str, arch: Arch = HOST_ARCH) -> Layer:
    def fill(build: Build) -> None:
        try:
            install_runtime(build, "openjdk", version, arch)
        except NotPublishedError:
            if arch.is_host:
                raise
            _install_from_debian(build, version, arch)  # Mirrors of conda-forge often leave Arm out.

    return layers.layer("jdk", for_arch(f"openjdk {version}", arch), [LEFT_TO_THE_SYSTEM], fill)


def java_home(jdk: Layer) -> Path:
    return (jdk.files / "bin" / "java").resolve().parent.parent


def _install_from_debian(build: Build, version: str, arch: Arch) -> None:
    """Install Debian's JRE. Its settings are links into /etc, so replace each link with the file."""
    if version not in _DEBIAN_SUITE_WITH:
        raise NotPublishedError(f"neither conda-forge nor Debian has a JDK {version} for {arch}")
    package = f"openjdk-{version}-jre-headless"
    root = debian.fetch_package(build, _DEBIAN_SUITE_WITH[version], arch, package, "openjdk")
    home = root / "usr" / "lib" / "jvm" / f"java-{version}-openjdk-{arch.debian_name}"
    for link in [path for path in home.rglob("*") if path.is_symlink() and path.readlink().is_absolute()]:
        target = root / link.readlink().relative_to("/")
        link.unlink()
        if target.is_file():
            shutil.copy(target, link)
    shutil.copytree(home, build.files, symlinks=True, dirs_exist_ok=True)
