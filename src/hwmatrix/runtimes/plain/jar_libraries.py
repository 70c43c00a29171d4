"""The `jar_libraries` source: the native libraries of published jars, for a cell that has no JVM."""

from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import AfterValidator

from hwmatrix.base.document import OneOrMany
from hwmatrix.binaries import archive
from hwmatrix.errors import CellError, InputError
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.jvm.maven import Maven, MavenArtifact, check_coordinate
from hwmatrix.runtimes.source import Request, Source, Target

_FOLDER = "jar-libraries"


class JarLibraries(Source, frozen=True):
    jar_libraries: OneOrMany[Annotated[str, AfterValidator(check_coordinate)]] = []

    def request(self, layers: LayerStore, target: Target) -> Request:
        if not self.jar_libraries:
            return Request(lambda build: None)
        artifacts = [MavenArtifact(artifact=each, exclude=["*:*"]) for each in self.jar_libraries]
        jars = Maven(maven=artifacts).request(layers, target)

        def fill(build: Build) -> None:
            jars.fill(build)
            for jar in build.manifest.class_path:
                _unpack(build, build.files / PurePosixPath(jar).relative_to(paths.FRAMEWORK))

        return replace(jars, fill=fill)


def _unpack(build: Build, jar: Path) -> None:
    """Unpack a jar's ELF files at the paths that they have in it."""
    count = 0
    try:
        for member in archive.members(jar, jar.name):
            if member.is_elf:
                member.copy_to(_new_file(build, jar, member.path))
                count += 1
    except InputError as error:
        raise CellError(str(error)) from None
    if not count:
        raise CellError(f"{jar.name} holds no native library for Linux")
    build.manifest.env["HWMATRIX_JAR_LIBRARIES"] = f"{paths.FRAMEWORK}/{_FOLDER}"


def _new_file(build: Build, jar: Path, path: str) -> Path:
    if path.startswith("/") or ".." in PurePosixPath(path).parts:
        raise CellError(f"{jar.name} holds {path!a}, which leads out of it")
    file = build.files / _FOLDER / path
    if file.exists():
        raise CellError(f"more than one of its jars holds {path}")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch(0o755)
    return file
