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


def helpers_layer(layers: LayerStore) -> Layer:
    def fill(build: Build) -> None:
        if not (_HELPERS / "supervisor").exists():
            raise CellError("they are compiled when hwmatrix is installed; run `pip install -e .`")
        for helper in _HELPERS.iterdir():
            Path(shutil.copy(helper, build.files)).chmod(0o755)

    return layers.layer("helpers", "the native helpers", helpers_hash(), fill)
