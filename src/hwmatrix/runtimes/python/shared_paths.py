"""Refuses an environment in which one package has replaced or hidden a file of another.

Installers let either package win, and say nothing. A cell could then pass on bytes that are not under test.
"""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hwmatrix.base.files import file_hash
from hwmatrix.base.text import count
from hwmatrix.errors import CellError
from hwmatrix.layers.build import Build

CONDA_PREFIX = "conda"
"""The folder of a build's scratch space in which conda's packages are installed, to be copied from there."""
CONDA_RECORDS = "conda-records.json"
"""The file of that space with conda's records of the packages that were copied."""

_SITE = r"lib/python[^/]*/site-packages/"
_HARMLESS_PATHS = {
    "bytecode, which Python checks against its source": r".*/__pycache__/.*",
    "documents": (
        r"(?!bin/)(.*/)?(?i:readme|licen[cs]e|copying|copyright|notice|authors|contributing|change(s|log)|history|news)"
        r"([-_.][A-Z0-9][\w-]*)?(\.(txt|md|rst|html))?|.*\.(md|rst)|(share/)?(docs?|man|info|licenses)/.*"
    ),
    "what only compilers and type checkers read": r".*\.(pyi|h|hpp|a|pc|cmake)|.*/py\.typed",
    "a project's leftovers at the top of site-packages": (
        rf"{_SITE}((tests?|docs|examples|benchmarks)/.*|(__init__|conftest|setup)\.py"
        r"|pyproject\.toml|setup\.cfg|tox\.ini|MANIFEST\.in|requirements[\w-]*\.txt)"
    ),
}
_HARMLESS = re.compile("|".join(_HARMLESS_PATHS.values()))
_MEANT_TO_BE_HIDDEN = {("pytest", "py")}
"""Packages with a module that only stands in while the real one is not installed."""
_MODULE = re.compile(rf"{_SITE}(\w+(?:/\w+)*)\.(?:py|(?:(?:cpython|abi3)[\w-]*\.)?so)")
_COMMENT_OR_STRING = re.compile(r"""(?s)#[^\n]*|\"\"\".*?\"\"\"|'''.*?'''|"[^"\n]*"|'[^'\n]*'""")
_NAMESPACE_WORDS = frozenset(
    {
        *("try", "except", "ImportError", "ModuleNotFoundError", "pass", "from", "import", "__import__"),
        *("pkgutil", "extend_path", "pkg_resources", "declare_namespace", "__path__", "__name__"),
        *("__future__", "absolute_import"),
    }
)


@dataclass(frozen=True)
class Writer:
    """A package, as far as it writes files into an environment."""

    name: str
    title: str
    """How a message names it."""
    paths: Sequence[str]
    """Its files, relative to the environment."""
    own_copy: Callable[[str], Path]
    """Finds one of those files as this package has it, whichever package won in the environment."""


def conda_writers(build: Build) -> list[Writer]:
    """Describe the packages that conda has put into this build."""

    def writer(record: dict[str, Any]) -> Writer:
        aside = f"__clobbers__/{record['name']}/"  # The installer's place for files that lose to others.
        places = {file.removeprefix(aside): build.scratch / CONDA_PREFIX / file for file in record["files"]}
        return Writer(record["name"], record["fn"], list(places), places.__getitem__)

    records = build.scratch / CONDA_RECORDS
    return list(map(writer, json.loads(records.read_bytes()))) if records.exists() else []


def require_separate(writers: Sequence[Writer]) -> None:
    """Raise an error that names the first two packages that are in each other's way."""
    for (one, other), paths in _shared(writers, lambda writer: writer.paths).items():
        first, second = writers[one], writers[other]
        if differing := [path for path in paths if _differs(path, first, second)]:
            more = f" and {count(len(differing) - 1, 'more file')}" if differing[1:] else ""
            raise _conflict(first, second, f"write different bytes to {_shown(differing[0])}{more}")
    modules = {writer.title: _modules(writer.paths) for writer in writers}
    for (one, other), names in _shared(writers, lambda writer: modules[writer.title]).items():
        first, second = writers[one], writers[other]
        for name in names:
            forms = modules[first.title][name], modules[second.title][name]
            is_meant = {(first.name, name), (second.name, name)} & _MEANT_TO_BE_HIDDEN
            if forms[0] != forms[1] and not is_meant:
                shown = " and as ".join(_shown(min(paths)) for paths in forms)
                raise _conflict(first, second, f"both have the module {name.replace('/', '.')}, as {shown}")


def _conflict(first: Writer, second: Writer, how: str) -> CellError:
    return CellError(
        f"{first.title} and {second.title} {how}, so a cell would run only one of them; take it out of one"
        " package, or leave one package out of the recipe, with `no_deps` if it is a dependency"
    )


def _shared(
    writers: Sequence[Writer], keys_of: Callable[[Writer], Iterable[str]]
) -> dict[tuple[int, int], list[str]]:
    """List the keys that two writers have in common, by the positions of those writers."""
    holders, shared = defaultdict(list), defaultdict(list)
    for position, writer in enumerate(writers):
        for key in sorted(set(keys_of(writer))):
            holders[key].append(position)
    for key, positions in holders.items():
        for pair in itertools.combinations(positions, 2):
            shared[pair].append(key)
    return shared


def _differs(path: str, first: Writer, second: Writer) -> bool:
    if _HARMLESS.fullmatch(path):
        return False
    copies = first.own_copy(path), second.own_copy(path)
    if all(copy.is_file() for copy in copies):
        if path.endswith("/__init__.py") and all(map(_only_declares_a_namespace, copies)):
            return False
        return file_hash(copies[0]) != file_hash(copies[1])
    return len({copy.is_symlink() and copy.readlink() for copy in copies}) > 1


def _only_declares_a_namespace(file: Path) -> bool:
    code = _COMMENT_OR_STRING.sub("", file.read_text(encoding="utf-8-sig", errors="replace"))
    return _NAMESPACE_WORDS.issuperset(re.findall(r"\w+", code))


def _modules(paths: Iterable[str]) -> Mapping[str, set[str]]:
    """Map each importable name, written with slashes, to its forms: files, or a folder that ends in `/`."""
    forms = defaultdict(set)
    for found in filter(None, map(_MODULE.fullmatch, paths)):
        if not _HARMLESS.fullmatch(found[0]):
            forms[found[1]].add(found[0])
            for folder in _folders_above(found[1]):
                forms[folder].add(f"{folder}/")
    return forms


def _folders_above(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def _shown(path: str) -> str:
    return re.sub(f"^{_SITE}", "", path)
