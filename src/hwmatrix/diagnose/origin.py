"""Adds what only the cell's files can tell: the nearest symbol, and the package that shipped a library."""

import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO

from hwmatrix.base.demangling import demangled
from hwmatrix.cell.observation import Observation
from hwmatrix.cell.stack import LayerStack
from hwmatrix.errors import CellError, InputError
from hwmatrix.layers import paths
from hwmatrix.layers.root_paths import inside
from hwmatrix.results import CellResult, Diagnosis, Kind
from hwmatrix.runtimes.files import own_files
from hwmatrix.runtimes.runtime import PackedLibrary


def add_origin(
    result: CellResult, observation: Observation, stack: LayerStack, scenario_folder: Path
) -> None:
    """Complete the diagnoses of a result and of its crashed tests from the files of its cell."""
    completed = cache(lambda diagnosis: _completed(diagnosis, observation, stack, scenario_folder))
    if before := result.diagnosis:
        result.diagnosis = after = completed(before)
        result.reason = result.reason.replace(before.summary.rstrip("."), after.summary.rstrip("."))
    for test in result.tests:
        if before := test.diagnosis:
            test.diagnosis = after = completed(before)
            test.message = test.message.replace(before.summary, after.summary)


def _completed(
    before: Diagnosis, observation: Observation, stack: LayerStack, scenario_folder: Path
) -> Diagnosis:
    if not before.library or before.kind is Kind.MISSING_LIBRARY:
        return before
    changes: dict[str, str | None] = {}
    sites = (death.site for death in observation.deaths if death.site)
    site = next((s for s in sites if s.file and PurePosixPath(s.file).name == before.library), None)
    roots = {path: layer.files for path, layer in stack.mounted.items()}
    roots |= {
        paths.RUNTIME: stack.root.runtime.files,
        paths.WORKING_FOLDER: scenario_folder,
        "/": stack.root.system.files,
    }

    path = _on_host(site.file, roots) if site and site.file else _find(before.library, stack)
    if path:
        changes["package"] = _owner(path, stack)
        if before.offset and not before.symbol:
            is_address = not site or any(frame.offset for frame in before.stack[:1])
            with suppress(OSError), path.open("rb") as stream:
                changes |= _place(stream, int(before.offset, 16), in_file=not is_address)
    framework = stack.mounted[paths.FRAMEWORK]
    if not changes.get("package") and (
        packed := stack.machine.runtime.packed_library(framework, before.library)
    ):
        changes = _from_archive(before, packed)

    if before.stack and (top := before.stack[0]).line and top.offset == before.offset:
        outermost = [frame.function for frame in before.stack if frame.offset == top.offset][-1]
        if demangled((changes.get("symbol") or before.symbol or "").partition("+")[0]) != outermost:
            changes["symbol"] = outermost  # A debug file knows better than the nearest exported symbol.

    after = before.model_copy(update=changes)
    summary = before.summary.replace(f"+{before.offset}", f"+{after.offset}")
    advice = before.advice
    if after.package and advice:
        advice = advice.replace(f" {before.library} ", f" {after.package} ")
    return after.model_copy(update={"summary": summary, "advice": advice})


def _place(stream: IO[bytes], offset: int, in_file: bool) -> dict[str, str | None]:
    """Find the symbol at a place. An offset into the file becomes the address that objdump shows."""
    from hwmatrix.binaries.elf import DAMAGE, Elf

    with suppress(*DAMAGE):
        elf = Elf(stream)
        address = elf.address_of(offset) if in_file else offset
        if address is not None and elf.is_supported:
            return {"offset": hex(address), "symbol": elf.nearest_symbol(address)}
    return {}


def _on_host(path_in_cell: str, roots: dict[str, Path]) -> Path | None:
    seen = PurePosixPath(path_in_cell)
    root = next((root for root in roots if seen.is_relative_to(root)), None)
    with suppress(CellError):
        if root and (path := inside(roots[root], str(seen.relative_to(root)))).is_file():
            return path
    return None


def _find(name: str, stack: LayerStack) -> Path | None:
    """Find a library by its name alone. A framework that comes in archives is not searched here."""
    framework = stack.mounted[paths.FRAMEWORK]
    layers = [stack.root.runtime] if framework.manifest.class_path else [framework, stack.root.runtime]
    return next((path for layer in layers for path in layer.files.rglob("*.so*") if path.name == name), None)


def _owner(path: Path, stack: LayerStack) -> str | None:
    layer = next((layer for layer in stack.layers if path.is_relative_to(layer.files)), None)
    if layer is None or layer is stack.mounted.get(paths.REPRODUCER):  # Its package is only a tool.
        return None
    is_framework = layer is stack.mounted[paths.FRAMEWORK]
    for name, files in stack.machine.runtime.installed_files(layer) if is_framework else ():
        if path in files:
            return name if name in layer.manifest.packages else None
    for name, place in own_files(layer) if is_framework else ():
        if path.is_relative_to(place):
            return name
    return next(iter(layer.manifest.packages)) if len(layer.manifest.packages) == 1 else None


def _from_archive(diagnosis: Diagnosis, packed: PackedLibrary) -> dict[str, str | None]:
    """Name the package and the symbol for a library that the cell unpacked from an archive."""
    from hwmatrix.binaries.archive import unpacked

    changes: dict[str, str | None] = {"package": packed.package}
    if diagnosis.offset and not diagnosis.symbol and packed.entry:
        with (
            suppress(InputError),
            zipfile.ZipFile(packed.archive) as archive,
            unpacked(archive, packed.entry) as stream,
        ):
            changes |= _place(stream, int(diagnosis.offset, 16), in_file=False)
    return changes
