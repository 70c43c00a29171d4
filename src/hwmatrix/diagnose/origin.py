"""Adds what only the cell's files can tell: the nearest symbol, and the package that shipped a library."""

import csv
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from packaging.utils import canonicalize_name

from hwmatrix.cell.observation import Observation
from hwmatrix.cell.setup import WORKING_FOLDER
from hwmatrix.cell.stack import LayerStack
from hwmatrix.errors import InputError
from hwmatrix.layers import store
from hwmatrix.layers.store import Layer
from hwmatrix.results import CellResult, Diagnosis, Kind

_TEMPORARY = re.compile(r"[0-9a-f]{8}")


def add_origin(
    result: CellResult, observation: Observation, stack: LayerStack, scenario_folder: Path
) -> None:
    before = result.diagnosis
    if not before or not before.library or before.kind is Kind.MISSING_LIBRARY:
        return
    changes: dict[str, str | None] = {}
    sites = (death.site for death in observation.deaths if death.site)
    site = next((s for s in sites if s.file and PurePosixPath(s.file).name == before.library), None)
    roots = {path: layer.files for path, layer in stack.mounted.items()}
    roots |= {
        store.RUNTIME: stack.root.runtime.files,
        WORKING_FOLDER: scenario_folder,
        "/": stack.root.system.files,
    }

    path = _on_host(site.file, roots) if site and site.file else _find(before.library, stack)
    if path:
        changes["package"] = _owner(path, stack)
        if before.offset and not before.symbol:
            with suppress(OSError), path.open("rb") as stream:
                changes |= _place(stream, int(before.offset, 16), in_file=site is not None)
    elif not site:
        changes = _from_jars(before, stack.mounted[store.FRAMEWORK])

    after = before.model_copy(update=changes)
    summary = before.summary.replace(f"+{before.offset}", f"+{after.offset}")
    advice = before.advice
    if after.package and advice:
        advice = advice.replace(f" {before.library} ", f" {after.package} ")
    result.diagnosis = after.model_copy(update={"summary": summary, "advice": advice})
    result.reason = result.reason.replace(before.summary.rstrip("."), summary.rstrip("."))


def _place(stream: IO[bytes], offset: int, in_file: bool) -> dict[str, str | None]:
    """An offset into the file becomes the address that objdump, addr2line and hs_err use."""
    from hwmatrix.binaries.elf import DAMAGE, Elf

    with suppress(*DAMAGE):
        elf = Elf(stream)
        address = elf.address_of(offset) if in_file else offset
        if address is not None and elf.is_supported:
            return {"offset": hex(address), "symbol": elf.nearest_symbol(address)}
    return {}


def _on_host(path_in_cell: str, roots: dict[str, Path]) -> Path | None:
    inside = PurePosixPath(path_in_cell)
    root = next((root for root in roots if inside.is_relative_to(root)), None)
    path = roots[root] / inside.relative_to(root) if root and ".." not in inside.parts else None
    return path if path and path.is_file() else None


def _find(name: str, stack: LayerStack) -> Path | None:
    """Where a log gives only the library's name."""
    layers = [stack.root.runtime]
    if stack.root.runtime_kind == "python":  # A JVM framework's libraries are looked for in its jars.
        layers.insert(0, stack.mounted[store.FRAMEWORK])
    return next((path for layer in layers for path in layer.files.rglob("*.so*") if path.name == name), None)


def _owner(path: Path, stack: LayerStack) -> str | None:
    layer = next((layer for layer in stack.layers if path.is_relative_to(layer.files)), None)
    if layer is None:
        return None
    for name, files in installed_files(layer):
        if path in files:
            return name if name in layer.manifest.packages else None
    return next(iter(layer.manifest.packages)) if len(layer.manifest.packages) == 1 else None


def installed_files(layer: Layer) -> Iterator[tuple[str, list[Path]]]:
    """Each wheel of a virtual environment, with the files that it brought."""
    if not (layer.files / "pyvenv.cfg").exists():
        return
    for record in layer.files.glob("lib/python*/site-packages/*.dist-info/RECORD"):
        rows = csv.reader(record.read_text(encoding="utf-8", errors="replace").splitlines())
        name = canonicalize_name(record.parent.stem.rpartition("-")[0])
        yield name, [record.parent.parent / row[0] for row in rows if row]


def installed_jars(layer: Layer) -> Iterator[tuple[str, Path]]:
    """Each jar of a class path, in order, with the name of its package."""
    for entry in layer.manifest.class_path:
        jar = layer.files / PurePosixPath(entry).relative_to(store.FRAMEWORK)
        for name, package in layer.manifest.packages.items():
            group, *parts = name.split(":")
            published = "-".join([*parts[:1], package.version, *parts[1:]]) + ".jar"
            if jar.name == name or (jar.parent.name, jar.name) == (group, published):
                yield name, jar


def _from_jars(diagnosis: Diagnosis, framework: Layer) -> dict[str, str | None]:
    """A library that was unpacked from a jar, perhaps under a name with a suffix of its own."""
    library = diagnosis.library or ""
    found = []
    for name, jar in installed_jars(framework):
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(jar) as archive:
            for entry in archive.namelist():
                stem, is_library, _ = (base := PurePosixPath(entry).name).partition(".so")
                if is_library and len(stem) > len("lib") and stem.removeprefix("lib") in library:
                    found.append((base == library, len(stem), name, jar, entry))
    if not found:
        return {}
    best = is_exact, _, name, jar, entry = max(found)
    if not (is_exact or _TEMPORARY.search(library)):
        return {}
    changes: dict[str, str | None] = {"package": name}
    if diagnosis.offset and not diagnosis.symbol and sum(each[:2] == best[:2] for each in found) == 1:
        from hwmatrix.binaries.archive import unpacked

        with suppress(InputError), zipfile.ZipFile(jar) as archive, unpacked(archive, entry) as stream:
            changes |= _place(stream, int(diagnosis.offset, 16), in_file=False)
    return changes
