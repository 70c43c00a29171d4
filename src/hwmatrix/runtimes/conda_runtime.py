"""Installs a runtime from conda-forge, so that it lends nothing to the packages under test."""

from pathlib import PurePosixPath

from hwmatrix.isa.arch import Arch
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch import conda
from hwmatrix.layers.store import digest
from hwmatrix.runtimes.private_libraries import make_private

LEFT_TO_THE_SYSTEM = ("libstdcxx", "libstdcxx-ng")
"""A process can have only one C++ library, and that must be the system's."""


def install_runtime(build: Build, package: str, version: str, arch: Arch, glibc: str | None = None) -> None:
    """Install the newest build that runs on `glibc`, or else on the oldest glibc that has one."""
    specs = [f"{package}={version}"]
    records = conda.install_records(
        build, specs, build.files, paths.RUNTIME, arch=arch, drop=LEFT_TO_THE_SYSTEM, glibc=glibc
    )
    installed = {record["name"]: conda.Installed(record["version"], record["sha256"]) for record in records}
    build.record(package, installed[package].version, digest(installed))

    private = set()
    brought = {PurePosixPath(file) for each in records if each["name"] != package for file in each["files"]}
    for file in brought:
        # The unwinder goes with the C++ library, and glibc looks for it by its name.
        if str(file.parent) == "bin" or file.match("lib/libgcc_s*"):
            (build.files / file).unlink(missing_ok=True)
        elif str(file.parent) == "lib" and file.match("lib*.so*") and not file.match("libpython*"):
            private.add(file.name)
    make_private(build.files, private)
