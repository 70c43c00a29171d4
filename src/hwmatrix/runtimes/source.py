"""The `Source` type: a place that a framework's packages come from, such as PyPI or Maven."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator

from hwmatrix.axes.own import declared_axes, spell_values
from hwmatrix.base.document import Section
from hwmatrix.base.text import unknown_name
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import Build, Recheck
from hwmatrix.layers.libc import Libc
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.system_runtime import SystemRuntime

PLACEHOLDERS = ("{version}",)


def with_examples(text: str) -> str:
    """Replace each placeholder with an example, so that the text around it can be checked."""
    valid = [*PLACEHOLDERS, *(f"{{{name}}}" for name in declared_axes())]
    for placeholder in re.findall(r"\{[^{}]*\}", text):
        if placeholder not in valid:
            raise ValueError(unknown_name("placeholder", placeholder, valid))
        text = text.replace(placeholder, "1")
    return text


def _check_placeholders(text: str) -> str:
    with_examples(text)
    return text


PathPattern = Annotated[str, AfterValidator(_check_placeholders)]


@dataclass(frozen=True)
class Target:
    """A framework version, and the kind of cell that it is installed for."""

    framework: str
    """The value of the `framework` axis."""
    runtime_version: str
    """It is a real version, and never `system`."""
    arch: Arch
    libc: Libc | None
    folder: Path
    """The folder of the matrix file. Paths in a recipe are relative to it."""
    recipe_arch: Arch | None = None
    """The architecture that the recipe is confined to, if it is confined to one."""
    own_values: Mapping[str, str] = field(default_factory=dict)
    """The values of the user's own axes that the recipe mentions."""
    system_runtime: SystemRuntime | None = None
    """The system's own runtime, if the cell uses that."""
    system: Layer | None = None
    """The cell's system. It is None for what is installed only for the host."""

    @property
    def host_version(self) -> str:
        """Return the version of the runtime that does the installing, on the host."""
        return self.system_runtime.stand_in if self.system_runtime else self.runtime_version

    @property
    def label(self) -> str:
        """Name the framework in the name of a layer, which must differ wherever the packages may."""
        return f"{self.framework} with {spell_values(self.own_values)}" if self.own_values else self.framework


@dataclass(frozen=True)
class Request:
    """What one source is about to put into a framework's layer."""

    fill: Callable[[Build], None]
    published: Sequence[object] = ()
    """What it asks of a registry. Lock files hold a hash of this, so its form never changes."""
    local: Sequence[object] = ()
    """Its other inputs, such as the hashes of local files. A lock file stays valid when they change."""
    floating: bool = False
    """Whether the registry may answer differently in each run, as it does for `@latest`."""
    recheck: Recheck | None = None
    """Finds out whether a version in a stored layer has been published again with other content."""


class Source(Section, frozen=True):
    """The fields of a source are the keys that it adds to a recipe. The first of them lists its packages."""

    selects_runtime: ClassVar[bool] = True
    """Whether a recipe with this source's first key is thereby one for the source's runtime."""

    @classmethod
    def key(cls) -> str:
        return next(iter(cls.model_fields))

    def entries(self) -> list[str]:
        """List its entries as the user wrote them. They may hold placeholders."""
        return list(getattr(self, self.key()))

    def filled(self, placeholder: str, value: str) -> Self:
        """Return a copy in which a placeholder is replaced."""
        entries = [entry.replace(placeholder, value) for entry in self.entries()]
        return self.model_copy(update={self.key(): entries})

    def local_patterns(self) -> list[str]:
        """List the entries that are paths or globs of the user's own files."""
        return []

    def input_paths(self, folder: Path) -> list[Path]:
        """List the user's other files and folders that decide what it installs. A sign-off compares them."""
        return []

    def check_entry(self, entry: str, folder: Path) -> None:
        """Raise ValueError if an entry refers to a file that is missing or wrong, and that no build makes."""

    def may_provide(self, word: str) -> bool:
        """Say whether a package with `word` in its name could be among those of this source."""
        return any(word in entry for entry in self.entries())

    def request(self, layers: LayerStore, target: Target) -> Request:
        """Say what is needed for a target. It runs for a cached layer too, so it must ask no registry."""
        raise NotImplementedError
