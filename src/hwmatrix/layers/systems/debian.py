"""Debian releases as systems."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from hwmatrix.base.files import file_hash
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch.apt import unpack_with_added
from hwmatrix.layers.fetch.debian import qemu_layer, unpack_packages
from hwmatrix.layers.store import LayerStore, digest
from hwmatrix.layers.systems.system import Contents, System

_PACKAGES = ("?essential", "libstdc++6", "mawk")
_ALTERNATIVES = {"awk": "mawk", "which": "which.debianutils"}


@dataclass(frozen=True)
class Debian(System):
    suite: str

    def with_packages(self, packages: Sequence[str]) -> System:
        added = tuple(sorted(set(packages)))
        return _WithPackages(f"{self.name} with {', '.join(added)}", self.glibc, self.suite, added)

    def fill(self, layers: LayerStore, build: Build, arch: Arch, contents: Contents) -> None:
        if shutil.which("mmdebstrap"):
            packages = unpack_packages(build, self.suite, arch, _PACKAGES, build.files)
            _configure(layers, build, arch)
            content = digest({deb.name: file_hash(deb) for deb in packages})
        else:
            from hwmatrix.layers.fetch.image_export import export_official_image

            content = export_official_image(build, self.suite, arch)
        _record_release(build, content)


@dataclass(frozen=True)
class _WithPackages(Debian):
    """apt chooses the system and the added packages together, so they fit and lie in their usual places."""

    added: tuple[str, ...]

    def fill(self, layers: LayerStore, build: Build, arch: Arch, contents: Contents) -> None:
        packages = unpack_with_added(build, self.suite, arch, _PACKAGES, self.added)
        _configure(layers, build, arch)
        _record_release(build, digest({deb.name: file_hash(deb) for deb in packages}))
        build.manifest.local.append("debian")  # A lock holds only the added packages.


def _record_release(build: Build, content: str) -> None:
    build.record("debian", (build.files / "etc" / "debian_version").read_text().strip(), content)


def _configure(layers: LayerStore, build: Build, arch: Arch) -> None:
    """Do the few things from the packages' own install scripts that a reproducer would miss."""
    programs = build.files / "usr" / "bin"
    for link, target in _ALTERNATIVES.items():
        if (programs / target).exists() and not (programs / link).is_symlink():
            (programs / link).symlink_to(target)
    for shell in ("sh", "bash"):  # Before Debian 13, /bin and /usr/bin were separate folders.
        if not (programs / shell).exists():
            (programs / shell).symlink_to(f"../../bin/{shell}")
    emulator = [] if arch.is_host else [qemu_layer(layers).files / f"qemu-{arch.qemu_name}"]
    build.run("ldconfig", [*emulator, build.files / "sbin" / "ldconfig", "-r", build.files])
