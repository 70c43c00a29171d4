"""Finds a system's own Java, and asks it what it is."""

import re

from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes import system_runtime
from hwmatrix.runtimes.system_runtime import SystemRuntime

_OPTIONS = ("-Xint", "-XshowSettings:properties", "-version")
_VERSION = re.compile(r"(?m)^\s*java\.version = (?:1\.(?=[6-8]\.))?([0-9][0-9._]*)")
_HOME = re.compile(r"(?m)^\s*java\.home = (/.*)")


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
