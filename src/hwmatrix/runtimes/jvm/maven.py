"""The `maven` source: artifacts with their dependencies."""

import re
import shutil
import ssl
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Self
from xml.etree import ElementTree

from pydantic import AfterValidator, model_validator

from hwmatrix.base.document import OneOrMany, Section
from hwmatrix.base.files import file_hash
from hwmatrix.errors import NotPublishedError
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch import conda
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.jvm.jars import add_jar
from hwmatrix.runtimes.jvm.jdk import java_home, jdk_layer
from hwmatrix.runtimes.source import Request, Source, Target, with_examples

_LIST_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:list"
_LISTED_JAR = re.compile(
    r"^\s+(?P<group>[^:]+):(?P<artifact>[^:]+):jar(?P<classifier>:[^:]+)?:(?P<version>[^:]+)"
    r":(?:compile|runtime):(?P<file>/.*?\.jar)(?: |$)",
    re.MULTILINE,
)
_OWN_JDK = "21"
_FLOATING = {"latest": "RELEASE", "pre": "LATEST"}


def _check_coordinate(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+:[\w.-]+:[\w.+,()\[\]-]+(:[\w.-]+)?", with_examples(text), re.ASCII):
        raise ValueError(f"'{text}' is not a Maven coordinate; write group:artifact:version[:classifier]")
    return text


def _check_exclusion(text: str) -> str:
    if not re.fullmatch(r"[\w.*-]+:[\w.*-]+", text, re.ASCII):
        raise ValueError(f"'{text}' is not a Maven exclusion; write group:artifact, with * for any")
    return text


class MavenArtifact(Section, frozen=True):
    artifact: Annotated[str, AfterValidator(_check_coordinate)]
    exclude: OneOrMany[Annotated[str, AfterValidator(_check_exclusion)]] = []

    @model_validator(mode="before")
    @classmethod
    def _from_coordinate(cls, data: object) -> object:
        return {"artifact": data} if isinstance(data, str) else data


class Maven(Source, frozen=True):
    maven: OneOrMany[MavenArtifact] = []

    def entries(self) -> list[str]:
        return [each.artifact for each in self.maven]

    def filled(self, placeholder: str, value: str) -> Self:
        artifacts = [
            each.model_copy(update={"artifact": each.artifact.replace(placeholder, value)})
            for each in self.maven
        ]
        return self.model_copy(update={"maven": artifacts})

    def request(self, layers: LayerStore, target: Target) -> Request:
        self._require_natives_for(target)

        def fill(build: Build) -> None:
            for listed in resolve_jars(layers, build, self.maven) if self.maven else ():
                jar = Path(listed["file"])
                add_jar(build, jar, listed["group"])
                coordinate = f"{listed['group']}:{listed['artifact']}{listed['classifier'] or ''}"
                build.record(coordinate, listed["version"], file_hash(jar), jar.name)
                build.manifest.pins[f"maven:{coordinate}"] = listed["version"]

        versions = [entry.split(":")[2] for entry in self.entries()]
        return Request(
            fill,
            published=[artifact.model_dump() for artifact in self.maven],
            floating=any(version in _FLOATING or version.endswith("-SNAPSHOT") for version in versions),
        )

    def _require_natives_for(self, target: Target) -> None:
        """Refuse a foreign architecture if the classifiers name native jars for the host's alone."""
        classifiers = " ".join(":".join(entry.split(":")[3:]) for entry in self.entries())
        for_host, for_target = (
            re.search(arch.maven_classifier, classifiers) for arch in (HOST_ARCH, target.arch)
        )
        if for_host and not for_target:
            raise NotPublishedError(
                f"{target.framework} has native jars for x86-64 alone;"
                f" give it a recipe with `arch: {target.arch}`"
            )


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
    jdk = jdk_layer(layers, _OWN_JDK)
    authorities = ssl.get_default_verify_paths().cafile

    def fill(build: Build) -> None:
        conda.install(build, ["maven=3"], build.files, "/opt/maven", keep=["maven"])
        if authorities:  # A JDK trusts only its own list, and a mirror may be signed by a private authority.
            source = Path(__file__).with_name("TrustStore.java")
            build.run("java", [jdk.files / "bin" / "java", source, authorities, build.files / "trusted.jks"])

    maven = layers.layer("maven", "Maven", [authorities and file_hash(Path(authorities))], fill)
    trust = [f"-Djavax.net.ssl.trustStore={maven.files / 'trusted.jks'}"] if authorities else []
    return [str(maven.files / "bin" / "mvn"), *trust], {"JAVA_HOME": str(java_home(jdk))}
