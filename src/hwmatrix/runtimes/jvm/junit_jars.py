"""Fetches the parts of JUnit that run tests, which a build tool would add to a project's own JUnit."""

import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hwmatrix.errors import CellError
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.framework_layer import layer_from_requests
from hwmatrix.runtimes.jvm.maven import Maven, MavenArtifact
from hwmatrix.runtimes.source import Target

_CLASS_OF_PART = {
    "commons": "org/junit/platform/commons/JUnitException.class",
    "engine": "org/junit/platform/engine/TestEngine.class",
    "launcher": "org/junit/platform/launcher/Launcher.class",
    "jupiter-api": "org/junit/jupiter/api/Test.class",
    "jupiter-engine": "org/junit/jupiter/engine/JupiterTestEngine.class",
    "vintage-engine": "org/junit/vintage/engine/VintageTestEngine.class",
    "opentest4j": "org/opentest4j/TestAbortedException.class",
    "junit": "junit/framework/TestCase.class",
    "junit-4.12": "org/junit/runners/parameterized/TestWithParameters.class",
}
_PLATFORM_FOR_JUNIT_4 = "1.11.4"


def runner_layer(
    layers: LayerStore, jars: Sequence[Path], added: Sequence[str], needs_vintage: bool
) -> Layer | None:
    """Return a layer with what these jars lack for running their tests, or None if they lack nothing."""
    coordinates = missing_artifacts(jars, added, needs_vintage)
    if not coordinates:
        return None
    source = Maven(maven=[MavenArtifact(artifact=each, exclude=["*:*"]) for each in coordinates])
    name = "JUnit's " + ", ".join(" ".join(each.split(":")[1:]) for each in coordinates)
    request = source.request(layers, Target(name, "", HOST_ARCH, None, Path()))
    return layer_from_requests(layers, "jars", name, [request])


def missing_artifacts(jars: Sequence[Path], added: Sequence[str], needs_vintage: bool) -> list[str]:
    """List the coordinates to add, in the version of JUnit that the jars hold.

    `added` are the engines that the build adds. JUnit 3 and 4 run on the vintage engine.
    """
    has = _versions_of_parts(jars)
    if not has.keys() & {"commons", "junit"}:
        raise CellError(
            "no jar of the framework holds JUnit; add the one that the tests are written for, such as"
            " org.junit.jupiter:junit-jupiter:5.11.4 or junit:junit:4.13.2"
        )
    platform = has.get("commons", _PLATFORM_FOR_JUNIT_4)
    engines = re.sub(r"^1\.", "5.", platform)  # From JUnit 6 on, all parts have one version.
    wanted = {
        part: f"org.junit.platform:junit-platform-{part}:{platform}"
        for part in ("launcher", "engine", "commons")
    }
    wanted["opentest4j"] = "org.opentest4j:opentest4j:1.3.0"
    if "jupiter-api" in has:
        wanted["jupiter-engine"] = f"org.junit.jupiter:junit-jupiter-engine:{engines}"
    if "junit" in has and (needs_vintage or "commons" not in has or any("vintage" in each for each in added)):
        wanted["vintage-engine"] = f"org.junit.vintage:junit-vintage-engine:{engines}"
    missing = [coordinate for part, coordinate in wanted.items() if part not in has]
    if "vintage-engine" in wanted and "junit-4.12" not in has:  # The engine refuses any older one.
        missing += ["junit:junit:4.13.2", "org.hamcrest:hamcrest-core:1.3"]
    if missing and not platform:
        raise CellError(
            f"the version of the framework's JUnit is unknown; add {missing[0]}VERSION to its recipe"
        )
    return missing


def _versions_of_parts(jars: Sequence[Path]) -> dict[str, str]:
    """Find the parts of JUnit by their classes, each with the version of the first jar that has it."""
    versions: dict[str, str] = {}
    for jar in jars:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(jar) as archive:
            names = set(archive.namelist())
            for part in (part for part, name in _CLASS_OF_PART.items() if name in names):
                manifest = archive.read("META-INF/MANIFEST.MF") if "META-INF/MANIFEST.MF" in names else b""
                found = re.search(rb"(?m)^Implementation-Version: ([\w.-]+)", manifest)
                versions.setdefault(part, found[1].decode() if found else "")
    return versions
