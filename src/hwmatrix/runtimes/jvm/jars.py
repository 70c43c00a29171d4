"""The jars of a framework's layer, and the source for those that the user built."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hwmatrix.base.document import OneOrMany
from hwmatrix.base.files import file_hash
from hwmatrix.binaries.archive import own_members
from hwmatrix.errors import InputError
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build, Manifest, require_unchanged
from hwmatrix.layers.fetch.local import relative_path
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.jvm.hidden_files import ALL_CODE, ClassPath
from hwmatrix.runtimes.jvm.rival_jars import distinct_jars
from hwmatrix.runtimes.runtime import PackedLibrary
from hwmatrix.runtimes.source import PathPattern, Request, Source, Target

_RANDOM_PART = re.compile(r"[0-9a-f]{8}")


class LocalJars(Source, frozen=True):
    jars: OneOrMany[PathPattern] = []

    def local_patterns(self) -> list[str]:
        return self.jars

    def may_provide(self, word: str) -> bool:
        return bool(self.jars)  # The name of a jar does not tell what is in it.

    def request(self, layers: LayerStore, target: Target) -> Request:
        jars = [jar for pattern in self.jars for jar in distinct_jars(target.folder, pattern)]
        found = {jar: (relative_path(target.folder, jar), file_hash(jar)) for jar in jars}

        def fill(build: Build) -> None:
            class_path = ClassPath()
            for number, (jar, (path, sha256)) in enumerate(found.items()):
                require_unchanged(jar, sha256, add_jar(build, jar, f"local-{number}"))
                class_path.require_visible(jar, path, ALL_CODE)
                class_path.add(jar, path)
                name = path if jar.name in build.manifest.packages else jar.name
                build.record(name, "local", sha256, jar.name, path)
                build.manifest.local.append(name)

        return Request(fill, local=list(found.values()))


def add_jar(build: Build, jar: Path, group: str) -> str:
    """Copy a jar into the layer, put it at the end of the class path, and return the hash of the copy."""
    (build.files / group).mkdir(exist_ok=True)
    shutil.copyfile(jar, build.files / group / jar.name)
    build.manifest.class_path.append(f"{paths.FRAMEWORK}/{group}/{jar.name}")
    return file_hash(build.files / group / jar.name)


def installed_jars(layer: Layer) -> Iterator[tuple[str, Path]]:
    """Yield each jar of a layer's class path, in order, with the name of its package."""
    return jars_in(layer.files, layer.manifest)


def jars_in(files: Path, manifest: Manifest) -> Iterator[tuple[str, Path]]:
    """Do as `installed_jars` does, for a layer that may still be under construction."""
    local = {f"local-{number}": name for number, name in enumerate(manifest.local)}
    published = {(name.split(":")[0], package.file): name for name, package in manifest.packages.items()}
    for entry in manifest.class_path:
        jar = files / PurePosixPath(entry).relative_to(paths.FRAMEWORK)
        if name := local.get(jar.parent.name) or published.get((jar.parent.name, jar.name)):
            yield name, jar


def find_packed_library(framework: Layer, name: str) -> PackedLibrary | None:
    """Find a library in a framework's jars. A loader may have added a random part to its name."""
    found = []
    for package, jar in installed_jars(framework):
        with suppress(InputError):
            for member in own_members(jar):
                stem, is_library, _ = (base := PurePosixPath(member.path).name).partition(".so")
                if is_library and len(stem) > len("lib") and stem.removeprefix("lib") in name:
                    found.append((base == name, len(stem), package, jar, member.path))
    if not found:
        return None
    best = is_exact, _, package, jar, entry = max(found)
    if not (is_exact or _RANDOM_PART.search(name)):
        return None
    is_unique = sum(each[:2] == best[:2] for each in found) == 1
    return PackedLibrary(package, jar, entry if is_unique else None)
