"""The layer of compiled helpers that run in every cell: the supervisor and the probes."""

import shutil
from functools import cache
from pathlib import Path

from hwmatrix.base.files import tree_hash
from hwmatrix.errors import CellError
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, LayerStore

_HELPERS = Path(__file__).parent / "c" / "bin"


@cache
def helpers_hash() -> str:
    return tree_hash(_HELPERS)


def helper_program(name: str) -> Path:
    if not (_HELPERS / name).exists():
        raise CellError("the helpers are compiled when hwmatrix is installed; run `pip install -e .`")
    return _HELPERS / name


def helpers_layer(layers: LayerStore) -> Layer:
    def fill(build: Build) -> None:
        for helper in helper_program("supervisor").parent.iterdir():
            Path(shutil.copy(helper, build.files)).chmod(0o755)

    return layers.layer("helpers", "the native helpers", helpers_hash(), fill)
