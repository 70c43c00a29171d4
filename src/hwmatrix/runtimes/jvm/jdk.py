"""Provides a JDK: one that is fetched into a layer, or a system's own."""

import re
import shutil
import subprocess
from pathlib import Path

from packaging.version import Version

from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch import debian
from hwmatrix.layers.store import Layer, LayerStore, for_arch
from hwmatrix.runtimes import system_runtime
from hwmatrix.runtimes.conda_runtime import LEFT_TO_THE_SYSTEM, install_runtime
from hwmatrix.runtimes.system_runtime import SystemRuntime

LONG_TERM_JDKS = (8, 11, 17, 21, 25)

_DEBIAN_SUITE_WITH = {"11": "bullseye", "17": "bookworm", "21": "trixie", "25": "trixie"}
_GLIBC_FOR_DEBIANS = {"17": "2.34", "21": "2.38", "25": "2.38"}
_OPTIONS = ("-Xint", "-XshowSettings:properties", "-version")
_VERSION = re.compile(r"(?m)^\s*java\.version = (?:1\.(?=[6-8]\.))?([0-9][0-9._]*)")
_HOME = re.compile(r"(?m)^\s*java\.home = (/.*)")


def jdk_layer(layers: LayerStore, version: str, arch: Arch = HOST_ARCH) -> Layer:
    def fill(build: Build) -> None:
        try:
            install_runtime(build, "openjdk", version, arch)
        except NotPublishedError:
            if arch.is_host:
                raise
            _install_from_debian(build, version, arch)  # Mirrors of conda-forge often leave Arm out.

    return layers.layer("jdk", for_arch(f"openjdk {version}", arch), [LEFT_TO_THE_SYSTEM], fill)


def long_term_jdk(version: int) -> int:
    """Return the first JDK with long-term support from this version on, or else the version itself."""
    return next((each for each in LONG_TERM_JDKS if each >= version), version)


def require_glibc_for(jdk: Layer, version: str, system: Layer) -> None:
    """Refuse a JDK from Debian on a system that is older than it needs. conda-forge's run on any."""
    needed, held = _GLIBC_FOR_DEBIANS.get(version, "0"), system.manifest.glibc
    is_debians = (jdk.manifest.packages["openjdk"].file or "").endswith(".deb")
    if is_debians and Version(held) < Version(needed):
        fitting = [each for each, glibc in _GLIBC_FOR_DEBIANS.items() if Version(glibc) <= Version(held)]
        raise NotPublishedError(
            f"your mirror of conda-forge has no {jdk.name}, and Debian's needs glibc {needed}, but"
            f" {system.name} has {held}; use a whole mirror{f', or `jdk: {fitting[-1]}`' if fitting else ''}"
        )


def java_home(jdk: Layer) -> Path:
    return (jdk.files / "bin" / "java").resolve().parent.parent


def major_version(java: Path | str) -> int | None:
    """Ask a `java` of the host for its version. Return None if it does not run, or does not say."""
    try:
        done = subprocess.run(
            [java, *_OPTIONS], capture_output=True, stdin=subprocess.DEVNULL, timeout=60, check=False
        )
    except (OSError, subprocess.SubprocessError):
        return None
    found = _VERSION.search(done.stderr.decode(errors="replace"))
    return int(found[1].partition(".")[0]) if found else None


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


def system_jdk(layers: LayerStore, system: Layer, arch: Arch) -> SystemRuntime:
    """Take the Java in JAVA_HOME, as start scripts do, or else the one on PATH. It need have no compiler."""

    def fill(build: Build) -> None:
        named_home = system.manifest.env.get("JAVA_HOME", "").rstrip("/")
        folders = [f"{named_home}/bin"] * named_home.startswith("/") + system_runtime.search_path(system)
        program = system_runtime.find_program(system, folders, ["java"])
        output = system_runtime.ask(layers, system, arch, [program, *_OPTIONS])
        version, home = _VERSION.search(output), _HOME.search(output)
        if not version or not home:
            raise CellError(f"{program} does not answer as Java does: {output.strip()[:200]!r}")
        java = f"{home[1]}/bin/java"  # The program that was found may be a script.
        build.manifest.env["JAVA_HOME"] = named_home if program == f"{named_home}/bin/java" else home[1]
        system_runtime.link_program(build, "java", java)
        system_runtime.record_program(build, system, "openjdk", version[1].replace("_", "."), java)

    layer = layers.layer("own-jdk", f"the Java of {system.name}", [], fill, local=system.digest)
    version = layer.manifest.packages["openjdk"].version
    return SystemRuntime(version, version.partition(".")[0], layer, system.manifest.libc)
