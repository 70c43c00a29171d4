"""A recipe: an entry of `frameworks` that says which packages make up some versions of a framework."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, WithJsonSchema, model_validator

from hwmatrix.config.condition import parse_versions
from hwmatrix.config.extensible import Extensible
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.arch_names import why_no_arch
from hwmatrix.isa.registry import ARCHES
from hwmatrix.layers.fetch.apt import parse_apt_entry
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.label import require_labelled_version
from hwmatrix.runtimes.registry import PLAIN_RUNTIME, RUNTIMES
from hwmatrix.runtimes.runtime import Runtime
from hwmatrix.runtimes.source import Source, Target, with_examples


def _check_versions(text: str) -> str:
    parse_versions(text)
    return text


def _check_apt(text: str) -> str:
    parse_apt_entry(with_examples(text))
    return text


def _check_arch(text: str) -> str:
    if text not in ARCHES:
        raise ValueError(why_no_arch(text))
    return text


_ArchName = Annotated[str, AfterValidator(_check_arch), WithJsonSchema({"enum": [*ARCHES], "type": "string"})]


_Command = Annotated[list[Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(min_length=1)]
_Written = list[str] | list[list[str]]


def _parse_build(written: object) -> object:
    """Read one command, or a list of commands."""
    if not isinstance(written, list):
        raise ValueError("write the command as a list of words, such as [python, -m, build, --wheel]")
    return written if all(isinstance(each, list) for each in written) else [written]


def _selecting_keys(runtime: Runtime) -> list[str]:
    """List the keys that make a recipe one for this runtime."""
    return [source.key() for source in runtime.sources if source.selects_runtime]


def _spell(keys: Iterable[str]) -> str:
    return ", ".join(f"`{key}`" for key in sorted(set(keys), reverse=True))


class Recipe(Extensible, frozen=True):
    """The packages of some versions of a framework. Keys such as `pip` come from the sources."""

    versions: Annotated[str, AfterValidator(_check_versions)] = "*"
    arch: _ArchName | None = None
    build: Annotated[list[_Command], BeforeValidator(_parse_build, json_schema_input_type=_Written)] = []
    apt: list[Annotated[str, AfterValidator(_check_apt)]] = []
    _own_values: dict[str, str] = PrivateAttr(default_factory=dict)

    @classmethod
    def added_fields(cls) -> dict[str, Any]:
        sources = (source for runtime in RUNTIMES.values() for source in runtime.sources)
        return {
            key: (field.annotation, field) for each in sources for key, field in each.model_fields.items()
        }

    @model_validator(mode="after")
    def _has_one_runtime(self) -> Self:
        selected = list(self._selected_runtimes())
        if len(selected) > 1:
            given = (_spell(key for key in _selecting_keys(each) if key in self.added) for each in selected)
            raise ValueError(f"a framework has either {', or '.join(sorted(given, key=len))}, not both")
        if (
            not selected
            and not self.apt
            and not any(source.key() in self.added for source in PLAIN_RUNTIME.sources)
        ):
            keys = [key for runtime in RUNTIMES.values() for key in _selecting_keys(runtime)]
            keys += [source.key() for source in PLAIN_RUNTIME.sources]
            raise ValueError(f"a framework needs one of {_spell(keys)}; an empty list is the bare runtime")
        own_keys = {key for source in self.runtime.sources for key in source.model_fields}
        for other in RUNTIMES.values():
            for key in (key for source in other.sources for key in source.model_fields):
                if key not in own_keys and self.added.get(key):
                    own = _spell(own_keys & self.added.keys())
                    raise ValueError(f"`{key}` is for {_spell(_selecting_keys(other))}, not for {own}")
        if self.build and not self.local_patterns:
            raise ValueError("`build` makes the files that the recipe names, and it names none")
        return self

    def _selected_runtimes(self) -> Iterator[Runtime]:
        return (runtime for runtime in RUNTIMES.values() if self.added.keys() & _selecting_keys(runtime))

    @property
    def runtime(self) -> Runtime:
        return next(self._selected_runtimes(), PLAIN_RUNTIME)

    @cached_property
    def sources(self) -> list[Source]:
        """Return each source of its runtime, holding the keys that the recipe gives it."""
        return [
            source.model_construct(
                **{key: self.added[key] for key in source.model_fields.keys() & self.added}
            )
            for source in self.runtime.sources
        ]

    @property
    def local_patterns(self) -> list[str]:
        """List the paths and globs that name the user's own files."""
        return [pattern for source in self.sources for pattern in source.local_patterns()]

    def serves(self, version: str | None) -> bool:
        return parse_versions(self.versions)(version or "")

    @property
    def entries(self) -> list[str]:
        return [*(entry for source in self.sources for entry in source.entries()), *self.apt]

    def mentions(self, word: str) -> bool:
        return any(word in entry for entry in self.entries)

    def filled(self, placeholder: str, value: str) -> "Recipe":
        """Return a copy in which a placeholder is replaced."""
        sources = (source.filled(placeholder, value) for source in self.sources)
        added = {key: given for source in sources for key, given in source if key in self.added}
        apt = [entry.replace(placeholder, value) for entry in self.apt]
        return self.model_construct(
            versions=self.versions, arch=self.arch, build=self.build, apt=apt, **added
        )

    def with_own_values(self, values: Mapping[str, str]) -> "Recipe":
        """Return a copy in which the user's own axes are filled in. Its layer is named for the values."""
        recipe = self
        for name, value in values.items():
            recipe = recipe.filled(f"{{{name}}}", value)
            recipe._own_values = dict(values)
        return recipe

    def layer(
        self, layers: LayerStore, framework: str, version: str, arch: Arch, system: Layer, folder: Path
    ) -> Layer:
        """Return the layer with the recipe's packages. `version` is its runtime's, and may be `system`."""
        recipe_arch = ARCHES.get(self.arch or "")
        own = self.runtime.systems_own(layers, version, system, arch) if version else None
        version, libc = (own.version, own.libc) if own else (version, system.manifest.libc)
        target = Target(framework, version, arch, libc, folder, recipe_arch, self._own_values, own, system)
        layer = self.runtime.framework_layer(layers, self.sources, target)
        require_labelled_version(framework, layer.manifest)
        return layer
