"""Installs a tree of packages into a layer, without their scripts, and pins all of it."""

import base64
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from hwmatrix.base.files import file_hash, remove_tree, tree_hash
from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build, Manifest, ToolError, require_unchanged
from hwmatrix.layers.store import Layer
from hwmatrix.runtimes.node.client import Client, cache_of, project_of, satisfying
from hwmatrix.runtimes.node.package_json import FILE, About, Platform, read_json, table

MODULES = "node_modules"

_LISTING = "npm-packages.json"
_ABSENT = "absent "
_OPTIONS = (
    *(
        "--package-lock",
        "--no-package-lock-only",
        "--lockfile-version=3",
        "--omit-lockfile-registry-resolved",
    ),
    *("--include=optional", "--include=dev", "--include=peer", "--install-strategy=hoisted", "--bin-links"),
    "--force",  # Without it, npm holds a package that is not optional against the host.
)
_ELSEWHERE = re.compile(
    r"(?:^|[/_-])(?:darwin|win32|windows|android|(?:free|open|net)bsd|openharmony|sunos|aix)\b"
)
_INSTALL_EVENTS = ("preinstall", "install", "postinstall")


class OwnTarball(NamedTuple):
    name: str
    path: str
    """Relative to the folder of the matrix file."""
    sha256: str


@dataclass(frozen=True)
class Wanted:
    published: Mapping[str, str]
    """A version, a range or a tag for each name."""
    own: tuple[OwnTarball, ...]
    tools: Mapping[str, str]
    """A project's `devDependencies`."""
    overrides: Mapping[str, Any]
    preferred: Mapping[str, str]
    """The versions that the project's package-lock.json has, by place."""


class Installed(BaseModel):
    place: str
    """Its folder in the layer, such as node_modules/a/node_modules/b."""
    name: str
    """Its name in `resolved`."""
    is_named: bool
    """Whether the recipe names it."""
    is_tool: bool
    """Whether only `devDependencies` lead to it."""
    has_scripts: bool


class _Listing(BaseModel):
    packages: list[Installed]


def installed_packages(layer: Layer) -> list[Installed]:
    file = layer.files / _LISTING
    return _Listing.model_validate_json(file.read_bytes()).packages if file.exists() else []


def files_by_package(layer: Layer) -> dict[str, list[Path]]:
    """List each package's files, with those that it bundles and those that its install script made."""
    names = {str(layer.files / each.place): each.name for each in installed_packages(layer)}
    found: dict[str, list[Path]] = {name: [] for name in names.values()}
    for top, name in names.items():
        for parent, folders, files in os.walk(top):
            folders[:] = [each for each in folders if f"{parent}/{each}" not in names and each != ".bin"]
            found[name] += (Path(parent, each) for each in files)
    return found


def absent_packages(manifest: Manifest) -> list[str]:
    """List the optional packages that the registry did not have, each with its range."""
    return [
        name.removeprefix(f"npm:{_ABSENT}") for name in manifest.pins if name.startswith(f"npm:{_ABSENT}")
    ]


def versions_by_place(lock: About) -> dict[str, str]:
    """Read a package-lock.json of any format. A package under another name has `npm:NAME@VERSION`."""

    def nested(parent: str, about: About) -> Iterator[tuple[str, About]]:
        for name, entry in table(about, "dependencies").items():
            if isinstance(entry, dict):
                yield f"{parent}{MODULES}/{name}", entry
                yield from nested(f"{parent}{MODULES}/{name}/", entry)

    found = {}
    for place, entry in (table(lock, "packages") or dict(nested("", lock))).items():
        if place.startswith(f"{MODULES}/") and isinstance(entry, dict) and _is_from_a_registry(entry):
            is_alias = entry.get("name", _name_at(place)) != _name_at(place)
            found[place] = f"npm:{entry['name']}@{entry['version']}" if is_alias else entry["version"]
    return found


def _is_from_a_registry(entry: About) -> bool:
    is_release = re.match(r"\d|npm:", str(entry.get("version", "")))
    is_registrys = "/-/" in str(entry.get("resolved", "/-/")) or "/download/" in str(entry["resolved"])
    return bool(is_release and is_registrys and not entry.get("inBundle") and not entry.get("bundled"))


