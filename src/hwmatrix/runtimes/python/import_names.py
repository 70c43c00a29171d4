"""Finds the modules that stand for an installed wheel."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from hwmatrix.errors import InputError
from hwmatrix.layers.store import Layer
from hwmatrix.runtimes.python.environment import installed_wheels

_MODULE_SUFFIX = re.compile(r"py|(?:(?:cpython|abi3)[\w-]*\.)?so")
NOT_THE_PRODUCT = frozenset({"test", "tests", "testing", "doc", "docs", "examples", "benchmarks", "scripts"})


def modules_of(layer: Layer, name: str) -> list[str]:
    """List the modules to import for an installed wheel.

    A wheel with no code of its own stands for the wheels of a similar name that it pulls in.
    """
    wheels = dict(installed_wheels(layer))
    for owners in ([name], [other for other in wheels if name in other or other in name]):
        files = (file.as_posix() for owner in owners for file in wheels.get(owner, ()))
        paths = (PurePosixPath(file.rpartition("/site-packages/")[2]) for file in files)
        if modules := import_names(paths, name):
            return modules
    raise InputError(f"{name} installs nothing to import; say what to try with --run")


def import_names(files: Iterable[PurePosixPath], name: str) -> list[str]:
    """List the outermost packages and modules among the files, or only those named like the wheel."""
    found = set()
    for file in files:
        stem, _, suffix = file.name.partition(".")
        if _MODULE_SUFFIX.fullmatch(suffix) and not (suffix == "so" and stem.startswith("lib")):
            found.add(file.parts[:-1] if stem == "__init__" else (*file.parts[:-1], stem))
    outermost = sorted(
        ".".join(parts)
        for parts in found
        if parts
        and all(map(str.isidentifier, parts))
        and not any(parts[:n] in found for n in range(1, len(parts)))
    )
    own = [module for module in outermost if module.split(".")[0] not in NOT_THE_PRODUCT]
    namesakes = [module for module in outermost if canonicalize_name(module) == name]
    return namesakes or [module for module in own if "._" not in f".{module}"] or own
