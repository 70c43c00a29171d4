"""Makes a suite import the installed packages, wherever it has put the source tree on `sys.path`.

source_trees.py writes the layout that this module reads. It imports only what Python has already loaded at
start-up, since tests may check which modules are loaded.
"""

import marshal
import os
import sys

with open(os.path.join(os.path.dirname(__file__), "layout.marshal"), "rb") as _stream:
    LAYOUT = marshal.load(_stream)

_PathFinder = sys.modules["_frozen_importlib_external"].PathFinder
_find_on_path = _PathFinder.find_spec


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
    origin = os.path.abspath(spec.origin) if spec and spec.has_location else ""
    if not is_source(origin):
        return spec
    package = name.rpartition(".")[0]
    if name in LAYOUT["installed"] or any(is_within(origin, [tree]) for tree in LAYOUT["trees"]):
        return _find_on_path(name, [os.path.join(LAYOUT["site"], *package.split("."))], target) or spec
    folder = os.path.dirname(os.path.dirname(origin) if spec.submodule_search_locations else origin)
    if folder in LAYOUT["source_folders"] and not is_within(origin, LAYOUT["named"]):
        _refuse_to_complete_the_wheel(name)
    return spec


def _refuse_to_complete_the_wheel(name: str) -> None:
    """Fail an `import` statement in the installed project that only the source tree could satisfy."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in _MACHINERY:
        frame = frame.f_back
    importer = frame.f_code.co_filename
    own = [os.path.join(LAYOUT["site"], *module.split(".")) for module in LAYOUT["installed"]]
    if is_within(os.path.splitext(importer)[0], own):
        from opcode import opname

        if opname[frame.f_code.co_code[frame.f_lasti]] == "IMPORT_NAME":
            raise ModuleNotFoundError(
                f"No module named '{name}' in the installed packages, although {importer} imports it."
                " It is only in the source tree; add it to the wheel",
                name=name,
            )


_MACHINERY = ("importlib._bootstrap", "_frozen_importlib", "_pytest.assertion.rewrite")

if LAYOUT["installed"]:
    _PathFinder.find_spec = classmethod(_find_spec)
