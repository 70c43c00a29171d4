"""The `npm` source: published packages, the user's own tarballs, and a project's dev dependencies."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from hwmatrix.base.document import OneOrMany
from hwmatrix.base.files import file_hash
from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.layers.build import Build, Manifest
from hwmatrix.layers.fetch.local import find_local, relative_path
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.node.client import Client, installer
from hwmatrix.runtimes.node.interpreter import node_on, release_of
from hwmatrix.runtimes.node.package_json import FILE, NAME, Platform, read_json, read_tarball, table
from hwmatrix.runtimes.node.scripts import Choice
from hwmatrix.runtimes.node.tree import (
    OwnTarball,
    Wanted,
    absent_packages,
    install_tree,
    published,
    versions_by_place,
)
from hwmatrix.runtimes.source import Request, Source, Target, with_examples

TARBALLS = (".tgz", ".tar.gz")
LOCK_FILES = ("npm-shrinkwrap.json", "package-lock.json")

_RANGE = r"(?!\.)[\w.+^~<>=*| -]+"
_ENTRY = re.compile(rf"({NAME.pattern})(?:@({_RANGE}))?", re.ASCII)
_FROM_A_REGISTRY = re.compile(rf"(npm:{NAME.pattern}@?)?({_RANGE})?", re.ASCII)
_TAG = re.compile(r"(?![vxX](\W|\d|$))[A-Za-z]")


def _is_project(entry: str) -> bool:
    return entry.rpartition("/")[2] == FILE


def _is_path(entry: str) -> bool:
    return entry.endswith(TARBALLS) or _is_project(entry)


def _check_entry(text: str) -> str:
    example = with_examples(text)
    if "://" in text or not (_is_path(text) or _ENTRY.fullmatch(example)):
        raise ValueError(
            f"'{text}' is no npm package; write it as in @scope/name@1.2.3, dist/*.tgz, or package.json for"
            " that file's dev dependencies"
        )
    return text


class Npm(Source, frozen=True):
    npm: OneOrMany[Annotated[str, AfterValidator(_check_entry)]] = []
    npm_scripts: dict[str, Choice] = {}

    def local_patterns(self) -> list[str]:
        return [entry for entry in self.npm if entry.endswith(TARBALLS)]

    def input_paths(self, folder: Path) -> list[Path]:
        projects = [folder / entry for entry in self.npm if _is_project(entry)]
        files = (project.with_name(name) for project in projects for name in (FILE, *LOCK_FILES))
        return list(filter(Path.is_file, files))

    def check_entry(self, entry: str, folder: Path) -> None:
        try:
            if _is_project(entry):
                read_json(folder / entry)
        except CellError as error:
            raise ValueError(str(error)) from None

    def request(self, layers: LayerStore, target: Target) -> Request:
        if not self.npm:
            return Request(lambda build: None)
        platform = platform_of(target)
        wanted = layers.once(
            (Npm, target.folder, platform, *self.npm), lambda: self._wanted(target.folder, platform)
        )
        version = release_of(cells_node(layers, target))
        client = Client(installer(layers), target.folder, version)

        def fill(build: Build) -> None:
            install_tree(build, client, wanted, platform)

        def recheck(errand: Build, stored: Manifest) -> bool:
            return not any(published(errand, client, each) for each in absent_packages(stored))

        return Request(
            fill,
            published=[dict(wanted.published), wanted.tools, wanted.overrides, wanted.preferred],
            local=[wanted.own, version],
            floating=layers.wants_newest or any(map(_TAG.match, wanted.published.values())),
            recheck=recheck,
        )

    def _wanted(self, folder: Path, platform: Platform) -> Wanted:
        entries = [_parse_entry(each) for each in self.npm if not _is_path(each)]
        own = [
            each for pattern in self.local_patterns() for each in _fitting_tarballs(folder, pattern, platform)
        ]
        own = list(dict.fromkeys(own))
        names = [*(name for name, _ in entries), *(tarball.name for tarball in own)]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise CellError(f"`npm` names a package twice, {twice}; keep one version of each")
        wanted = Wanted(dict(entries), tuple(own), {}, {}, {})
        for project in (folder / entry for entry in self.npm if _is_project(entry)):
            about, lock = (
                read_json(project),
                next(filter(Path.is_file, map(project.with_name, LOCK_FILES)), None),
            )
            overrides = {
                name: spec for name, spec in table(about, "overrides").items() if "$" not in str(spec)
            }
            wanted = replace(
                wanted,
                tools={**wanted.tools, **dev_dependencies(table(about, "devDependencies"))},
                overrides={**wanted.overrides, **overrides},
                preferred={**wanted.preferred, **(versions_by_place(read_json(lock)) if lock else {})},
            )
        return wanted


def dev_dependencies(listed: dict[str, object]) -> dict[str, str]:
    """Pick those that come from a registry, and not from git, a folder or a workspace."""
    specs = {name: str(spec) for name, spec in listed.items() if NAME.fullmatch(name)}
    return {
        name: spec for name, spec in specs.items() if _FROM_A_REGISTRY.fullmatch(spec) and not _is_path(spec)
    }


def platform_of(target: Target) -> Platform:
    return Platform.of(target.arch, target.libc.family if target.libc else "glibc")


def cells_node(layers: LayerStore, target: Target) -> Layer:
    assert target.system
    own = target.system_runtime
    return own.layer if own else node_on(layers, target.runtime_version, target.system, target.arch)


def _parse_entry(entry: str) -> tuple[str, str]:
    if not (found := _ENTRY.fullmatch(entry)):
        raise CellError(f"'{entry}' is no npm package with a version, a range or a tag")
    return found[1], found[2] or "*"


def _fitting_tarballs(folder: Path, pattern: str, platform: Platform) -> Iterator[OwnTarball]:
    """Yield one tarball of each package among a pattern's matches, without those for other machines."""
    files, fitting = find_local(folder, pattern), defaultdict(list)
    for file in files:
        if platform.takes(about := read_tarball(file)):
            fitting[about["name"]].append(
                OwnTarball(about["name"], relative_path(folder, file), file_hash(file))
            )
    if not fitting:
        raise NotPublishedError(f"none of {', '.join(file.name for file in files)} is for {platform}")
    for name, tarballs in fitting.items():
        if len({each.sha256 for each in tarballs}) > 1:
            listed = ", ".join(each.path for each in tarballs)
            raise CellError(f"'{pattern}' matches several builds of {name}, so delete the old ones: {listed}")
        yield tarballs[0]
