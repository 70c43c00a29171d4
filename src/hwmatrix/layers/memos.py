"""Keeps beside a layer what took long to learn from its files, such as the hash of a large library."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from pydantic import TypeAdapter

from hwmatrix.base.files import write_atomically
from hwmatrix.layers.store import Layer, LayerStore, digest

T = TypeVar("T")


def remembered(
    layers: LayerStore, layer: Layer, question: object, kind: TypeAdapter[T], work_out: Callable[[], T]
) -> T:
    """Return the stored answer to a question, or work it out. `question` holds all that it depends on."""
    memo = layer.files.parent / "memos" / digest(question)

    def obtain() -> T:
        with suppress(OSError, ValueError):
            return kind.validate_json(memo.read_bytes())
        answer = work_out()
        with suppress(OSError, ValueError):  # The next run then has to work it out again.
            write_atomically(memo, kind.dump_json(answer))
        return answer

    return layers.once(memo, obtain)
