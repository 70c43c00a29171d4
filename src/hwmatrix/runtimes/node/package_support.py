"""Lets `check`, `scan` and `bisect` try npm's packages and tarballs."""

import json
import re
import shutil
import subprocess
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hwmatrix.binaries.archive import NPM_SUFFIX
from hwmatrix.errors import CellError, InputError, NotPublishedError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import ARCHES
from hwmatrix.layers import paths
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.node import package_json
from hwmatrix.runtimes.node.client import Client, installer, satisfying
from hwmatrix.runtimes.node.interpreter import release_of
from hwmatrix.runtimes.node.package_json import FILE, NAME, About, read_json, read_tarball, table
from hwmatrix.runtimes.node.tree import MODULES, files_by_package, published
from hwmatrix.runtimes.package import (
    Dependencies,
    Installed,
    Installer,
    NamedPackage,
    PackageSupport,
    Platform,
    Program,
    uncached_build,
)

if TYPE_CHECKING:
    from hwmatrix.binaries.inventory import NativeFile

_WRITTEN = re.compile(rf"({NAME.pattern})(?:@(.+))?", re.ASCII)
_EXACT = re.compile(r"\d+\.\d+\.\d+(?:[-+][\w.+-]+)?")
_FOR_LINUX = re.compile(r"linux(?:musl)?[-_](x64|arm64)\b")
_PREFERRED = ("22", "24", "20")
_START = "import { createRequire } from 'node:module'; const require = createRequire(import.meta.url);\n"
"""With this, code may use both `import` and `require`."""
_LOAD = """\
for (const name of %s) {
  const isAddon = /[.]node$/.test((() => { try { return require.resolve(name) } catch { return '' } })());
  if (isAddon) require(name); else await import(name);
}
process.exit(0);
"""


