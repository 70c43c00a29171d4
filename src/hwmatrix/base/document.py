"""A YAML file whose scalars stay as written, and whose mistakes are reported with their line."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ValidationError, ValidationInfo, model_validator
from pydantic_core import ErrorDetails

from hwmatrix.base.text import unknown_name
from hwmatrix.errors import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000
"""The most values that a file may hold, counted with its aliases expanded."""

_ADVICE = {
    b"```": "Take out the Markdown fence, ```",
    "\N{NO-BREAK SPACE}".encode(): "It has no-break spaces, as text from a web page may; make them spaces",
    b"": "Indent with spaces, and quote a value that starts with > < * ! or @",
}

Location = Sequence[str | int]
T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

OneOrMany = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
"""A lone value stands for a list of one."""


class ErrorAt(ValueError):
    """Raised by a validator to blame a place below the value that it checks."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(message)
        self.location = location


class Section(BaseModel, frozen=True, extra="forbid"):
    """A mapping with fixed keys. A key with nothing after it counts as left out."""

    @classmethod
    def valid_keys(cls) -> list[str]:
        return list(cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: object, info: ValidationInfo) -> object:
        return cls.without_blanks(data)

    @classmethod
    def without_blanks(cls, data: object) -> object:
        """Leave out the keys that have no value, and refuse those that are unknown."""
        if not isinstance(data, dict):
            return {} if data is None else data
        for key in data:
            if key not in cls.valid_keys():
                raise ErrorAt([key], unknown_name("key", key, cls.valid_keys()))
        return {key: value for key, value in data.items() if value is not None}


class Document:
    """A YAML file that has been read. Its `data` holds only str, None, list and dict."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[tuple[str | int, ...], int] = {}
        self._values = 0
        self.data = self._convert(self._compose(), (), 0)

    def validate(self, model: type[M], context: Mapping[str, object] | None = None) -> M:
        try:
            return model.model_validate(self.data, context=context)
        except ValidationError as invalid:
            raise InputError("\n".join(map(self._describe, invalid.errors()[:10]))) from None

    def where(self, location: Location) -> str:
        """Return `file:line` for the deepest part of `location` that the file has."""
        found: tuple[str | int, ...] = ()
        for part in location:
            if (*found, part) in self._lines:
                found = (*found, part)
        return f"{self.path}:{self._lines.get(found, 1)}"

    def error(self, location: Location, message: str) -> InputError:
        return InputError(f"{self.where(location)}: {message}")

    def _describe(self, error: ErrorDetails) -> str:
        cause = error.get("ctx", {}).get("error")
        location = (*error["loc"], *(cause.location if isinstance(cause, ErrorAt) else ()))
        key = next((f"'{part}'" for part in reversed(location) if isinstance(part, str)), "the file")
        if isinstance(cause, ValueError):
            message = str(cause)
        elif error["type"] == "missing":
            message = f"the key {key} is required"
        elif error["type"] in ("model_type", "dict_type"):
            message = f"{key} must hold `key: value` pairs"
        elif error["type"] == "string_type":
            message = f"{key} must be text; quote a value that starts with [ or {{, or that holds ': '"
        else:
            message = f"{key}: {error['msg']}"
        return f"{self.where(location)}: {message}"

    def _compose(self) -> yaml.Node | None:
        try:
            with self.path.open("rb") as stream:
                content = stream.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise InputError(f"{self.path}: the file is larger than the limit of {MAX_BYTES >> 10} KiB")
            self._refuse_deep_nesting(content)
            node: yaml.Node | None = yaml.compose(content, yaml.CSafeLoader)
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None
        except yaml.reader.ReaderError as error:
            raise InputError(
                f"{self.path}: {error.reason} at byte {error.position}; save it as UTF-8"
            ) from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            problem = ", ".join(filter(None, (error.context, error.problem)))
            advice = next(advice for sign, advice in _ADVICE.items() if sign in content)
            raise InputError(f"{self.path}:{line}: not valid YAML: {problem}. {advice}") from None
        return node

    def _refuse_deep_nesting(self, content: bytes) -> None:
        """Check the depth on the flat stream of events, since PyYAML's composer recurses in C."""
        depth = 0
        for event in yaml.parse(content, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise InputError(f"{self.path}: nested deeper than the limit of {MAX_DEPTH} levels")

    def _convert(self, node: yaml.Node | None, location: tuple[str | int, ...], depth: int) -> Any:
        if node is None:
            return None
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(
                f"{self.path}: with its aliases expanded, the file passes the limit of"
                f" {MAX_VALUES:,} values or {MAX_DEPTH} levels"
            )
        self._lines.setdefault(location, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*location, n), depth + 1) for n, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, location, depth + 1)
        if not node.tag.startswith("tag:yaml.org"):
            raise self.error(location, f"'{node.tag}' reads as a YAML tag; put the value in quotes")
        return None if node.tag.endswith(":null") else node.value

    def _convert_mapping(
        self, node: yaml.MappingNode, location: tuple[str | int, ...], depth: int
    ) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: list[yaml.Node] = []
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{self.path}:{line}: a key must be plain text")
            if key.tag.endswith(":merge"):
                merged += value.value if isinstance(value, yaml.SequenceNode) else [value]
                continue
            place = (*location, key.value)
            if key.value in own:
                raise InputError(
                    f"{self.path}:{line}: duplicate key '{key.value}', also on line {self._lines[place]}"
                )
            self._lines.setdefault(place, line)
            own[key.value] = self._convert(value, place, depth)
        for source in merged:
            if not isinstance(source, yaml.MappingNode):
                raise self.error(location, "'<<' merges mappings only")
            own = self._convert(source, location, depth) | own
        return own
