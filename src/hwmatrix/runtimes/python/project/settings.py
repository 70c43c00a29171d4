"""Reads a project's settings files, and names the place of each mistake in them."""

import ast
import configparser
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hwmatrix.errors import InputError

_MAX_BYTES = 4 << 20


@dataclass(frozen=True)
class Setting:
    """A value in a settings file, with the keys that lead to it. Its value is None if it is not set."""

    file: Path
    source: str = ""
    keys: tuple[str, ...] = ()
    value: Any = None

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Setting":
        return Setting(self.file, self.source, (*self.keys, key), self.table().get(key))

    def table(self) -> dict[str, Any]:
        if self and not isinstance(self.value, dict):
            raise self.error("must be a table")
        return self.value or {}

    def tables(self) -> list["Setting"]:
        """Return the tables of an array of tables."""
        if self and not isinstance(self.value, list):
            raise self.error("must be a list of tables")
        return [Setting(self.file, self.source, self.keys, each) for each in self.value or []]

    def text(self) -> str:
        if self and not isinstance(self.value, str):
            raise self.error("must be text")
        return self.value or ""

    def texts(self) -> list[str]:
        """Return a list of texts. A lone text stands for a list of one."""
        found = self.value if isinstance(self.value, list) else [self.value] if self else []
        if not all(isinstance(each, str) for each in found):
            raise self.error("must be text, or a list of texts")
        return found

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.file}:{self._line()}: {'.'.join(self.keys)}: {problem}")

    def _line(self) -> int:
        """Find the line by looking for each key after the one before it, since parsers keep no places."""
        position = 0
        for key in self.keys:
            pattern = re.compile(rf"""(?m)^[^#\n]*?(?<![\w-])({re.escape(key)})["']?\s*[=:.\]]""")
            if found := pattern.search(self.source, self.source.rfind("\n", 0, position) + 1):
                position = found.start(1)
        return self.source.count("\n", 0, position) + 1


def read_settings(path: Path) -> Setting:
    """Read a TOML or INI file. One that does not exist sets nothing."""
    if not path.exists():
        return Setting(path)
    source = _read_text(path)
    try:
        if path.suffix == ".toml":
            return Setting(path, source, value=tomllib.loads(source))
        parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
        parser.optionxform = str  # type: ignore[assignment, method-assign]
        parser.read_string(source, path.name)
        return Setting(path, source, value={name: dict(parser[name]) for name in parser.sections()})
    except (tomllib.TOMLDecodeError, configparser.Error, RecursionError) as error:
        line = re.search(r"\bline:? +(\d+)", str(error))
        place = f"{path}:{line[1]}" if line else path
        raise InputError(
            f"{place}: {' '.join(str(error).split())}; correct the file, and try again"
        ) from None


def read_setup_arguments(path: Path) -> Setting:
    """Read the keyword arguments of `setup()` without running anything. Computed ones are left out."""
    source = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):  # It may be written for a newer Python.
        return Setting(path)
    variables = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }

    def literal(node: ast.expr) -> object:
        node = variables.get(node.id, node) if isinstance(node, ast.Name) else node
        if isinstance(node, ast.Dict):  # The names of extras are enough, however their lists are made.
            return {key.value: [] for key in node.keys if isinstance(key, ast.Constant)}
        with suppress(ValueError, TypeError):
            return ast.literal_eval(node)
        return None

    return Setting(path, source, value={key: literal(value) for key, value in _setup_keywords(nodes)})


def _setup_keywords(nodes: list[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    """Yield the keywords of `setup()`. Those of a `dict()` with a name come first, as it may be passed on."""
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    for function in ("dict", "setup"):
        for call in calls:
            keywords = {each.arg: each.value for each in call.keywords if each.arg}
            name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
            if name == function and (function == "setup" or {"name", "version"} <= keywords.keys()):
                yield from keywords.items()


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {_MAX_BYTES >> 20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None
