"""Installs a runtime from conda-forge."""

from hwmatrix.isa.arch import Arch
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch import conda
from hwmatrix.layers.store import digest

LEFT_TO_THE_SYSTEM = ("libstdcxx", "libstdcxx-ng")
"""conda-forge's runtimes search their own lib folder first. With a new libstdc++ in it, a framework
would load on a system where it really fails."""


def install_runtime(build: Build, package: str, version: str, arch: Arch) -> None:
    installed = conda.install(
        build, [f"{package}={version}"], build.files, paths.RUNTIME, arch=arch, drop=LEFT_TO_THE_SYSTEM
    )
    build.record(package, installed[package].version, digest(installed))
