"""The user's own axes, which a matrix declares under `axes` and which `{name}` brings into a cell."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from hwmatrix.axes.axis import Axis

MAX_VALUE_CHARACTERS = 200

_PLACEHOLDER = re.compile(r"(?<!\$)\{([\w-]+)\}")  # `${name}` is left for the shell.
_declared: ContextVar[tuple[str, ...]] = ContextVar("declared_axes", default=())


def own_axis(name: str) -> Axis:
    """Describe an axis of the user's. Its name is enough, so reading results needs no matrix."""
    return Axis(name, title=name, noun=f"the axis {name}", id_prefix=f"{name}-", version_of=str)


@contextmanager
def declaring_axes(names: Iterable[str]) -> Iterator[None]:
    """Make these axes valid as keys and as placeholders in the files that are read within the block."""
    token = _declared.set(tuple(names))
    try:
        yield
    finally:
        _declared.reset(token)


def declared_axes() -> tuple[str, ...]:
    """Return the own axes of the project whose files are being read."""
    return _declared.get()


def parse_own_value(text: str) -> str:
    text = text.strip()
    if not text.isprintable() or len(text) > MAX_VALUE_CHARACTERS:
        raise ValueError(f"a value of an axis is one line of at most {MAX_VALUE_CHARACTERS} characters")
    if inner := [name for name in (*declared_axes(), "version") if f"{{{name}}}" in text]:
        raise ValueError(f"{{{inner[0]}}} is not replaced within a value of an axis; write the value out")
    return text


def mentioned_axes(names: Sequence[str], texts: Iterable[str]) -> tuple[str, ...]:
    """Return those of the names that some text holds as `{name}`."""
    found = {name for text in texts for name in _PLACEHOLDER.findall(text)}
    return tuple(name for name in names if name in found)


def fill_placeholders(text: str, values: Mapping[str, str]) -> str:
    """Replace `{name}` for each name that has a value, and leave all other braces as they are."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


def spell_values(values: Mapping[str, str]) -> str:
    """Write values of own axes for the name of a layer. Lock files hold such names."""
    return ", ".join(f"{name}={value}" for name, value in sorted(values.items()))
