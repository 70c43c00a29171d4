"""The `Runtime` type: what runs a framework's code, such as Python or a JVM.

A new one also needs a `Source`, whose fields become a recipe's keys. Without `installed_files`, and
`native_files` in its `package_support`, its packages count as having no native code.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hwmatrix.axes.axis import Axis
from hwmatrix.errors import NotPublishedError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.results import Frame
from hwmatrix.runtimes.package import PackageSupport
from hwmatrix.runtimes.reproducer import Reproducer
from hwmatrix.runtimes.source import Source, Target
from hwmatrix.runtimes.starter import Starter
from hwmatrix.runtimes.suite_runner import SuiteCell, SuiteRunner
from hwmatrix.runtimes.system_runtime import SYSTEM, SystemRuntime
from hwmatrix.runtimes.tracebacks import Traceback


class PackedLibrary(NamedTuple):
    """A native library that a package holds inside a zip archive."""

    package: str
    archive: Path
    entry: str | None
    """Its path in the archive. It is None if several entries fit equally well."""


class Runtime(ABC):
    axis: Axis
    """The axis that gives its version. At most one runtime's axis applies to a cell."""
    has_versions: bool = True
    """Without versions, its axis only lends it a name, and is in no matrix and no cell."""
    suffix: str | None
    """The ending of the reproducer files that it runs, if it runs any."""
    other_suffixes: Sequence[str] = ()
    sources: Sequence[type[Source]]
    """Where its frameworks' packages come from, in the order of installing."""
    suite_runner: SuiteRunner | None = None
    """The test runner that needs this runtime in its cell."""
    version_command: Sequence[str]
    """A command that prints a line such as `python version 3.11.9`."""
    needs_glibc: bool = False
    """Whether what `layer_on` fetches runs only on glibc."""
    framework_depends_on: Sequence[str] = ()
    """The axes that decide, with the framework's version, whether a registry has packages for a cell."""
    suite_environment: Mapping[str, str] = {}
    """The variables that `keep_sources_out` relies on."""
    unpacked_ahead: Sequence[str] = ()
    """The folders on the library path that only spare a program the unpacking of its own libraries."""
    links: Mapping[str, str] = {}
    """The symbolic links that its cells need below /cell, each with its target."""
    relative_cost: float = 1
    """How long its cells tend to take, for ordering cells that have never run."""
    package_support: PackageSupport | None = None
    """With it, `check` and `bisect` take this runtime's packages."""

    @property
    def name(self) -> str:
        return self.axis.name

    @property
    def suffixes(self) -> list[str]:
        return [self.suffix, *self.other_suffixes] if self.suffix else []

    @abstractmethod
    def layer(self, layers: LayerStore, version: str, arch: Arch) -> Layer:
        """Return the layer with the runtime itself."""

    def layer_on(self, layers: LayerStore, version: str, system: Layer, arch: Arch) -> Layer:
        """Return the layer with the runtime as it runs on one system."""
        return self.layer(layers, version, arch)

    def find_in(self, layers: LayerStore, system: Layer, arch: Arch) -> SystemRuntime:
        """Find the runtime that a system brings itself. Only an axis that accepts `system` needs this."""
        raise NotImplementedError

    def systems_own(
        self, layers: LayerStore, version: str, system: Layer, arch: Arch
    ) -> SystemRuntime | None:
        """Return the system's own runtime if `version` asks for it. Refuse another that cannot run there."""
        if version == SYSTEM and self.has_versions:
            return layers.once((self.name, system.digest), lambda: self.find_in(layers, system, arch))
        if self.needs_glibc and not system.manifest.glibc:
            raise NotPublishedError(
                f"{self.axis.title} {version} comes from conda-forge and needs glibc, but {system.name} has"
                f" {system.manifest.libc}; use an image that has its own {self.axis.title},"
                f" with `os: image:NAME` and `{self.name}: {SYSTEM}`"
            )
        return None

    @abstractmethod
    def framework_layer(self, layers: LayerStore, sources: Sequence[Source], target: Target) -> Layer:
        """Return the layer with a framework's packages."""

    def build_environment(self, layers: LayerStore, errand: Build, version: str) -> dict[str, str]:
        """Return the variables with which a recipe's `build` uses this version of the runtime on the host."""
        return {}

    def reproducer_layer(
        self, layers: LayerStore, reproducer: Reproducer, version: str, framework: Layer
    ) -> Layer | None:
        """Return a layer with what must be built for a file with its suffix, if anything."""
        return None

    @abstractmethod
    def command(self, reproducer: Reproducer) -> list[str]:
        """Return the command that runs a file with its suffix."""

    def environment(self, runtime: Layer, layers: Sequence[Layer]) -> dict[str, str]:
        """Return the variables that it needs in a cell. `layers` are all the layers of the cell."""
        return {}

    def keep_sources_out(self, cell: SuiteCell) -> None:
        """Adjust the cell's copy of a project, so that any suite gets the installed packages."""
        return

    def home_files(self, framework: Layer, reproducer: Reproducer) -> Mapping[str, Path]:
        """Return files to mount in the cell's home folder, keyed by their path below it."""
        return {}

    def installed_files(self, framework: Layer) -> Iterator[tuple[str, list[Path]]]:
        """Yield the name of each package in a framework's layer, with the files that it brought."""
        return iter(())

    def packed_library(self, framework: Layer, name: str) -> PackedLibrary | None:
        """Find the package from which a cell unpacked a native library that it loaded under this name."""
        return None

    def recognise_project(self, folder: Path) -> Starter | None:
        """Say what `init` writes for the project in a folder, or return None if it is of another kind."""
        return None

    def example_project(self) -> Starter | None:
        """Say what `init` writes in a folder that holds no project."""
        return None

    def crash_stacks(self, text: str) -> list[tuple[Frame, ...]]:
        """List its own frames in each of its crash dumps, which are in an output or a crash file."""
        return []

    def find_tracebacks(self, output: str) -> Iterator[Traceback]:
        """Yield the tracebacks and crash dumps in an output that are of its own formats."""
        return iter(())
