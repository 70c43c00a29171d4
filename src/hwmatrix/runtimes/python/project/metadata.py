"""A Python project's name, extras, versions of Python and packages, from whichever file states them."""

import keyword
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from importlib.metadata import Distribution
from pathlib import Path
from zipfile import BadZipFile

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from hwmatrix.errors import InputError
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.runtimes.python.import_names import NOT_THE_PRODUCT
from hwmatrix.runtimes.python.package_support import PythonPackages
from hwmatrix.runtimes.python.project.settings import Setting, read_settings, read_setup_arguments
from hwmatrix.runtimes.python.source_trees import TEST_FILE

_SOURCE_FOLDERS = (".", "src", "python", "lib")
_NOT_SEARCHED = re.compile(r"\..*|build|dist|node_modules|venv|scenarios|reports|.*\.egg(-info)?")


class PythonProject:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pyproject = read_settings(folder / "pyproject.toml")
        self._setup_cfg = read_settings(folder / "setup.cfg")
        self._setup_py = read_setup_arguments(folder / "setup.py")

    @property
    def name(self) -> str:
        stated = self.pyproject["project"]["name"] or self.pyproject["tool"]["poetry"]["name"]
        stated = stated or self._setup_py["name"] or self._setup_cfg["metadata"]["name"]
        return stated.text() or self.folder.resolve().name

    @property
    def extras(self) -> list[str]:
        return list(map(str, self._extras.table()))

    @property
    def _extras(self) -> Setting:
        stated = self.pyproject["project"]["optional-dependencies"]
        return stated or self._setup_cfg["options.extras_require"] or self._setup_py["extras_require"]

    @property
    def wheels(self) -> list[Path]:
        """Its wheels in dist/ that a cell on the host would install."""
        version = self.python_version.replace(".", "")
        usable = re.compile(rf".*-(cp{version}|abi3|none)-(any|(many)?linux[^-]*_{HOST_ARCH.name})\.whl")
        return [wheel for wheel in sorted(self.folder.glob("dist/*.whl")) if usable.fullmatch(wheel.name)]

    def requirements(self, extras: Iterable[str]) -> list[str]:
        """List what it requires, with some extras. A built wheel also has what its back end computes."""
        stated = self.pyproject["project"]["dependencies"] or self._setup_py["install_requires"]
        stated = stated or self._setup_cfg["options"]["install_requires"]
        found: list[str] = []
        for setting in (stated, *(self._extras[name] for name in extras)):
            with suppress(InputError):  # The build says what is wrong with it.
                found += [line for text in setting.texts() for line in text.splitlines()]
        for wheel in self.wheels:
            with suppress(OSError, BadZipFile):  # So does the run.
                for each in Distribution.discover(path=[str(wheel)]):
                    found += each.requires or ()
        return found

    @property
    def has_only_stated_extras(self) -> bool:
        """Whether `extras` is sure to be complete. A build back end may compute more."""
        project = self.pyproject["project"]
        return bool(project) and "optional-dependencies" not in project["dynamic"].texts()

    @cached_property
    def python_version(self) -> str:
        """The version that a wheel in dist/ is for, or else the allowed one that is nearest to our own."""
        wheels = " ".join(sorted(wheel.name for wheel in self.folder.glob("dist/*linux*.whl")))
        built = [f"3.{minor}" for minor in re.findall(r"-cp3(\d+t?)-(?:manylinux|linux)", wheels)]
        stated = self.pyproject["project"]["requires-python"]
        stated = stated or self._setup_py["python_requires"] or self._setup_cfg["options"]["python_requires"]
        floors = sorted(map(int, re.findall(r"-cp3(\d+)-abi3-", wheels)))
        try:
            allowed = SpecifierSet(stated.text()) & SpecifierSet(f">=3.{floors[0] if floors else 0}")
        except InvalidSpecifier:
            raise stated.error(f"'{stated.value}' is not a range of versions, like >=3.9") from None
        own = sys.version_info.minor
        known = [f"3.{own}", *PythonPackages.runtime_versions]
        fitting = [v for v in known if allowed.contains(f"{v}.0") or allowed.contains(f"{v}.99")]
        if not (built or fitting):
            raise stated.error(f"'{stated.value}' allows none of Python {', '.join(known[1:])}")
        return min(built or fitting, key=lambda version: abs(int(version[2:].rstrip("t")) - own))

    @property
    def import_name(self) -> str | None:
        """The project's top-level module, if its sources leave no doubt."""
        expected = re.sub(r"[-.]", "_", self.name.lower())
        folders = [self.folder / name for name in _SOURCE_FOLDERS]
        packages = {path.parent.name for folder in folders for path in folder.glob("*/__init__.py")}
        if expected in packages or any((folder / f"{expected}.py").is_file() for folder in folders):
            return expected
        others = packages - NOT_THE_PRODUCT - {"tools", *_SOURCE_FOLDERS}
        names = [name for name in others if name.isidentifier() and not keyword.iskeyword(name)]
        return names[0] if len(names) == 1 else None

    def package_folder(self, module: str) -> str | None:
        """Return where the sources of a package are, relative to the project."""
        paths = (Path(folder, *module.split(".")) for folder in _SOURCE_FOLDERS)
        return next((path.as_posix() for path in paths if (self.folder / path).is_dir()), None)

    def test_files(self, below: str = ".") -> Iterator[Path]:
        """Yield the files that pytest takes for tests by default, relative to the project."""
        for parent, folders, names in os.walk(self.folder / below):
            is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
            folders[:] = [] if is_environment else [f for f in folders if not _NOT_SEARCHED.fullmatch(f)]
            tests = (name for name in names if TEST_FILE.fullmatch(name) and name != "conftest.py")
            yield from (Path(parent, name).relative_to(self.folder) for name in tests)
