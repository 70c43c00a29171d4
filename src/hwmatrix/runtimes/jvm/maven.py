"""A JVM framework: Maven artifacts with their dependencies, and local jars."""

import re
import shutil
import ssl
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from hwmatrix.base.files import file_hash
from hwmatrix.config.recipe import MavenArtifact, Recipe
from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.layers import store
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch import conda
from hwmatrix.layers.fetch.local import find_local
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.interpreters import java_home, runtime_layer
from hwmatrix.runtimes.jvm import javacpp, library_path

_LIST_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:list"
_LISTED_JAR = re.compile(
    r"^\s+(?P<group>[^:]+):(?P<artifact>[^:]+):jar(?P<classifier>:[^:]+)?:(?P<version>[^:]+)"
    r":(?:compile|runtime):(?P<file>/.*?\.jar)(?: |$)",
    re.MULTILINE,
)
_OWN_JDK = "21"
_FLOATING = {"latest": "RELEASE", "pre": "LATEST"}


def jvm_framework_layer(layers: LayerStore, name: str, recipe: Recipe, folder: Path, arch: str) -> Layer:
    classifiers = " ".join(":".join(artifact.artifact.split(":")[3:]) for artifact in recipe.maven)
    if arch == "aarch64" and "x86_64" in classifiers and not re.search("arm64|aarch_?64", classifiers):
        raise NotPublishedError(
            f"{name} has native jars for x86-64 alone; give it a recipe with `arch: aarch64`"
        )
    local = {jar: file_hash(jar) for pattern in recipe.jars for jar in find_local(folder, pattern)}

    def fill(build: Build) -> None:
        for number, (jar, sha256) in enumerate(local.items()):
            _add_jar(build, jar, f"local-{number}")
            build.record(jar.name, "local", sha256)
            build.manifest.local.append(jar.name)
        for listed in resolve_jars(layers, build, recipe.maven) if recipe.maven else ():
            jar = Path(listed["file"])
            _add_jar(build, jar, listed["group"])
            coordinate = f"{listed['group']}:{listed['artifact']}{listed['classifier'] or ''}"
            build.record(coordinate, listed["version"], file_hash(jar))
            build.manifest.pins[f"maven:{coordinate}"] = listed["version"]
        _unpack_libraries(build, recipe)

    versions = [artifact.artifact.split(":")[2] for artifact in recipe.maven]
    return layers.layer(
        "jars",
        store.for_arch(name, recipe.arch or "x86_64"),
        [artifact.model_dump() for artifact in recipe.maven],
        fill,
        local=[
            recipe.javacpp_cache,
            recipe.library_path,
            [[jar.name, sha256] for jar, sha256 in local.items()],
        ],
        floating=any(version in _FLOATING or version.endswith("-SNAPSHOT") for version in versions),
    )


def _add_jar(build: Build, jar: Path, group: str) -> None:
    (build.files / group).mkdir(exist_ok=True)
    shutil.copyfile(jar, build.files / group / jar.name)
    build.manifest.class_path.append(f"{store.FRAMEWORK}/{group}/{jar.name}")


def _unpack_libraries(build: Build, recipe: Recipe) -> None:
    """An emulated JVM takes seconds over this. A scenario can tell the difference, so the recipe must ask."""
    jars = sorted(build.files.glob("*/*.jar"))
    try:
        for jar in jars if recipe.javacpp_cache else ():
            javacpp.unpack_libraries(build, jar)
        if recipe.library_path:
            library_path.unpack_matching(build, jars, recipe.library_path)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise CellError(f"one of its jars is damaged: {error}") from None


def resolve_jars(layers: LayerStore, build: Build, artifacts: Sequence[MavenArtifact]) -> list[re.Match[str]]:
    """Maven's list of the artifacts and their dependencies, in class-path order."""
    pom, listing = build.scratch / "pom.xml", build.scratch / "listing.txt"
    ElementTree.ElementTree(_pom(artifacts, build.pins("maven"))).write(pom, encoding="utf-8")
    maven, env = _maven(layers)
    command: list[str | Path] = [
        *(*maven, "--batch-mode", "--update-snapshots", "--strict-checksums", "--file", str(pom), _LIST_GOAL),
        *("-DincludeScope=runtime", "-DoutputAbsoluteArtifactFilename", "-DoutputEncoding=UTF-8"),
        f"-DoutputFile={listing}",
    ]
    with layers.exclusively("maven"):  # Its local repository does not bear two writers.
        build.run("Maven", command, env)
    return list(_LISTED_JAR.finditer(listing.read_text(encoding="utf-8")))


def _pom(artifacts: Sequence[MavenArtifact], pins: Mapping[str, str]) -> ElementTree.Element:
    def add(parent: ElementTree.Element, tag: str, **children: str) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for name, text in children.items():
            ElementTree.SubElement(element, name).text = text
        return element

    identity = {"modelVersion": "4.0.0", "groupId": "hwmatrix", "artifactId": "layer", "version": "1"}
    project = add(ElementTree.Element("root"), "project", **identity)

    def depend(parent: ElementTree.Element, names: list[str], version: str) -> ElementTree.Element:
        fields = dict(zip(("groupId", "artifactId", "classifier"), names, strict=False))
        return add(parent, "dependency", **fields, version=version)

    managed = add(add(project, "dependencyManagement"), "dependencies")
    for coordinate, version in pins.items():
        depend(managed, coordinate.split(":"), version)
    dependencies = add(project, "dependencies")
    for artifact in artifacts:
        names = artifact.artifact.split(":")
        version = names.pop(2)
        dependency = depend(dependencies, names, pins.get(":".join(names), _FLOATING.get(version, version)))
        exclusions = add(dependency, "exclusions")
        for group, name in (pattern.split(":") for pattern in artifact.exclude):
            add(exclusions, "exclusion", groupId=group, artifactId=name)
    return project


def _maven(layers: LayerStore) -> tuple[list[str], dict[str, str]]:
    """The command and environment of the host's Maven, or else of one from conda-forge."""
    if shutil.which("mvn"):
        return ["mvn"], {}
    jdk = runtime_layer(layers, "jdk", _OWN_JDK)
    authorities = ssl.get_default_verify_paths().cafile

    def fill(build: Build) -> None:
        conda.install(build, ["maven=3"], build.files, "/opt/maven", keep=["maven"])
        if authorities:  # A JDK trusts only its own list, and a mirror may be signed by a private authority.
            source = Path(__file__).with_name("TrustStore.java")
            build.run("java", [jdk.files / "bin" / "java", source, authorities, build.files / "trusted.jks"])

    maven = layers.layer("maven", "Maven", [authorities and file_hash(Path(authorities))], fill)
    trust = [f"-Djavax.net.ssl.trustStore={maven.files / 'trusted.jks'}"] if authorities else []
    return [str(maven.files / "bin" / "mvn"), *trust], {"JAVA_HOME": str(java_home(jdk))}
