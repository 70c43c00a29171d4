"""A selector: conditions on axes and on the scenario. Any within an axis, all across axes."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated

from pydantic import PlainValidator, ValidationInfo, model_validator

from hwmatrix.base.document import ErrorAt, OneOrMany, Section
from hwmatrix.config.condition import Condition, parse_condition

Values = Mapping[str, str]
"""A cell's value on each axis that applies to it, and its `scenario`."""


def _parse(written: object, info: ValidationInfo) -> Condition:
    """The context may list the defined names under `framework` and `scenario`, and hold `cpu_files`."""
    axis = "framework" if info.field_name == "frameworks" else str(info.field_name)
    context = info.context or {}
    if axis == "cpu" and isinstance(written, str) and "cpu_files" in context:
        written = context["cpu_files"].resolve(written)
    return parse_condition(axis, written, context.get(axis))


Conditions = OneOrMany[Annotated[Condition, PlainValidator(_parse, json_schema_input_type=str | dict)]]


class Selector(Section, frozen=True):
    scenario: Conditions | None = None
    framework: Conditions | None = None
    cpu: Conditions | None = None
    cuda: Conditions | None = None
    jdk: Conditions | None = None
    python: Conditions | None = None
    os: Conditions | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_blanks(cls, data: object) -> object:
        """Elsewhere a blank is as good as absent. Here that would widen the selector to everything."""
        if data is None:
            raise ValueError("this selector is blank; write {} if it should match every cell")
        for key, value in data.items() if isinstance(data, dict) else ():
            if value is None and key in cls.model_fields:
                raise ErrorAt([key], f"'{key}' has no value; quote one that starts with > or !")
        return data

    @cached_property
    def conditions(self) -> dict[str, Sequence[Condition]]:
        given = {axis: getattr(self, axis) for axis in type(self).model_fields}
        return {axis: conditions for axis, conditions in given.items() if conditions is not None}

    def matches(self, values: Values) -> bool:
        """For `when` and `exclude`: a condition on an axis that does not apply is false."""
        return self.conditions.keys() <= values.keys() and self.admits(values)

    def admits(self, values: Values) -> bool:
        """For `only`: a condition on an axis that does not apply is ignored."""
        for axis, conditions in self.conditions.items():
            if axis in values and not any(condition.holds(values[axis]) for condition in conditions):
                return False
        return True


class Narrowing(Section, frozen=True):
    """`only` and `exclude`, as profiles and scenarios have them."""

    only: OneOrMany[Selector] = []
    exclude: OneOrMany[Selector] = []

    def keeps(self, values: Values) -> bool:
        if self.only and not any(selector.admits(values) for selector in self.only):
            return False
        return not (self.exclude and any(selector.matches(values) for selector in self.exclude))