def install_tree(build: Build, client: Client, wanted: Wanted, platform: Platform) -> None:
    project = project_of(build)
    project.mkdir()
    named = dict(wanted.published)
    for number, tarball in enumerate(wanted.own):
        copy = shutil.copyfile(client.folder / tarball.path, project / f"own-{number}.tgz")
        require_unchanged(client.folder / tarball.path, tarball.sha256, file_hash(copy))
        named[tarball.name] = f"file:{copy.name}"
    tools = {name: spec for name, spec in wanted.tools.items() if name not in named}
    overrides = {name: spec for name, spec in wanted.overrides.items() if name not in named}
    root = {"private": True, "dependencies": named, "devDependencies": tools, "overrides": overrides}
    (project / FILE).write_text(json.dumps(root))
    pins = {place: pin for place, pin in build.pins("npm").items() if not place.startswith(_ABSENT)}
    preferred = {place: pin for place, pin in wanted.preferred.items() if _top_of(place) not in named}
    tree = _Tree(build, client, platform, pins or preferred)
    if lacking := tree.lacking():  # npm never adds an optional package to a lock from another machine.
        tree = _Tree(build, client, platform, tree.versions | lacking)
        lacking = tree.lacking()
    if lacking:
        names = ", ".join(f"{_name_at(place)}@{version}" for place, version in lacking.items())
        raise ToolError(
            f"npm did not install {names}, which is optional but is for {platform}. Its download may have"
            " failed; run again"
        )
    listing = _Listing(packages=list(tree.record(wanted)))
    (build.files / _LISTING).write_text(listing.model_dump_json())
    (project / MODULES).mkdir(exist_ok=True)
    (project / MODULES / ".package-lock.json").unlink(missing_ok=True)  # It may name a registry.
    (project / MODULES).rename(build.files / MODULES)
    build.manifest.program_path.append(f"{paths.FRAMEWORK}/{MODULES}/.bin")
    for name in named:  # A package for one platform holds a program, and leaves it to another to declare it.
        folder = build.files / MODULES / name
        if (folder / "bin").is_dir() and "bin" not in read_json(folder / FILE):
            build.manifest.program_path.append(f"{paths.FRAMEWORK}/{MODULES}/{name}/bin")


def lock_with(versions: Mapping[str, str]) -> dict[str, Any]:
    """Write a package-lock.json of the first format. That needs only versions, and npm looks up the rest."""
    entries: dict[str, dict[str, Any]] = {"": {"lockfileVersion": 1, "requires": True}}
    for place, version in sorted(versions.items()):
        if (parent := entries.get(_parent_of(place))) is not None:
            entries[place] = parent.setdefault("dependencies", {})[_name_at(place)] = {"version": version}
    return entries[""]


def _name_at(place: str) -> str:
    return f"/{place}".rpartition(f"/{MODULES}/")[2]


def _parent_of(place: str) -> str:
    return place.rpartition(f"/{MODULES}/")[0]


def _top_of(place: str) -> str:
    return _name_at(place.partition(f"/{MODULES}/")[0])


