"""Chooses the compilers that build test programs on the host: the host's own, or else conda-forge's."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch import conda
from hwmatrix.layers.store import LayerStore, digest, for_arch

_PREFIX = "/opt/toolchain"
"""Where conda's packages take themselves to be. Compilers find their files from their own path."""
_OLDEST_GLIBC = "2.17"


class Toolchain(NamedTuple):
    version: str
    fetched: Path | None
    """The folder of conda-forge's. It is None if the host's own is used."""

    @property
    def environment(self) -> dict[str, str]:
        """The variables that put it first."""
        return {"PATH": f"{self.fetched}/bin:{os.environ.get('PATH', os.defpath)}"} if self.fetched else {}


def choose_toolchain(
    layers: LayerStore,
    name: str,
    least: Version,
    on_host: Version | None,
    packages: Callable[[str], Sequence[str]],
    arch: Arch,
    unneeded: Sequence[str] = (),
    how_to_install: str = "",
) -> Toolchain:
    """Take the host's toolchain if it is new enough and the lock file names no other version.

    `on_host` is None if the host has none that builds for `arch`. `packages` gives conda's specs for a range
    of versions, such as `>=1.22`. The first of them has the toolchain's version.
    """

    def fill(build: Build) -> None:
        locked = build.pins("toolchain").get(name)
        version = str(on_host)
        if not on_host or on_host < least or locked not in (None, version):
            specs = packages(f"=={locked}" if locked else f">={least}")
            try:
                installed = conda.install(build, specs, build.files, _PREFIX, drop=unneeded)
            except NotPublishedError:
                wanted = f"{locked}, which matrix.lock holds," if locked else f"{least} or later"
                has = f"the host has {on_host}" if on_host else "the host has none"
                remedy = ", or run `hwmatrix lock --upgrade`" if locked else how_to_install
                raise CellError(
                    f"{for_arch(name, arch)} {wanted} is needed, but {has}, and conda-forge lacks"
                    f" {' or '.join(specs)}; install it{remedy}"
                ) from None
            version = next(each.version for package, each in installed.items() if _names(specs[0], package))
            build.manifest.pins.clear()  # The lock must hold for a host that has this version itself.
        build.manifest.pins[f"toolchain:{name}"] = version
        build.record(name, version, digest([name, version]))

    title = for_arch(f"the toolchain {name} {least} or later", arch)
    layer = layers.layer("toolchain", title, [], fill, local=str(on_host), builders=[packages])
    return Toolchain(
        layer.manifest.packages[name].version, layer.files if any(layer.files.iterdir()) else None
    )


def _names(spec: str, package: str) -> bool:
    return spec.startswith((f"{package}>=", f"{package}=="))


def own_c_compiler(arch: Arch, env: Mapping[str, str]) -> dict[str, str] | None:
    """Return CC and CXX for a compiler that the host has for an architecture, if it has one."""
    if (named := env.get("CC")) and (arch.is_host or arch.name in named):
        return {"CC": named}
    pairs = [("gcc", "g++"), ("clang", "clang++")]
    if not arch.is_host:
        pairs = [(f"{arch.name}-linux-gnu-gcc", f"{arch.name}-linux-gnu-g++")]
    return next(({"CC": c, "CXX": cxx} for c, cxx in pairs if shutil.which(c)), None)


def c_compiler(layers: LayerStore, arch: Arch, env: Mapping[str, str]) -> dict[str, str]:
    """Return CC and CXX for the host's compiler for an architecture, or else for conda-forge's."""
    if own := own_c_compiler(arch, env):
        return own
    specs = [f"gxx_impl_{arch.conda_platform}", f"sysroot_{arch.conda_platform}={_OLDEST_GLIBC}"]

    def fill(build: Build) -> None:
        try:
            installed = conda.install(build, specs, build.files, _PREFIX)
        except NotPublishedError:
            package = "gcc" if arch.is_host else f"gcc-{arch.name}-linux-gnu".replace("_", "-")
            raise CellError(
                f"the host has no C compiler for {arch}, and conda-forge lacks {specs[0]};"
                f" install one, such as Debian's {package}"
            ) from None
        build.record("gcc", installed[specs[0]].version, digest(installed))

    layer = layers.layer("toolchain", for_arch("the C compiler", arch), specs, fill)
    programs = f"{layer.files}/bin/{arch.name}-conda-linux-gnu"
    return {"CC": f"{programs}-gcc", "CXX": f"{programs}-g++", "AR": f"{programs}-ar"}
