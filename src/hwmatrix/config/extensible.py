"""A section of a YAML file whose keys depend on what is registered: the axes, or the sources."""

from functools import cache
from typing import Any, ClassVar

from pydantic import BaseModel, TypeAdapter, ValidationInfo, create_model, model_validator

from hwmatrix.axes.own import declared_axes
from hwmatrix.base.document import Section


class Extensible(Section, frozen=True, extra="allow"):
    own_axes_reader: ClassVar[TypeAdapter[dict[str, Any]] | None] = None
    """Checks the keys that are the user's own axes, in a section that takes them."""

    @classmethod
    def added_fields(cls) -> dict[str, Any]:
        """Return the keys that it has beside its own fields, in the form that `create_model` takes."""
        raise NotImplementedError

    @classmethod
    def valid_keys(cls) -> list[str]:
        return [*cls.model_fields, *cls.added_fields(), *(declared_axes() if cls.own_axes_reader else ())]

    @classmethod
    def model_of_added_fields(cls) -> type[BaseModel]:
        return _model(cls, tuple(cls.added_fields()))

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: object, info: ValidationInfo) -> object:
        """Check the keys as any section does, and then check the values of the added ones."""
        data = cls.without_blanks(data)
        if not isinstance(data, dict):
            return data
        checked = {key: value for key, value in data.items() if key in cls.model_fields}
        added = cls.model_of_added_fields().model_validate(data, context=info.context)
        checked |= {key: value for key, value in added if key in data}
        if cls.own_axes_reader:
            on_own_axes = {name: data[name] for name in declared_axes() if name in data}
            checked |= cls.own_axes_reader.validate_python(on_own_axes)
        return checked

    @property
    def added(self) -> dict[str, Any]:
        """Return the added keys that were given, with their checked values, in the order of registration."""
        return self.model_extra or {}


@cache
def _model(section: type[Extensible], names: tuple[str, ...]) -> type[BaseModel]:
    """Make the model once for each set of names, which changes when something is registered."""
    return create_model(f"{section.__name__}Keys", **section.added_fields())
