"""Looks after Cargo's target folder: keeps it reusable, and gives a cell the part of it that tests need."""

import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from hwmatrix.base.files import file_hash, write_atomically
from hwmatrix.layers import paths
from hwmatrix.layers.store import digest
from hwmatrix.runtimes.programs.site import Site

_PRODUCTS = "products"
"""This folder of the layer is laid over the copy of the project."""
_STANDARD = "standard-library"
_SHARED = re.compile(r".*\.so(\.\d+)*")
_LINKED_IN = (".o", ".a", ".rlib", ".rmeta", ".d")


def date_sources(copy: Path, record: Path) -> None:
    """Give each file and folder of a fresh copy the time of its last change, since Cargo goes by times."""
    known, dates = json.loads(record.read_bytes()) if record.exists() else {}, {}
    for path in (copy, *copy.rglob("*")):
        content = digest(sorted(map(str, path.iterdir()))) if path.is_dir() else file_hash(path)
        key = f"{content} {path}"
        dates[key] = known.get(key) or time.time_ns()
        os.utime(path, ns=(dates[key], dates[key]))
    write_atomically(record, json.dumps(dates).encode())


def keep_products(
    layer: Path, site: Site, target_folder: Path, target: str | None, messages: Sequence[Any]
) -> None:
    """Put into a layer the programs, shared libraries and generated files that Cargo's messages name."""
    for temporary in (target_folder / "tmp", target_folder / (target or "") / "tmp"):
        _kept(layer, site, temporary).mkdir(parents=True, exist_ok=True)
    for file in dict.fromkeys(_needed(messages)):
        if file.is_relative_to(target_folder) and (file.is_dir() or file.is_file()):
            copy = _kept(layer, site, file)
            (copy if file.is_dir() else copy.parent).mkdir(parents=True, exist_ok=True)
            if file.is_file():
                shutil.copy(file, copy)


def path_in_layer(site: Site, product: Path) -> str:
    return str(_kept(Path(paths.REPRODUCER), site, product))


def _kept(layer: Path, site: Site, product: Path) -> Path:
    return layer / _PRODUCTS / product.relative_to(site.path_of(paths.WORKING_FOLDER))


def _needed(messages: Sequence[Any]) -> Iterator[Path]:
    for message in messages:
        if message["reason"] == "compiler-artifact" and "proc-macro" not in message["target"]["kind"]:
            yield from (Path(each) for each in message["filenames"] if _SHARED.fullmatch(each))
        if message.get("executable"):
            yield Path(message["executable"])
        if message["reason"] == "build-script-executed":
            folder, is_own = Path(message["out_dir"]), "path+file:" in message["package_id"]
            yield from [folder] * is_own
            for file in folder.rglob("*"):
                if _SHARED.fullmatch(file.name) or (is_own and file.suffix not in _LINKED_IN):
                    yield file


def keep_standard_library(layer: Path, folder: Path, program: bytes) -> list[str]:
    """Keep Rust's shared library if a program needs it, as a macro's tests do. List the folder it is in."""
    needed = [file for file in folder.glob("libstd-*.so") if file.name.encode() in program]
    for file in needed:
        (layer / _STANDARD).mkdir(exist_ok=True)
        if not (layer / _STANDARD / file.name).exists():
            shutil.copy(file, layer / _STANDARD)
    return [f"{paths.REPRODUCER}/{_STANDARD}"] * bool(needed)


def show_products(layer: Path, project: Path) -> None:
    """Link each product into a cell's copy of the project. The folders are real, so tests may write there."""
    for folder, _, files in os.walk(layer / _PRODUCTS):
        place = os.path.relpath(folder, layer / _PRODUCTS)
        (project / place).mkdir(exist_ok=True)
        for name in files:
            (project / place / name).symlink_to(PurePosixPath(paths.REPRODUCER, _PRODUCTS, place, name))
