"""What comes from Debian: base systems, QEMU, and JDKs for Arm.

Packages are unpacked and never configured. That needs no root, works for any architecture, and
registers no binfmt handler.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from hwmatrix.base.files import file_hash, remove_tree
from hwmatrix.errors import NotPublishedError
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, LayerStore, digest

QEMU_SUITE = "trixie"
"""Its QEMU is the one that the tables in isa/ describe."""

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

_ALTERNATIVES = {"awk": "mawk", "which": "which.debianutils"}
_SUITE_WITH_JDK = {"11": "bullseye", "17": "bookworm", "21": "trixie", "25": "trixie"}


def fill_system(layers: LayerStore, build: Build, suite: str, arch: str) -> None:
    if shutil.which("mmdebstrap"):
        packages = _unpack(build, suite, arch, ["?essential", "libstdc++6", "mawk"], build.files)
        _stand_in_for_configuration(layers, build, arch)
        content = digest({deb.name: file_hash(deb) for deb in packages})
    else:
        from hwmatrix.layers.fetch.image_export import export_official_image

        content = export_official_image(build, suite, arch)
    build.record("debian", (build.files / "etc" / "debian_version").read_text().strip(), content)


def qemu_layer(layers: LayerStore) -> Layer:
    def fill(build: Build) -> None:
        root = _fetch(build, QEMU_SUITE, "x86_64", "qemu-user", "qemu")
        for arch in ARCHITECTURES:
            shutil.copy(root / "usr" / "bin" / f"qemu-{arch}", build.files)

    return layers.layer("qemu", "QEMU", [QEMU_SUITE], fill)


def fill_jre(build: Build, version: str, arch: str) -> None:
    """Debian scatters a JRE's settings under /etc, behind links. Here they are gathered."""
    if version not in _SUITE_WITH_JDK:
        raise NotPublishedError(f"neither conda-forge nor Debian has a JDK {version} for {arch}")
    root = _fetch(build, _SUITE_WITH_JDK[version], arch, f"openjdk-{version}-jre-headless", "openjdk")
    home = root / "usr" / "lib" / "jvm" / f"java-{version}-openjdk-{ARCHITECTURES[arch]}"
    for link in [path for path in home.rglob("*") if path.is_symlink() and path.readlink().is_absolute()]:
        target = root / link.readlink().relative_to("/")
        link.unlink()
        if target.is_file():
            shutil.copy(target, link)
    shutil.copytree(home, build.files, symlinks=True, dirs_exist_ok=True)


def _fetch(build: Build, suite: str, arch: str, package: str, recorded_as: str) -> Path:
    """Unpack one package, and return the root that it lies in."""
    root = build.scratch / "root"
    if shutil.which("mmdebstrap"):
        debs = _unpack(build, suite, arch, [package], root)
    else:
        from hwmatrix.layers.fetch.image_export import unpack_in_official_image

        debs = unpack_in_official_image(build, suite, ARCHITECTURES[arch], package, root)
    (deb,) = (deb for deb in debs if deb.name.startswith(f"{package}_"))
    build.record(recorded_as, deb.name.split("_")[1].rpartition("%3a")[2], file_hash(deb))
    return root


def _unpack(build: Build, suite: str, arch: str, packages: Sequence[str], root: Path) -> list[Path]:
    """Unpack packages and their dependencies into `root`. Returns the .deb files."""
    build.run(
        "mmdebstrap",
        [
            *("mmdebstrap", "--mode=chrootless", "--variant=extract", "--format=directory"),
            *("--skip=cleanup/apt/cache", "--skip=essential/unlink", "--skip=check/chrootless"),
            *(f"--dpkgopt=path-exclude=/usr/share/{part}/*" for part in ("doc", "info", "locale", "man")),
            *(f"--include={package}" for package in packages),
            *(f"--architectures={ARCHITECTURES[arch]}", suite, str(root)),
            *os.environ.get("HWMATRIX_DEBIAN_MIRROR", "").split()[:1],
        ],
        {"TMPDIR": str(build.scratch)},
    )
    archives = (root / "var" / "cache" / "apt" / "archives").rename(build.scratch / "debs")
    for leftover in ("etc/apt", "var/cache/apt", "var/lib/apt"):
        remove_tree(root / leftover)
    return sorted(archives.glob("*.deb"))


def _stand_in_for_configuration(layers: LayerStore, build: Build, arch: str) -> None:
    """Do the little that a reproducer would miss of the packages' own scripts."""
    programs = build.files / "usr" / "bin"
    for link, target in _ALTERNATIVES.items():
        if (programs / target).exists() and not (programs / link).is_symlink():
            (programs / link).symlink_to(target)
    for shell in ("sh", "bash"):  # Before Debian 13, /bin and /usr/bin were apart.
        if not (programs / shell).exists():
            (programs / shell).symlink_to(f"../../bin/{shell}")
    emulator = [] if arch == "x86_64" else [qemu_layer(layers).files / f"qemu-{arch}"]
    build.run("ldconfig", [*emulator, build.files / "sbin" / "ldconfig", "-r", build.files])