class NpmPackages(PackageSupport):
    file_forms = f"npm's {NPM_SUFFIX} file"
    name_forms = "npm:NAME@VERSION"
    name_prefix = "npm:"
    suffix = NPM_SUFFIX
    runtime_versions = ("18", "20", "22", "24")
    runtime_binaries = ("node", "libnode")

    def parse_file(self, path: Path) -> NamedPackage | None:
        if not path.name.endswith(self.suffix):
            return None
        if not path.is_file():
            raise InputError(f"{path} does not exist")
        from hwmatrix.binaries import tar_archive  # A noxfile's Python has no zstd.

        try:
            deque(tar_archive.members(path), maxlen=0)  # Only its end shows that it is whole.
            about = read_tarball(path)
        except CellError as error:
            raise InputError(str(error)) from None
        arches = [arch for arch in ARCHES.values() if _is_for(about, arch)]
        if not arches:
            limits = {key: about[key] for key in ("os", "cpu") if key in about}
            raise InputError(f"{path} is for {json.dumps(limits)}, which no cell is")
        file, arch = path.absolute(), None if arches[1:] else arches[0]
        return NamedPackage(self, about["name"], "npm", str(file), about["version"], file, arch)

    def parse_name(self, text: str) -> NamedPackage | None:
        entry = text.removeprefix(self.name_prefix)
        if entry == text or not (found := _WRITTEN.fullmatch(entry)):
            return None
        version = found[2] if _EXACT.fullmatch(found[2] or "") else None
        cpu = _FOR_LINUX.search(found[1])
        arch = next((each for each in ARCHES.values() if cpu and _is_for({"cpu": cpu[1]}, each)), None)
        return NamedPackage(self, found[1], "npm", entry, version, arch=arch)

    def require_runnable(self, code: str) -> None:
        if node := shutil.which("node"):
            command = [node, "--input-type=module", "--check"]
            done = subprocess.run(
                command, input=code, capture_output=True, text=True, timeout=60, check=False
            )
            if mistake := re.search(r"(?m)^SyntaxError: .*", done.stderr):
                raise InputError(f"--run: that is not JavaScript: {mistake[0]}")

    def dependencies_among(
        self, file: NamedPackage, others: Sequence[NamedPackage], platform: Platform
    ) -> Dependencies:
        machine = package_json.Platform.of(platform.arch, "glibc" if platform.system.glibc else "musl")
        known = {each: read_tarball(each.file) for each in (file, *others) if each.file}
        found = [file]
        for package in found:
            names = _dependencies(known[package])
            found += [
                each
                for each, about in known.items()
                if each.name in names and each not in found and machine.takes(about)
            ]
        return Dependencies(found[1:])

    def install(self, installer: Installer, package: NamedPackage) -> Installed:
        """Install it for the first Node.js that can be had for the platform and that its `engines` allow."""
        asked = installer.platform.runtime_version
        outcomes: list[Installed | NotPublishedError] = []
        for version in [asked] if asked else _PREFERRED:
            try:
                layer = installer.layer(package, version)
            except NotPublishedError as error:
                outcomes.append(error)
                continue
            installed = Installed(
                replace(package, version=layer.manifest.packages[package.name].version), layer, version
            )
            if asked or _allows(installer.layers, _about(installed), version):
                return installed
            outcomes.append(installed)
        best = next((each for each in outcomes if isinstance(each, Installed)), outcomes[-1])
        if isinstance(best, NotPublishedError):
            raise best
        return best

    def write_program(self, installed: Installed, code: str | None, arch: Arch, folder: Path) -> Program:
        name, file = installed.package.name, folder / "check.mjs"
        if code:
            file.write_text(f"{_START * ('createRequire' not in code)}{code}\n", encoding="utf-8")
            return Program(file, "the code given with --run")
        loaded = [name] if _has_an_entry(installed) else _addons(installed)
        if not loaded:
            raise InputError(f"{name} has no module to load; give --run some JavaScript that uses it")
        file.write_text(_START + _LOAD % json.dumps(loaded), encoding="utf-8")
        return Program(file, f"import {name}" if loaded == [name] else f"loading the addons of {name}")

    def native_files(self, installed: Installed) -> Iterator["NativeFile"]:
        """Yield its own, or else those of its nearest dependencies that have any."""
        from hwmatrix.binaries.inventory import native_file

        files, top = files_by_package(installed.layer), installed.layer.files / MODULES
        names, seen, has_any = {installed.package.name}, set[str](), False
        while names and not has_any:
            for file in sorted(file for name in names for file in files.get(name, ())):
                for found in () if file.is_symlink() else native_file(file, str(file.relative_to(top))):
                    has_any = True
                    yield found
            seen |= names
            present = (top / name / FILE for name in names if name in files)
            names = {name for file in present for name in _dependencies(read_json(file))} - seen

    def at_version(self, package: NamedPackage, version: str) -> NamedPackage:
        return replace(package, entry=f"{package.name}@{version}", version=version)

    def published_versions(self, layers: LayerStore, package: NamedPackage, known: str) -> set[str]:
        about = published(uncached_build(layers), _client(layers), f"{package.name}@{known}") or {}
        versions = about.get("versions", known)
        return {*versions} if isinstance(versions, list) else {versions}

    def download(self, layers: LayerStore, package: NamedPackage) -> Path:
        """Fetch its tarball, and those of the optional packages that hold its code for Linux."""
        errand, client = uncached_build(layers), _client(layers)
        folder = errand.scratch / "tarballs"
        folder.mkdir()
        client.run(errand, "pack", f"--pack-destination={folder}", "--", package.entry)
        optional = table(read_tarball(next(folder.iterdir())), "optionalDependencies")
        if parts := [f"{name}@{spec}" for name, spec in optional.items() if _FOR_LINUX.search(name)]:
            client.run(errand, "pack", f"--pack-destination={folder}", "--", *parts)
        return folder


def _client(layers: LayerStore) -> Client:
    node = installer(layers)
    return Client(node, Path.cwd(), release_of(node))


def _is_for(about: About, arch: Arch) -> bool:
    return any(package_json.Platform.of(arch, libc).takes(about) for libc in ("glibc", "musl"))


def _dependencies(about: About) -> set[str]:
    return {*table(about, "dependencies"), *table(about, "optionalDependencies")}


def _about(installed: Installed) -> About:
    return read_json(installed.layer.files / MODULES / installed.package.name / FILE)


def _allows(layers: LayerStore, about: About, major: str) -> bool:
    wanted = str(table(about, "engines").get("node", ""))
    return not wanted or bool(
        satisfying(uncached_build(layers), installer(layers), wanted, [f"{major}.999.0"])
    )


def _has_an_entry(installed: Installed) -> bool:
    about, folder = _about(installed), installed.layer.files / MODULES / installed.package.name
    if exports := about.get("exports"):
        return not isinstance(exports, dict) or not all(key.startswith("./") for key in exports)
    return bool(about.get("main")) or any((folder / f"index.{end}").exists() for end in ("js", "node"))


def _addons(installed: Installed) -> list[str]:
    """List its own addons by their paths in a cell."""
    files = files_by_package(installed.layer)[installed.package.name]
    places = (file.relative_to(installed.layer.files) for file in sorted(files) if file.suffix == ".node")
    return [f"{paths.FRAMEWORK}/{place}" for place in places]
