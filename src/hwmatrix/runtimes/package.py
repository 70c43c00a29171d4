"""What a runtime offers so that `check` and `bisect` can try its packages without a matrix file."""

import re
import tempfile
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hwmatrix.errors import InputError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import Build, Manifest
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.layers.systems.system import System

if TYPE_CHECKING:
    from hwmatrix.binaries.inventory import NativeFile


@dataclass(frozen=True)
class NamedPackage:
    """A package as the command line names it, such as a wheel, a requirement or a Maven coordinate."""

    support: "PackageSupport"
    name: str
    """Its name in a result's `resolved`, without any classifier."""
    recipe_key: str
    entry: str
    """What a recipe lists under `recipe_key` to install it."""
    version: str | None = None
    """Its version, if it stands for exactly one."""
    file: Path | None = None
    """Where it is, if it is one of the user's own files."""
    arch: Arch | None = None
    """The architecture that it is built for, if it says so."""
    companions: tuple[str, ...] = ()
    """The packages to install beside it, as typed. In them, `{version}` stands for its own version."""
    list_file: Path | None = None
    """The file given with `-r`, if this stands for that whole file or for one of the packages in it."""

    @property
    def framework(self) -> str:
        """Return its value on the `framework` axis."""
        name = re.sub(r"[^\w.-]+", "-", self.name.rpartition(":")[2], flags=re.ASCII).strip("._-")
        return "@".join(filter(None, (name or "package", self.version)))


class Platform(NamedTuple):
    """All that decides which files of a package get installed."""

    arch: Arch
    system: System
    runtime_version: str | None = None
    """It is None where the choice is left to the runtime's `PackageSupport`."""
    root: "BuiltSystem | None" = None
    """It is there for a system whose own runtime may be asked for."""


@dataclass(frozen=True)
class BuiltSystem:
    """The layer of a platform's system."""

    digest: str
    layer: Layer = field(compare=False)
    layers: LayerStore = field(compare=False)


@dataclass(frozen=True)
class Installer:
    """Installs packages for one platform."""

    layers: LayerStore
    platform: Platform
    layer: Callable[[NamedPackage, str], Layer]
    """Return the layer with a package and its companions, given a version of the runtime."""


class Installed(NamedTuple):
    package: NamedPackage
    """The package, now with the version and the companions that were chosen for it."""
    layer: Layer
    runtime_version: str | None = None
    """The version of the runtime that the layer was built for. It is None if any version can use it."""

    @property
    def file_name(self) -> str | None:
        """Return the name of the package's own file in the layer, if the layer recorded it."""
        recorded = self.layer.manifest.packages.get(self.package.name)
        return recorded.file if recorded else None


class Dependencies(NamedTuple):
    """What a local file needs."""

    local: Sequence[NamedPackage] = ()
    published: Sequence[str] = ()
    """The rest, as the command line would name them. Their own dependencies are not listed."""


class Program(NamedTuple):
    """The program that tries a package in a cell."""

    file: Path
    evidence: str
    """What the program has done when it passes, such as "import numpy"."""


class Reported(NamedTuple):
    """What a user's crash report shows of one runtime."""

    recipe_key: str
    packages: Sequence[str]
    """The packages that it names, as a recipe lists them."""
    loads: Sequence[str]
    """The modules or classes that were running."""
    runtime_version: str | None
    file_name: str
    program: str
    """The text of a reproducer that loads those modules or classes, and then prints `REPLAY_ENDED`."""


REPLAY_ENDED = "the replay reached its end"


