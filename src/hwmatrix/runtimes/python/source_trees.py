"""Takes the project's own code out of a suite's copy of the project, so that only the wheel can be tested.

Each file of a package in the copy becomes a link to the installed file, and a module that the wheel lacks
becomes one that fails. Tests inside a package stay as they are. In the cell, hwmatrix_imports then gives
each module its installed path, and hwmatrix_project checks the outcome.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from hwmatrix.base.files import files_under
from hwmatrix.layers import paths
from hwmatrix.layers.store import Layer
from hwmatrix.runtimes.python.import_names import NOT_THE_PRODUCT
from hwmatrix.runtimes.reproducer import Reproducer

TEST_FILE = re.compile(r"(test_.*|.*_test|conftest)\.py")
_TEST_FOLDER = re.compile(r"_?(unit_?)?tests?")
_MODULE_FILE = re.compile(r"([^\W\d]\w*)\.(py|(?:(?:cpython|abi3)[\w-]*\.)?so)")
_IMPORTED = re.compile(r"(?:from (?=[\w.]+ +import\b)|import )([\w., ]+)")
_NAME_IN_A_STRING = re.compile(r"""["'](\w+)["'.:]""")
_USUAL_SOURCE_FOLDERS = ("src", "lib", "python")
_SEARCH_DEPTH = 3
_UNSHIPPED = (
    "{} is in the source tree, but not in the installed wheel. Add it to the wheel; or, if only the tests use"
    " it, list it under the suite's `files`"
)


class SourceTrees:
    """The packages in one cell's copy of the user's files that stand for installed ones."""

    def __init__(self, copy: Path, framework: Layer, reproducer: Reproducer) -> None:
        self._copy, self._framework, self._has_project = copy, framework, reproducer.has_project
        self._site = next(framework.files.glob("lib/python*/site-packages"), framework.files)
        self._start = self._in_copy(reproducer.working_folder)
        self._named = list(map(self._in_copy, reproducer.suite_paths))
        self._helpers = list(map(self._in_copy, reproducer.suite_files))
        self._own_wheels = {canonicalize_name(name) for name in framework.manifest.local}
        self._own_names = set(self._top_level_names()) - NOT_THE_PRODUCT
        self._trees: dict[Path, tuple[str, ...]] = {}
        self._tests: dict[Path, tuple[str, ...]] = {}

    def replace(self) -> dict[str, object]:
        """Replace the code in the copy, and return the layout that hwmatrix_imports reads."""
        folders = list(self._source_folders(self._copy, _SEARCH_DEPTH))
        for folder in folders:
            self._trees |= self._packages_in(folder, ())
        for tree, name in self._trees.items():
            self._tests |= self._tests_in(tree, name)
            self._replace_tree(tree, name)
        regular = {name for name in self._own_names if not self._is_namespace((name,))}
        imported, spelt_out = self._wanted_by_the_wheel(folders, regular)
        return {
            "top": paths.WORKING_FOLDER,
            "site": self._in_cell(self._site),
            "installed": sorted(regular | set(map(".".join, self._trees.values()))),
            "trees": list(map(self._in_cell, self._trees)),
            "tests": {".".join(name): self._in_cell(path.parent) for path, name in self._tests.items()},
            "unshipped_tests": [
                ".".join(name)
                for path, name in self._tests.items()
                if not self._is_installed(name) and path not in self._helpers
            ],
            "test_paths": list(map(self._in_cell, self._tests)),
            "source_folders": list(map(self._in_cell, folders)),
            "imported_by_the_wheel": sorted(imported | spelt_out),
            "spelt_out_by_the_wheel": sorted(spelt_out),
        }

    def _wanted_by_the_wheel(self, folders: list[Path], regular: set[str]) -> tuple[set[str], set[str]]:
        """Find the modules of the copy that the installed project names: in imports, and in strings."""
        places = {path: name for f in folders for path in f.iterdir() if (name := _module_name(path.name))}
        places = {path: name for path, name in places.items() if not self._is_installed((name,))}
        own = {*regular, *map("/".join, self._trees.values())}
        files = [file for name in own for file in (self._site / name).rglob("*.py")]
        files += filter(Path.is_file, (self._site / f"{name}.py" for name in own))
        imported, strings = set(), set()
        for text in (file.read_text(encoding="utf-8", errors="replace") for file in files if places):
            imported.update(re.findall(r"\w+", " ".join(_IMPORTED.findall(text))))
            strings.update(_NAME_IN_A_STRING.findall(text))
        # A string such as "tasks" may be the default name of a module that the project's user has to write.
        packages = {name for path, name in places.items() if path.is_dir() and path not in self._helpers}
        by_call = {name for name in places.values() if any(map(name.startswith, self._own_names))}
        return imported & set(places.values()), strings & (packages | by_call) - NOT_THE_PRODUCT

    def _top_level_names(self) -> Iterator[str]:
        """Yield the top-level modules and packages of the user's own wheels."""
        for record in self._site.glob("*.dist-info/RECORD"):
            if canonicalize_name(record.parent.stem.rpartition("-")[0]) in self._own_wheels:
                for line in record.read_text(encoding="utf-8", errors="replace").splitlines():
                    file = PurePosixPath(line.partition(",")[0])
                    if _MODULE_FILE.fullmatch(file.name) and (name := _module_name(file.parts[0])):
                        yield name

    def _source_folders(self, folder: Path, depth: int) -> Iterator[Path]:
        """Yield the folders that may be on `sys.path` and hold the project's packages."""
        yield folder
        for child in sorted(folder.iterdir()) if depth else ():
            is_aside = child.name in NOT_THE_PRODUCT or child.name.startswith(".")
            is_aside |= not self._is_usual(child) and (_is_package(child) or child in self._named)
            if child.is_dir() and not (is_aside or self._is_installed((child.name,))):
                yield from self._source_folders(child, depth - 1)

    def _is_usual(self, folder: Path) -> bool:
        tops = (self._copy, self._start)
        return folder in tops or (folder.parent in tops and folder.name in _USUAL_SOURCE_FOLDERS)

    def _packages_in(self, folder: Path, namespace: tuple[str, ...]) -> dict[Path, tuple[str, ...]]:
        """Find the outermost packages and modules in a folder that are installed, or that ought to be."""
        found: dict[Path, tuple[str, ...]] = {}
        for path in sorted(folder.iterdir()):
            last = _module_name(path.name)
            if not last or last in NOT_THE_PRODUCT or TEST_FILE.fullmatch(path.name):
                continue
            name = (*namespace, last)
            is_usual = bool(namespace) or self._is_usual(folder)
            # With no wheel of the user's own, the project may be any of the published packages.
            may_be_ours = name[0] in self._own_names if self._own_wheels else is_usual
            if may_be_ours and path.is_dir() and self._is_namespace(name):
                found |= self._packages_in(path, name)
            elif (_is_package(path) or _MODULE_FILE.fullmatch(path.name)) and (
                (may_be_ours and self._is_installed(name)) or (is_usual and self._is_missing(path, name))
            ):
                found[path] = name
        return found

    def _is_missing(self, path: Path, name: tuple[str, ...]) -> bool:
        """Say whether a package is plainly meant to be in the user's wheel, although that lacks it."""
        if not self._own_wheels or path in self._helpers or name[-1] == "__init__":
            return False
        if canonicalize_name(name[0]) in self._own_wheels or name[0] in self._own_names:
            return True
        is_forgotten = path.is_dir() and not self._own_names and path not in self._named
        return self._has_project and (path.parent.name == "src" or is_forgotten)

    def _tests_in(self, folder: Path, package: tuple[str, ...]) -> dict[Path, tuple[str, ...]]:
        """Find the outermost test folders and test modules in a package."""
        found: dict[Path, tuple[str, ...]] = {}
        for path in sorted(folder.iterdir()) if folder.is_dir() else ():
            name = (*package, path.name.removesuffix(".py"))
            is_named = path in (*self._named, *self._helpers) and not self._is_installed(name)
            if is_named or TEST_FILE.fullmatch(path.name) or _is_test_folder(path):
                found[path] = name
            else:
                found |= self._tests_in(path, name)
        return found

    def _replace_tree(self, tree: Path, name: tuple[str, ...]) -> None:
        installed = self._site.joinpath(*name[:-1], tree.name)
        for file in list(files_under(tree)) if tree.is_dir() else [tree]:
            if file.suffix in (".py", ".pyc", ".so") and not self._is_test(file):
                file.unlink()
                if file.suffix == ".py":
                    message = _UNSHIPPED.format(file.relative_to(self._copy))
                    file.write_text(f"raise ModuleNotFoundError({message!a})\n", encoding="ascii")
        for file in files_under(installed) if installed.is_dir() else filter(Path.is_file, [installed]):
            link = tree / file.relative_to(installed)
            if not (self._is_test(link) and link.exists()):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(self._in_cell(file))

    def _is_test(self, path: Path) -> bool:
        return path in self._tests or any(parent in self._tests for parent in path.parents)

    def _is_installed(self, name: tuple[str, ...]) -> bool:
        path = self._site.joinpath(*name)
        return path.is_dir() or any(_MODULE_FILE.fullmatch(f.name) for f in path.parent.glob(f"{name[-1]}.*"))

    def _is_namespace(self, name: tuple[str, ...]) -> bool:
        return self._site.joinpath(*name).is_dir() and not _is_package(self._site.joinpath(*name))

    def _in_copy(self, path_in_cell: str) -> Path:
        return self._copy / PurePosixPath(path_in_cell).relative_to(paths.WORKING_FOLDER)

    def _in_cell(self, path: Path) -> str:
        if path.is_relative_to(self._copy):
            return str(PurePosixPath(paths.WORKING_FOLDER, path.relative_to(self._copy)))
        return str(PurePosixPath(paths.FRAMEWORK, path.relative_to(self._framework.files)))


def _module_name(file_name: str) -> str | None:
    """Return the name under which a file or a folder would be imported, if it can be."""
    module = _MODULE_FILE.fullmatch(file_name)
    return module[1] if module else file_name if file_name.isidentifier() else None


def _is_package(path: Path) -> bool:
    return os.path.lexists(path / "__init__.py") or any(path.glob("__init__.*so"))


def _is_test_folder(path: Path) -> bool:
    """Say whether a folder holds tests. One that is merely called `test` may be part of the product."""
    return bool(_TEST_FOLDER.fullmatch(path.name)) and (
        path.name != "test" or any(TEST_FILE.fullmatch(file.name) for file in path.rglob("*.py"))
    )
