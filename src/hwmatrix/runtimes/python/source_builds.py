"""Lets a package that publishes only an sdist be built, provided that it is pure Python.

Native code would be compiled for this host, and would say nothing about the machine of a cell. So a build
finds only stand-ins for compilers, and one that calls a stand-in is refused even if it goes on without.
"""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from packaging.utils import canonicalize_name

from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.layers.build import Build

_COMPILER_VARIABLES = {"CC": "cc", "CXX": "c++", "FC": "gfortran", "CARGO": "cargo", "RUSTC": "rustc"}
_COMPILERS = (*_COMPILER_VARIABLES.values(), "gcc", "g++", "clang", "clang++", "go", "nvcc", "zig")
_REMEDY = "build a wheel of it with `pip wheel`, and add that wheel to `pip`"


def packages_without_wheels(output: str) -> dict[str, str]:
    """Read from uv's output which packages lack wheels, each with `==VERSION` if it names one."""
    names = re.findall(r"Wheels are required for `([\w.-]+)", output)
    pins = dict(re.findall(r"([\w.-]+)(==[\w.+!]+) has no usable wheels", output))
    return {name: pins.get(name, "") for name in names}


@contextmanager
def without_compilers(build: Build, packages: str) -> Iterator[dict[str, str]]:
    """Yield the variables for a tool that may build these packages. Refuse them if it calls a compiler."""
    folder, called = build.scratch / "stand-ins", build.scratch / "compiler-called"
    folder.mkdir(exist_ok=True)
    for name in _COMPILERS:
        (folder / name).write_text(f"#!/bin/sh\necho {name} > {shlex.quote(str(called))}\nexit 1\n")
        (folder / name).chmod(0o755)
    variables = {variable: str(folder / name) for variable, name in _COMPILER_VARIABLES.items()}
    try:
        yield variables | {"PATH": f"{folder}{os.pathsep}{os.environ.get('PATH', os.defpath)}"}
    except CellError:
        if not called.exists():
            raise
    if called.exists():
        raise native_code_error(packages, f"its build calls {called.read_text().strip()}")


def require_pure(environment: Path, package: str) -> None:
    """Refuse an installed package whose build made a wheel for one platform, or shipped a library."""
    for folder in environment.glob("lib/python*/site-packages/*.dist-info"):
        if canonicalize_name(folder.stem.rpartition("-")[0]) == package:
            tags, files = ((folder / name).read_text(errors="replace") for name in ("WHEEL", "RECORD"))
            if tag := re.search(r"(?m)^Tag: (?!\S+-none-any$)(\S+)", tags):
                raise native_code_error(package, f"its build makes a wheel for {tag[1]}")
            if library := re.search(r"(?m)^([^,\n]+\.so(\.[\d.]+)?),", files):
                raise native_code_error(package, f"it holds {library[1]}")


def native_code_error(package: str, evidence: str) -> NotPublishedError:
    return NotPublishedError(
        f"{package} has no wheel for this cell, and its sdist has native code: {evidence}. Built here, it"
        f" would suit this host and not the cell; {_REMEDY}"
    )
