"""Traces each native file that a cell loaded to its layer, and to the package that shipped it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pydantic import TypeAdapter

from hwmatrix.base.files import file_hash
from hwmatrix.cell.observation import SeenFile
from hwmatrix.cell.shipped import ShippedFile, shipped_files
from hwmatrix.cell.stack import LayerStack
from hwmatrix.config.project import Scenario
from hwmatrix.errors import CellError
from hwmatrix.layers import paths
from hwmatrix.layers.memos import remembered
from hwmatrix.layers.origins import file_stamp
from hwmatrix.layers.root_paths import inside
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.results import CellResult, LoadedFile

_HASH = TypeAdapter(str)


def add_loaded_files(
    result: CellResult, seen: Iterable[SeenFile], layers: LayerStore, stack: LayerStack, scenario: Scenario
) -> None:
    """Fill in a result's `loaded` and `not_loaded`."""
    framework = stack.mounted[paths.FRAMEWORK]
    shipped = shipped_files(layers, stack.machine.runtime, framework)
    in_home = stack.machine.runtime.home_files(framework, scenario.reproducer)
    result.loaded = []
    for each in sorted(set(seen), key=str):
        if file := in_home.get(each.path.removeprefix(f"{paths.HOME}/")):
            result.loaded += _traced(each, layers, framework, file, framework, shipped)
        else:
            layer, file = _source_of(each, stack)
            result.loaded += _traced(each, layers, layer, file, framework, shipped)

    # A wheel cannot hold links, so libfoo.so and libfoo.so.1 are often two copies of one library.
    loaded = {(each.package, each.sha256) for each in result.loaded}
    not_loaded = defaultdict(list)
    for native in shipped:
        if (native.package, native.sha256) not in loaded:
            not_loaded[native.package].append(native.member)
    result.not_loaded = dict(not_loaded)


def require_shipped_bytes(result: CellResult) -> None:
    """Raise CellError if a suite loaded its own build of a native file, and not the one of a package."""
    passed_over = {
        PurePosixPath(member).name: package
        for package, members in result.not_loaded.items()
        for member in members
    }
    for file in result.loaded or ():
        path = PurePosixPath(file.path)
        if path.is_relative_to(paths.WORKING_FOLDER) and not file.package and path.name in passed_over:
            raise CellError(
                f"the tests loaded {path.relative_to(paths.WORKING_FOLDER)} from the suite's files, and never"
                f" the other build of it in {passed_over[path.name]}; make them use that one, or leave it out"
            )


def _source_of(seen: SeenFile, stack: LayerStack) -> tuple[Layer | None, Path | None]:
    """Find a file on a read-only mount among the layers."""
    mounts = {**stack.mounted, paths.RUNTIME: stack.root.runtime, "": stack.root.system}
    mount = next(path for path in mounts if not path or seen.path.startswith(f"{path}/"))
    with suppress(CellError, OSError):
        file = inside(mounts[mount].files, seen.path.removeprefix(mount))
        if file.stat().st_size == seen.size:
            return mounts[mount], file
    return None, None


def _traced(
    seen: SeenFile,
    layers: LayerStore,
    layer: Layer | None,
    file: Path | None,
    framework: Layer,
    shipped: Sequence[ShippedFile],
) -> Iterator[LoadedFile]:
    """Yield the file, once for each package that it may have been unpacked from."""
    sha256, place = seen.sha256, None
    if layer and file:
        place = file.relative_to(layer.files).as_posix()
        question = ["sha256", place, file_stamp(file)]
        sha256 = sha256 or remembered(layers, layer, question, _HASH, lambda: file_hash(file))
    same = [each for each in shipped if each.sha256 == sha256] if layer in (None, framework) else []
    origins = {
        each.package: each for each in [each for each in same if place and each.place == place] or same
    }
    for origin in origins.values():
        yield LoadedFile(
            path=seen.path, sha256=sha256, layer=framework.name, package=origin.package, member=origin.member
        )
    if not origins:
        yield LoadedFile(path=seen.path, sha256=sha256, layer=layer.name if layer else None)