class PackageSupport(ABC):
    """Recognises, installs and loads the packages of one runtime."""

    file_forms: str
    """The files that it recognises, as an error message lists them: "a .whl file"."""
    name_forms: str = ""
    """The names that it recognises, likewise: "a requirement such as numpy==2.3.5"."""
    name_prefix: str = ""
    """What the command line writes before an entry of a recipe, as in `npm:sharp`, if anything."""
    suffix: str | None = None
    """The ending by which its files are found in a folder."""
    runtime_versions: Sequence[str] = ()
    """The versions of the runtime that are worth trying, oldest first."""
    runtime_binaries: tuple[str, ...] = ()
    """How the names of the runtime's own binaries begin. A package is not blamed for a crash in them."""
    unpacks_itself: bool = False
    """Whether a package unpacks its own libraries, which the program that only loads them does for it."""

    def parse_file(self, path: Path) -> NamedPackage | None:
        """Read a path as a package, or return None if it is not a file of this runtime's kind."""
        return None

    def parse_name(self, text: str) -> NamedPackage | None:
        """Read the name of a published package, or return None if this runtime does not write names so."""
        return None

    def parse_list(self, path: Path) -> NamedPackage | None:
        """Read the file given with `-r` as one package that installs all that the file lists."""
        return None

    def members_of(self, listing: NamedPackage, platform: Platform) -> Sequence[tuple[NamedPackage, bool]]:
        """List the packages in a result of `parse_list`, each with whether it is meant for the platform."""
        return ()

    def recipe_entries(self, package: NamedPackage) -> list[str]:
        """Return what a recipe lists under the package's `recipe_key`."""
        return [package.entry]

    def require_installable(self, package: NamedPackage) -> None:
        """Raise InputError if the package is not named fully enough to be installed."""
        return

    def require_runnable(self, code: str) -> None:
        """Raise InputError for a mistake in `--run`. It would fail on every CPU, and look like an answer."""
        return

    def require_loadable(self, installed: Installed, platform: Platform) -> None:
        """Raise InputError if, without `--run`, its program cannot tell what to load on this platform."""
        return

    def platforms_for(
        self, file: NamedPackage, wanted: Platform, systems: Sequence[System]
    ) -> list[Platform]:
        """List the platforms that a local file is made for, the most exact first, or raise InputError.

        Each has the architecture of `wanted`, its runtime version if it has one, and one of `systems`.
        """
        return [wanted]

    def dependencies_among(
        self, file: NamedPackage, others: Sequence[NamedPackage], platform: Platform
    ) -> Dependencies:
        """Find what a local file needs. The `others` are local files, which stand in for published ones."""
        return Dependencies()

    def install(self, installer: Installer, package: NamedPackage) -> Installed:
        """Install a package, choosing the version of the runtime if the platform leaves it open."""
        version = installer.platform.runtime_version
        return Installed(package, installer.layer(package, version or ""), version)

    def other_files(
        self, layers: LayerStore, installed: Installed, platform: Platform, systems: Sequence[System]
    ) -> dict[str, Platform | str]:
        """Find the other files of a published release for the same architecture.

        The name of each is mapped to a platform on which it would be installed, or to why there is none.
        """
        return {}

    @abstractmethod
    def write_program(self, installed: Installed, code: str | None, arch: Arch, folder: Path) -> Program:
        """Write a program into `folder` that runs the code given with `--run`, or else loads the package."""

    def native_files(self, installed: Installed) -> Iterator["NativeFile"]:
        """Yield each of the package's ELF files."""
        return iter(())

    def read_report(self, text: str, given: Sequence[NamedPackage]) -> Reported | None:
        """Read packages and versions from a crash report. `given` replace those of the same name."""
        return None

    def at_version(self, package: NamedPackage, version: str) -> NamedPackage:
        """Return another version of a published package."""
        raise InputError(f"{package.entry} has no other versions")

    def published_versions(self, layers: LayerStore, package: NamedPackage, known: str) -> set[str]:
        """List a package's versions, withdrawn ones included. `known` is one version that exists."""
        return {known}

    def download(self, layers: LayerStore, package: NamedPackage) -> Path:
        """Fetch a published package's files for `scan` into a new folder. It is needed with `name_prefix`."""
        raise NotImplementedError


def require_archive(path: Path) -> None:
    """Raise InputError unless the path is a whole zip archive."""
    if not zipfile.is_zipfile(path):
        problem = "is cut off, or is not an archive" if path.is_file() else "does not exist"
        raise InputError(f"{path} {problem}")


def uncached_build(layers: LayerStore) -> Build:
    """Return a `Build` for running a tool whose answer must be fresh, and so is not kept as a layer."""
    folder = Path(tempfile.mkdtemp(dir=layers.workspace.folder))
    return Build("query", folder, folder, Manifest(), layers.workspace, lambda detail: None)
