"""Makes a suite import the installed packages, wherever it has put the source tree on `sys.path`.

source_trees.py writes the layout that this module reads. It imports only what Python has already loaded at
start-up, since tests may check which modules are loaded.
"""

import builtins
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

with open(os.path.join(os.path.dirname(__file__), "layout.marshal"), "rb") as _stream:
    LAYOUT = marshal.load(_stream)

_PathFinder = sys.modules["_frozen_importlib_external"].PathFinder
_find_on_path = _PathFinder.find_spec
_bootstrap: "Any" = sys.modules["_frozen_importlib"]
_MACHINERY = (__name__, "importlib", "_frozen_importlib", "pkgutil", "_pytest.assertion.rewrite")
_lent: "dict[str, list[str]]" = {}
"""The places of the modules that the tests took from the source tree, and that the wheel imports too."""


def is_within(path: str, folders: "list[str]") -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)


def is_source(path: str) -> bool:
    """Say whether a file is in the copy of the user's files, and is not one of the tests in a package."""
    return is_within(path, [LAYOUT["top"]]) and not is_within(path, LAYOUT["test_paths"])


def _find_spec(finder: object, name: str, path: object = None, target: object = None) -> object:
    if name in LAYOUT["tests"]:
        if name in LAYOUT["unshipped_tests"]:
            _refuse_to_complete_the_wheel(name)
        return _find_on_path(name, [LAYOUT["tests"][name]], target)
    spec = _find_on_path(name, path, target)
    places = _places(spec)
    if not places or not all(map(is_source, places)):
        return spec
    if spec.has_location and (name in LAYOUT["installed"] or is_within(places[0], LAYOUT["trees"])):
        package = name.split(".")[:-1]
        return _find_on_path(name, [os.path.join(LAYOUT["site"], *package)], target) or spec
    if any(place.rsplit("/", name.count(".") + 1)[0] in LAYOUT["source_folders"] for place in places):
        if _is_only_asked_about() and _importer_in_the_wheel(name):
            return None
        _refuse_to_complete_the_wheel(name)
        if name in LAYOUT["imported_by_the_wheel"]:
            _lend_to_the_tests(name, places)
    return spec


def _is_only_asked_about() -> bool:
    """Say whether the finder serves `importlib.util.find_spec`, which has None for a missing module."""
    return any(frame.f_globals.get("__name__") == "importlib.util" for frame in _frames_of_the_import())


def _places(spec: object) -> "list[str]":
    """Return the file of a module, or the folders of a package."""
    folders = getattr(spec, "submodule_search_locations", None)
    file = getattr(spec, "has_location", False) and getattr(spec, "origin", None)
    # The folders of a namespace package look for its parent when they are read, which may not be loaded.
    return [os.path.abspath(place) for place in getattr(folders, "_path", folders) or filter(None, [file])]


def _lend_to_the_tests(name: str, places: "list[str]") -> None:
    """Keep a module from the wheel once the tests have loaded it. Python then asks no finder for it."""
    if not _lent:
        builtins.__import__ = _guarded(builtins.__import__, level_at=3)
        _bootstrap._gcd_import = _guarded(_bootstrap._gcd_import, level_at=1)
    _lent[name] = places


def _guarded(function: "Callable[..., Any]", level_at: int) -> "Callable[..., Any]":
    def guarded(name: str, *arguments: object, **keywords: object) -> object:
        top = name.partition(".")[0] if isinstance(name, str) else ""
        is_absolute = not (any(arguments[level_at:]) or keywords.get("level"))
        module = sys.modules.get(top) if top in _lent and is_absolute else None
        if module and _places(getattr(module, "__spec__", None)) == _lent[top]:
            _refuse_to_complete_the_wheel(top)
        return function(name, *arguments, **keywords)

    # The warnings module passes over the frames of files that are named like Python's own import code.
    if hasattr(guarded.__code__, "replace"):
        guarded.__code__ = guarded.__code__.replace(co_filename="<hwmatrix importlib._bootstrap>")
    return guarded


def _refuse_to_complete_the_wheel(name: str) -> None:
    """Fail an import by the installed project that only the source tree could satisfy."""
    importer = _importer_in_the_wheel(name)
    if importer:
        raise ModuleNotFoundError(
            f"No module named '{name}' in the installed packages, although {importer} imports it."
            " It is only in the source tree; add it to the wheel",
            name=name,
        )


def _importer_in_the_wheel(name: str) -> "str | None":
    """Return the file of the installed project that needs the module which is being imported.

    Tests that the wheel ships do not count. Nor does a loader that was given the name, as of a plugin.
    """
    frame = _frames_of_the_import()[-1]
    importer = frame.f_code.co_filename
    own = [os.path.join(LAYOUT["site"], *module.split(".")) for module in LAYOUT["installed"]]
    is_test = "/tests/" in importer or os.path.basename(importer).startswith(("test_", "conftest."))
    if is_test or not is_within(os.path.splitext(importer)[0], own):
        return None
    from opcode import opname

    is_statement = opname[frame.f_code.co_code[frame.f_lasti]] == "IMPORT_NAME"
    return importer if is_statement or name in LAYOUT["spelt_out_by_the_wheel"] else None


def _frames_of_the_import() -> "list[FrameType]":
    """List the frames of Python's import code, and last the frame that called it."""
    frames = [sys._getframe(1)]
    while frames[-1].f_back and str(frames[-1].f_globals.get("__name__")).startswith(_MACHINERY):
        frames.append(frames[-1].f_back)
    return frames[1:]  # The caller's own frame would keep itself alive, and all the others.


if LAYOUT["installed"]:
    _PathFinder.find_spec = classmethod(_find_spec)