class _Tree:
    """One run of `npm install`: what it resolved, held against what it put on the disk."""

    def __init__(self, build: Build, client: Client, platform: Platform, known: Mapping[str, str]) -> None:
        self._build, self._client, self._platform, self._top = build, client, platform, project_of(build)
        remove_tree(self._top / MODULES)
        if known:
            (self._top / "package-lock.json").write_text(json.dumps(lock_with(known)))
        machine = (f"--{key}={value}" for key, value in platform._asdict().items())
        client.run(build, "install", *_OPTIONS, *machine)
        lock = read_json(self._top / "package-lock.json")
        self.versions, resolved = versions_by_place(lock), table(lock, "packages")
        self._resolved: dict[str, About] = {
            place: each for place, each in resolved.items() if "version" in each
        }
        self._unfit: set[str] = set()
        for place, entry in resolved.items():
            if entry.get("link"):
                raise CellError(
                    f"{_name_at(place)} is a dependency on a folder, which no user of the package has;"
                    " depend on a version of it, and list its .tgz under `npm`"
                )
        present = (place for place in self._resolved if place and (self._top / place / FILE).is_file())
        self._present = {place: read_json(self._top / place / FILE) for place in present}
        self._drop_what_does_not_fit()

    def _drop_what_does_not_fit(self) -> None:
        """Go by each package's own file, since registries often leave `libc` out of what they tell npm."""
        for place, about in list(self._present.items()):
            if self._platform.takes(about) or self._resolved[place].get("inBundle"):
                continue
            if not self._resolved[place].get("optional"):
                limits = {key: about[key] for key in Platform._fields if key in about}
                raise NotPublishedError(
                    f"{_name_at(place)} is for {json.dumps(limits)}, not {self._platform}"
                )
            self._unfit.add(place)
        for place in list(self._present):
            if any(f"{place}/".startswith(f"{each}/") for each in self._unfit):
                del self._present[place]
                remove_tree(self._top / place)

    def lacking(self) -> dict[str, str]:
        """Find the optional packages that should be there, by place. npm hides a failed download."""
        found: dict[str, str] = {}
        for place, about in self._present.items():
            for name, spec in table(about, "optionalDependencies").items():
                if (resolved := self._lookup(place, name)) is None:
                    if version := self._version_to_add(name, spec):
                        is_free = found.get(f"{MODULES}/{name}", version) == version
                        found[f"{'' if is_free else f'{place}/'}{MODULES}/{name}"] = version
                elif resolved not in self._present and not self._is_left_out(resolved, set()):
                    found[resolved] = self._resolved[resolved]["version"]
        return found

    def _lookup(self, place: str, name: str) -> str | None:
        """Find the package that `require(name)` would give to the one at a place."""
        candidate = f"{place}/{MODULES}/{name}".lstrip("/")
        if candidate in self._resolved:
            return candidate
        return self._lookup(_parent_of(place), name) if place else None

    def _is_left_out(self, place: str, seen: set[str]) -> bool:
        """Say whether a package, or one that it cannot do without, is not for this cell."""
        entry = self._resolved[place]
        needed = {self._lookup(place, name) for name in table(entry, "dependencies")} - seen
        seen.add(place)
        missing = (each for each in needed if each and each not in self._present)
        return (
            place in self._unfit
            or not self._fits(entry)
            or any(self._is_left_out(each, seen) for each in missing)
        )

    def _fits(self, about: About) -> bool:
        engine = str(table(about, "engines").get("node", ""))
        return self._platform.takes(about) and (
            not engine or bool(satisfying(self._build, self._client.node, engine, [self._client.as_version]))
        )

    def _version_to_add(self, name: str, spec: str) -> str | None:
        """Look up a package that npm did not resolve, unless it is for other cells or no user gets it."""
        if _ELSEWHERE.search(name):
            return None
        if (about := published(self._build, self._client, f"{name}@{spec}")) is None:
            self._build.manifest.pins[f"npm:{_ABSENT}{name}@{spec}"] = "unpublished"
        return about["version"] if about and self._fits(about) else None

    def record(self, wanted: Wanted) -> Iterator[Installed]:
        manifest, own = self._build.manifest, {tarball.name: tarball for tarball in wanted.own}
        manifest.pins |= {f"npm:{place}": version for place, version in self.versions.items()}
        for place, about in self._present.items():
            entry, name, version = self._resolved[place], _name_at(place), str(about.get("version", ""))
            is_top, is_tool = not _parent_of(place), bool(entry.get("dev"))
            if entry.get("inBundle"):
                continue
            if name in own and not is_top and not is_tool:
                raise CellError(
                    f"{_name_at(_parent_of(place))} would run the registry's {name} {version}, and not"
                    f" {own[name].path}; give that the version which it asks for"
                )
            key = name if is_top else f"{name}@{version}"
            if key in own:
                self._build.record(key, version, own[key].sha256, Path(own[key].path).name, own[key].path)
                manifest.local.append(key)
            elif tarball := self._download_of(entry):
                file = f"{about.get('name', name)}-{version}.tgz".removeprefix("@").replace("/", "-")
                self._build.record(key, version, file_hash(tarball), file)
            else:
                self._build.record(key, version, tree_hash(self._top / place))
            compiles = (self._top / place / "binding.gyp").exists() and about.get("gypfile") is not False
            yield Installed(
                place=place,
                name=key,
                is_named=key in own or key in wanted.published,
                is_tool=is_tool,
                has_scripts=compiles or any(table(about, "scripts").get(each) for each in _INSTALL_EVENTS),
            )

    def _download_of(self, entry: About) -> Path | None:
        """Find a package's tarball in npm's cache, where it lies under the hash that the registry gave."""
        for each in str(entry.get("integrity", "")).split():
            kind, _, encoded = each.partition("-")
            name = base64.b64decode(encoded).hex()
            file = cache_of(self._build) / "_cacache/content-v2" / kind / name[:2] / name[2:4] / name[4:]
            if file.is_file():
                return file
        return None


def published(build: Build, client: Client, wanted: str) -> About | None:
    """Ask the registry for the package.json of the newest release that fits `name@range`."""
    try:
        output = client.run(build, "view", "--json", "--", wanted)
    except NotPublishedError:
        return None
    start = re.search(r"(?m)^[\[{]", output)
    answer = json.JSONDecoder().raw_decode(output, start.start())[0] if start else []
    return (answer[-1] if answer else None) if isinstance(answer, list) else answer
