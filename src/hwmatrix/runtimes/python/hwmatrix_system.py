"""Runs in cells with `python: system`: it adds the system's packages, and lets the framework's win.

environment.py has Python call `start`. This file must suit every Python that a system may have, and
imports only what Python has already loaded at start-up.
"""

import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PathFinder = sys.modules["_frozen_importlib_external"].PathFinder
_STANDARD_LIBRARY = (os.path.dirname(os.__file__), os.path.join(os.path.dirname(os.__file__), "lib-dynload"))


class _FrameworkFirst:
    """Finds the framework's top-level modules, and never in the system, whatever is put on `sys.path`."""

    def __init__(self, guarded: "list[str]", own_places: "list[str]") -> None:
        self._guarded = frozenset(guarded)
        self._own_places = tuple(f"{place}/" for place in own_places)

    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        if name not in self._guarded:
            return None
        spec = _PathFinder.find_spec(name, list(filter(self.is_allowed, sys.path)), target)
        if spec and spec.has_location:
            return spec
        anywhere = _PathFinder.find_spec(name, None, target)
        if spec:  # A namespace package keeps the parts that the system has.
            return spec if anywhere.has_location else anywhere
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        if any(finder.find_spec(name, None) for finder in later if hasattr(finder, "find_spec")):
            raise ModuleNotFoundError(
                f"No module named '{name}' in the framework's packages. The system has one, but it belongs to"
                " a package that the framework replaces",
                name=name,
            )
        return None

    def trusts(self, finder: object) -> bool:
        """Say whether another finder is Python's own or the framework's."""
        file = getattr(sys.modules.get(finder.__module__), "__file__", None)
        return not file or self.is_allowed(file) or file.startswith(f"{_STANDARD_LIBRARY[0]}/importlib/")

    def is_allowed(self, folder: object) -> bool:
        if not isinstance(folder, str):
            return False
        return folder in _STANDARD_LIBRARY or f"{_absolute(folder)}/".startswith(self._own_places)


def _absolute(folder: str) -> str:
    try:
        return os.path.abspath(folder)
    except FileNotFoundError:  # The working folder has been deleted.
        return ""


def start(hook_folder: str, own_places: "list[str]", sites: "list[str]", guarded: "list[str]") -> None:
    if any(isinstance(finder, _FrameworkFirst) for finder in sys.meta_path):
        return  # In a virtual environment, Python reads each .pth file twice.
    guard = _FrameworkFirst(guarded, own_places)
    for folder in sites:
        if folder not in sys.path:
            site.addsitedir(folder)
    # The system's PYTHONPATH and .pth files may have put its own folders and finders first.
    folders = (folder for folder in sys.path if folder != hook_folder)
    sys.path[:] = sorted(folders, key=lambda folder: not guard.is_allowed(folder))
    earlier = list(filter(guard.trusts, sys.meta_path[: sys.meta_path.index(_PathFinder)]))
    sys.meta_path[:] = [*earlier, guard, *(finder for finder in sys.meta_path if finder not in earlier)]
