"""Hashes the code that builds a layer, so that a corrected builder never reuses what the old one made."""

import ast
import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

_SOURCE_ROOT = Path(__file__).parent.parent.parent

_BUILDING_PACKAGES = ("hwmatrix.layers.", "hwmatrix.runtimes.")
_BOOKKEEPING = frozenset(
    {
        *(f"hwmatrix.layers.{name}" for name in ("build", "inventory", "lock", "origins", "store")),
        *("hwmatrix.runtimes.runtime", "hwmatrix.runtimes.source"),
    }
)
"""Every builder imports these, and they put nothing into a layer."""


def code_hashes(builders: Iterable[Callable[..., object]]) -> list[str]:
    """Hash the modules that define these functions, and the building modules that those import in turn."""
    waiting = {getattr(builder, "func", builder).__module__ for builder in builders}
    hashes: dict[str, str] = {}
    while waiting:
        module = waiting.pop()
        hashes[module], imported = _read_module(module)
        waiting |= imported - hashes.keys()
    return sorted(filter(None, hashes.values()))


@cache
def _read_module(module: str) -> tuple[str, frozenset[str]]:
    """Return the hash of a module without its comments and docstrings, and the builders that it imports."""
    path = _SOURCE_ROOT.joinpath(*module.split(".")).with_suffix(".py")
    if not module.startswith("hwmatrix.") or not path.is_file():
        return "", frozenset()
    tree = ast.parse(path.read_bytes())
    names: set[str] = set()
    for node in ast.walk(tree):
        names.update(_module_names(node))
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = [statement for statement in node.body if not _is_docstring(statement)]
    imported = frozenset(name for name in names if name.startswith(_BUILDING_PACKAGES)) - _BOOKKEEPING
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest(), imported


def _module_names(node: ast.AST) -> Iterator[str]:
    """Yield what may be the name of a module. A string can be one too, for `python -m`."""
    if isinstance(node, ast.ImportFrom) and node.module:
        yield node.module
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
