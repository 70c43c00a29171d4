"""Installs each file that a package stands for, or notes why one cannot be installed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from hwmatrix.base.files import file_hash
from hwmatrix.commands.ad_hoc.harness import Harness
from hwmatrix.commands.ad_hoc.packages import PreparedPackage, prepare, runtime_for, with_known_libc
from hwmatrix.errors import CellError, InputError, NotPublishedError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.systems.registry import DEFAULT_SYSTEM, SYSTEMS
from hwmatrix.layers.systems.roots import system_layer
from hwmatrix.layers.systems.system import System
from hwmatrix.runtimes.package import Installed, NamedPackage, Platform
from hwmatrix.runtimes.system_runtime import SYSTEM


class Candidate(NamedTuple):
    """One thing to try: it is either prepared, or has a reason why it is not."""

    name: str
    arch: Arch | None
    prepared: PreparedPackage | None = None
    reason: str = ""
    """If it is prepared, this is why it is not on the platform that would have been the first choice."""
    is_asked_for: bool = True
    """It is False for what was only seen on the way, such as a published wheel for no system here."""


@dataclass(frozen=True)
class Installation:
    """Installs packages as the command line asks."""

    harness: Harness
    code: str | None
    system: System | None
    runtime_version: str | None

    def wanted(self, arch: Arch) -> Platform:
        """Return the platform of a package that names none itself."""
        return with_known_libc(
            self.harness, Platform(arch, self.system or DEFAULT_SYSTEM, self.runtime_version)
        )

    def systems(self, arch: Arch) -> list[System]:
        """List the systems to choose from, with the usual one first."""
        usual = self.wanted(arch).system
        others = (system for system in SYSTEMS.values() if system != usual and system.glibc)
        return [usual] if self.system or self.runtime_version == SYSTEM else [usual, *others]

    def every_file(self, package: NamedPackage, arch: Arch) -> Iterator[Candidate]:
        """Yield the file that an installer takes first, and then the release's other files."""
        first = prepare(self.harness, package, self.code, self.wanted(arch))
        installed = first.installed
        yield Candidate(installed.file_name or installed.package.framework, arch, first)
        if self.runtime_version:
            return
        try:
            others = package.support.other_files(
                self.harness.layers, installed, first.platform, self.systems(arch)
            )
        except CellError as error:
            yield Candidate(f"other files of {installed.package.framework}", arch, reason=str(error))
            return
        for name, platform in others.items():
            if isinstance(platform, str):
                yield Candidate(name, arch, reason=platform, is_asked_for=False)
            else:
                yield self._other_file(name, installed.package, platform)

    def local_file(
        self, name: str, file: NamedPackage, arch: Arch, beside: Sequence[NamedPackage]
    ) -> Candidate:
        """Install a file on the platform that it names, with those of the files `beside` that it needs."""
        support, refusals = file.support, []
        others = [other for other in beside if other.support is support]
        for platform in support.platforms_for(file, self.wanted(arch), self.systems(arch)):
            needed = tuple(other.entry for other in support.dependencies_among(file, others, platform))
            try:
                prepared = self._prepare(replace(file, companions=file.companions + needed), platform)
            except NotPublishedError as error:
                refusals.append(f"{_describe(file, platform)}: {error}")
            else:
                _require_same_bytes(file, prepared.installed)
                return Candidate(name, arch, prepared, refusals[0] if refusals else "")
        return Candidate(name, arch, reason=refusals[-1])

    def _other_file(self, name: str, package: NamedPackage, platform: Platform) -> Candidate:
        try:
            prepared = self._prepare(package, platform)
        except (NotPublishedError, InputError) as error:
            return Candidate(name, platform.arch, reason=f"{_describe(package, platform)}: {error}")
        if prepared.installed.file_name != name:
            reason = (
                f"{_describe(package, platform)}: the installer took {prepared.installed.file_name} instead"
            )
            return Candidate(name, platform.arch, reason=reason)
        return Candidate(name, platform.arch, prepared)

    def _prepare(self, package: NamedPackage, platform: Platform) -> PreparedPackage:
        """Prepare a package. Raise NotPublishedError if it, its runtime or its system is not to be had."""
        layers = self.harness.layers
        if platform.runtime_version and platform.runtime_version != SYSTEM:
            runtime_for(package).layer(layers, platform.runtime_version, platform.arch)
        try:
            system_layer(layers, platform.system, platform.arch, Path.cwd())
        except CellError as error:  # An old release disappears from the mirrors piece by piece.
            raise NotPublishedError(str(error).partition("\n")[0]) from None
        return prepare(self.harness, package, self.code, platform)


def _require_same_bytes(file: NamedPackage, installed: Installed) -> None:
    """Refuse a layer that lacks this very file. A recipe reads a path as a glob, which may match another."""
    hashes = {package.sha256 for package in installed.layer.manifest.packages.values()}
    if file.file and file_hash(file.file) not in hashes:
        raise CellError(f"another file than {file.file} was installed; move it to a path without *, ? or [")


def _describe(package: NamedPackage, platform: Platform) -> str:
    runtime = (
        f"{runtime_for(package).axis.title} {platform.runtime_version} on "
        if platform.runtime_version
        else ""
    )
    return runtime + platform.system.name
