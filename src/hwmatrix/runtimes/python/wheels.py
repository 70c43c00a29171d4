"""The `pip` source: requirements and local wheels, which uv installs."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pydantic import AfterValidator

from hwmatrix.axes.framework import FLOATING, parse_framework
from hwmatrix.base.document import OneOrMany
from hwmatrix.base.files import file_hash
from hwmatrix.errors import CellError
from hwmatrix.layers.build import Build, Manifest, fallback_note, require_unchanged
from hwmatrix.layers.fetch.local import relative_path
from hwmatrix.layers.fetch.uv_settings import read_uv_settings
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.python.interpreter import python_layer
from hwmatrix.runtimes.python.local_wheels import fitting_wheels
from hwmatrix.runtimes.python.resolution import ResolvedFile, Resolver, local_path
from hwmatrix.runtimes.python.restaging import is_still_published, record_origins
from hwmatrix.runtimes.python.wheel_platform import WheelPlatform
from hwmatrix.runtimes.source import Request, Source, Target, with_examples

_FLOATING_PIN = re.compile(rf"==\s*({'|'.join(FLOATING)})\b")


def is_local_wheel(entry: str) -> bool:
    return "://" not in entry and (entry.endswith((".whl", "*")) or entry.startswith((".", "/", "~")))


def _check_requirement(text: str) -> str:
    example = with_examples(text)
    try:
        if not is_local_wheel(example):
            Requirement(example)
    except InvalidRequirement:
        raise ValueError(
            f"'{text}' is neither a requirement, like numpy==2.3.5, nor a path to a .whl"
        ) from None
    return text


class Pip(Source, frozen=True):
    pip: OneOrMany[Annotated[str, AfterValidator(_check_requirement)]] = []
    no_deps: bool = False

    def local_patterns(self) -> list[str]:
        return list(filter(is_local_wheel, self.pip))

    def request(self, layers: LayerStore, target: Target) -> Request:
        platform, version = WheelPlatform.of(target), parse_framework(target.framework).version
        published = [entry for entry in self.pip if not is_local_wheel(entry)]
        requirements = [_FLOATING_PIN.sub("", entry) for entry in published]
        wheels = [w for each in self.local_patterns() for w in fitting_wheels(target.folder, each, platform)]
        own_files = {
            wheel.resolve(): (relative_path(target.folder, wheel), file_hash(wheel))
            for wheel in (*wheels, *_named_by_file_url(requirements))
        }

        def fill(build: Build) -> None:
            if not self.pip:
                return
            resolver = Resolver(build, build.files, platform)
            options = ["--no-deps"] * self.no_deps + ["--prerelease=allow"] * (version == "pre")
            files = resolver.resolve(
                [*requirements, *(wheel.absolute().as_uri() for wheel in wheels)], options
            )
            _record(build, files, own_files)
            resolver.install(files)
            _require_installed(build, files, requirements)
            if version in FLOATING and not build.locked and read_uv_settings().is_offline:
                build.notes.append(fallback_note(build.name))

        def recheck(errand: Build, stored: Manifest) -> bool:
            python = python_layer(layers, target.runtime_version).files / "bin" / "python"
            return is_still_published(Resolver(errand, python, platform, retries=False), stored)

        return Request(
            fill,
            published=[published, self.no_deps],
            local=list(own_files.values()),
            floating=version in FLOATING,
            recheck=recheck,
        )


def _named_by_file_url(requirements: Sequence[str]) -> Iterator[Path]:
    """Yield the file of each `name @ file://...`. It is left to uv to report one that is missing."""
    urls = (found[1] for text in requirements if (found := re.search(r"@\s*(file:\S+)", text)))
    return (path for path in map(local_path, urls) if path and path.is_file())


def _record(build: Build, files: Sequence[ResolvedFile], own_files: dict[Path, tuple[str, str]]) -> None:
    others = []
    for file in files:
        path = None
        if file.path and file.path.resolve() in own_files:
            path, sha256 = own_files[file.path.resolve()]
            require_unchanged(file.path, sha256, file.sha256)
        else:
            others.append(file)
        build.record(file.package, file.version, file.sha256, file.name, path)
        if file.path and file.is_direct:
            build.manifest.local.append(file.package)
        else:
            build.manifest.pins[f"pypi:{file.package}"] = file.version
    record_origins(build, others)


def _require_installed(build: Build, files: Sequence[ResolvedFile], requirements: Sequence[str]) -> None:
    """Hold what the environment now has against what was resolved, and against what the recipe asked for."""
    folders = (
        path.stem.rpartition("-") for path in build.files.glob("lib/python*/site-packages/*.dist-info")
    )
    installed = {canonicalize_name(name): version for name, _, version in folders}
    wanted = [*map(Requirement, requirements), *(Requirement(f"{f.package}=={f.version}") for f in files)]
    for requirement in wanted:
        version = installed.get(canonicalize_name(requirement.name))
        if version is None and not requirement.marker:
            raise CellError(f"the recipe asks for {requirement}, but it was not installed")
        if (
            version
            and not requirement.marker
            and not requirement.specifier.contains(version, prereleases=True)
        ):
            raise CellError(f"the recipe asks for {requirement}, but {version} was installed")
