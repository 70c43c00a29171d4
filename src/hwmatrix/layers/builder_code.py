"""Hashes the code that builds a layer, so that a corrected builder never reuses what the old one made."""

import ast
import hashlib
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ValidationError

from hwmatrix.base.files import write_atomically

_SOURCE_ROOT = Path(__file__).parent.parent.parent

_BUILDING_PACKAGES = ("hwmatrix.binaries.", "hwmatrix.layers.", "hwmatrix.runtimes.")
_BOOKKEEPING = frozenset(
    {
        *(f"hwmatrix.layers.{name}" for name in ("build", "inventory", "lock", "origins", "store")),
        *("hwmatrix.runtimes.runtime", "hwmatrix.runtimes.source"),
    }
)
"""Every builder imports these, and they put nothing into a layer."""


_PARSING = threading.Lock()
"""Python 3.11 can fail when threads parse at once: https://github.com/python/cpython/issues/106905"""


class _Module(BaseModel):
    source_hash: str = ""
    code_hash: str = ""
    """It leaves out comments and docstrings."""
    imported: frozenset[str] = frozenset()
    """The building modules that it imports."""


def code_hashes(builders: Iterable[Callable[..., object]], cache_folder: Path) -> list[str]:
    """Hash the modules that define these functions, and the building modules that those import in turn."""
    waiting = {getattr(builder, "func", builder).__module__ for builder in builders}
    hashes: dict[str, str] = {}
    while waiting:
        name = waiting.pop()
        with _PARSING:
            module = _read_module(name, cache_folder)
        hashes[name] = module.code_hash
        waiting |= module.imported - hashes.keys()
    return sorted(filter(None, hashes.values()))


@cache
def _read_module(name: str, cache_folder: Path) -> _Module:
    """Describe a module. The answer is stored, since parsing would take a quarter of an unchanged rerun."""
    path = _SOURCE_ROOT.joinpath(*name.split(".")).with_suffix(".py")
    if not name.startswith("hwmatrix.") or not path.is_file():
        return _Module()
    source, stored = path.read_bytes(), cache_folder / "builder-code" / f"{name}.json"
    source_hash = hashlib.sha256(sys.version.encode() + Path(__file__).read_bytes() + source).hexdigest()
    with suppress(OSError, ValidationError):
        if (module := _Module.model_validate_json(stored.read_bytes())).source_hash == source_hash:
            return module
    module = _parse_module(source, source_hash)
    write_atomically(stored, module.model_dump_json().encode())
    return module


def _parse_module(source: bytes, source_hash: str) -> _Module:
    tree = ast.parse(source)
    names: set[str] = set()
    for node in ast.walk(tree):
        names.update(_module_names(node))
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = [statement for statement in node.body if not _is_docstring(statement)]
    imported = frozenset(name for name in names if name.startswith(_BUILDING_PACKAGES)) - _BOOKKEEPING
    code_hash = hashlib.sha256(ast.unparse(tree).encode()).hexdigest()
    return _Module(source_hash=source_hash, code_hash=code_hash, imported=imported)


def _module_names(node: ast.AST) -> Iterator[str]:
    """Yield what may be the name of a module. A string can be one too, for `python -m`."""
    if isinstance(node, ast.ImportFrom) and node.module:
        yield node.module
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
