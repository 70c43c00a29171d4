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
    "testng": "org/testng/TestNG.class",
    "testng-7": "org/testng/annotations/CustomAttribute.class",
    "jcommander": "com/beust/jcommander/JCommander.class",
    "slf4j": "org/slf4j/LoggerFactory.class",
    "testng-engine": "org/junit/support/testng/engine/TestNGTestEngine.class",
    "scalatest": "org/scalatest/Suite.class",
    "scalatest-3.1": "org/scalatest/verbs/ShouldVerb.class",
    "scalatest-engine": "org/scalatestplus/junit5/ScalaTestEngine.class",
    "other-scalatest-engine": "co/helmethair/scalatest/ScalatestEngine.class",
    "kotest-engine": "io/kotest/runner/junit/platform/KotestJunitPlatformTestEngine.class",
}
_HOOKS = {
    "testng-engine": "HwmatrixTestNG.java",
    "kotest-engine": "HwmatrixKotest.java",
    "scalatest-engine": "HwmatrixScalaTest.java",
    "other-scalatest-engine": "HwmatrixScalaTest.java",
}
_DEFAULT_PLATFORM = "1.11.4"
_TESTNG_ENGINE = "org.junit.support:testng-engine:1.1.0"
_NEWER_TESTNG = "org.testng:testng:7.5.1"
"""The last for Java 8. The engine takes 6.14 too, but that silently drops some tests that have a priority."""
_NEWER_TESTNG_NEEDS = {"jcommander": "com.beust:jcommander:1.78", "slf4j": "org.slf4j:slf4j-api:1.7.36"}
"""Each is added only where it is missing, since it would hide the one under test."""
_SCALATEST_ENGINE = "org.scalatestplus:junit-5-10_{}:{}"
_SCALATEST_ENGINE_FOR = {"2.11": "3.2.19.0", "2.12": "3.2.19.0", "2.13": "3.2.19.0", "3": "3.2.18.0"}
_SCALATEST_JAR = re.compile(r"scalatest(?:-core)?_(2\.1[123]|3)\b")


def runner_layer(layers: LayerStore, jars: Sequence[Path], added: Sequence[str] | None) -> Layer | None:
    """Return a layer with what these jars lack for running their tests, or None if they lack nothing."""
    coordinates = missing_artifacts(jars, added)
    if not coordinates:
        return None
    source = Maven(maven=[MavenArtifact(artifact=each, exclude=["*:*"]) for each in coordinates])
    name = "JUnit's " + ", ".join(" ".join(each.split(":")[1:]) for each in coordinates)
    request = source.request(layers, Target(name, "", HOST_ARCH, None, Path()))
    return layer_from_requests(layers, "jars", name, [request])


def hooks_for(jars: Sequence[Path]) -> list[str]:
    """Name the further sources of the recorder that the engines among these jars need."""
    has = _versions_of_parts(jars)
    return [source for part, source in _HOOKS.items() if part in has]


def missing_artifacts(jars: Sequence[Path], added: Sequence[str] | None) -> list[str]:
    """List the coordinates to add, in the version of JUnit that the jars hold.

    `added` has the ids or coordinates of the engines that a build asks for. Without a build, each framework
    among the jars gets its engine. JUnit 3 and 4 run on the vintage engine.
    """

    def asks_for(framework: str) -> bool:
        return added is None or any(framework in each for each in added)

    has = _versions_of_parts(jars)
    if not has.keys() & {"commons", "junit", "testng", "scalatest"}:
        raise CellError(
            "no jar of the framework holds JUnit, TestNG, ScalaTest, Spock or Kotest's runner; add the one"
            " that the tests use, such as org.junit.jupiter:junit-jupiter:5.11.4 or junit:junit:4.13.2"
        )
    platform = has.get("commons", _DEFAULT_PLATFORM)
    engines = re.sub(r"^1\.", "5.", platform)  # From JUnit 6 on, all parts have one version.
    wanted = {
        part: f"org.junit.platform:junit-platform-{part}:{platform}"
        for part in ("launcher", "engine", "commons")
    }
    wanted["opentest4j"] = "org.opentest4j:opentest4j:1.3.0"
    if "jupiter-api" in has:
        wanted["jupiter-engine"] = f"org.junit.jupiter:junit-jupiter-engine:{engines}"
    if "junit" in has and ("commons" not in has or (added and asks_for("vintage"))):
        wanted["vintage-engine"] = f"org.junit.vintage:junit-vintage-engine:{engines}"
    if "testng" in has and asks_for("testng"):
        wanted["testng-engine"] = _TESTNG_ENGINE
    if "scalatest-3.1" in has and asks_for("scalatest") and not any("scalatest-engine" in e for e in has):
        wanted["scalatest-engine"] = _scalatest_engine(jars)
    missing = [coordinate for part, coordinate in wanted.items() if part not in has]
    if "vintage-engine" in wanted and "junit-4.12" not in has:  # The engine refuses any older one.
        missing += ["junit:junit:4.13.2", "org.hamcrest:hamcrest-core:1.3"]
    if "testng-engine" in wanted and "testng-7" not in has:
        missing += [_NEWER_TESTNG, *(each for part, each in _NEWER_TESTNG_NEEDS.items() if part not in has)]
    if missing and not platform:
        raise CellError(
            f"the version of the framework's JUnit is unknown; add {missing[0]}VERSION to its recipe"
        )
    return missing


def _scalatest_engine(jars: Sequence[Path]) -> str:
    if found := next(filter(None, (_SCALATEST_JAR.match(jar.name) for jar in jars)), None):
        return _SCALATEST_ENGINE.format(found[1], _SCALATEST_ENGINE_FOR[found[1]])
    raise CellError(
        "cannot tell which Scala the framework's ScalaTest is for;"
        f" add {_SCALATEST_ENGINE.format('2.13', '3.2.19.0')} to its recipe, or the one for your Scala"
    )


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
