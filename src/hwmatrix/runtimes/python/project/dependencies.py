"""Asks the registries which Pythons, and which versions of which packages, a project's cells can have."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.fetch import conda
from hwmatrix.layers.fetch.uv import uv
from hwmatrix.layers.store import own_store
from hwmatrix.runtimes.package import uncached_build
from hwmatrix.runtimes.python.interpreter import conda_version, python_layer
from hwmatrix.runtimes.python.wheel_platform import WheelPlatform


def dependencies(requirements: Iterable[str], platform: WheelPlatform) -> dict[str, SpecifierSet]:
    """Map each package to its versions. Where they cannot be resolved, only the stated ones are known."""
    stated = _parsed(requirements, platform)
    found: dict[str, SpecifierSet] = {}
    for each in _resolved(stated, platform) or stated:
        name = canonicalize_name(each.name)
        found[name] = found.get(name, SpecifierSet()) & each.specifier
    return found


def have_wheels(requirements: Iterable[str], platform: WheelPlatform) -> bool:
    """Say whether the registry has wheels for a platform of all these packages, and of all that they need."""
    return _resolved(_parsed(requirements, platform), platform) is not None


def unpublished_pythons(pythons: Sequence[str], arch: Arch) -> list[str]:
    """List the versions that conda-forge lacks for an architecture. If it does not answer, none is."""
    specs = {f"python={conda_version(python)}": python for python in pythons}
    with suppress(CellError), own_store() as layers:
        return [specs[spec] for spec in conda.unpublished(uncached_build(layers), list(specs), arch)]
    return []


def _parsed(lines: Iterable[str], platform: WheelPlatform) -> tuple[Requirement, ...]:
    """Keep the requirements that name a published package, and apply to a cell."""
    version = platform.python.removesuffix("t")
    cell = {
        "python_version": version,
        "python_full_version": f"{version}.99",
        "sys_platform": "linux",
        "platform_machine": platform.arch.name,
        "extra": "",
    }
    found = []
    for line in lines:
        with suppress(InvalidRequirement):
            each = Requirement(line)
            if not each.url and (not each.marker or each.marker.evaluate(cell)):
                found.append(each)
    return tuple(found)


@cache
def _resolved(stated: tuple[Requirement, ...], platform: WheelPlatform) -> tuple[Requirement, ...] | None:
    """Ask the registry. Only wheels are considered, so nobody's code runs."""
    if all(each.name.startswith("pytest") and not each.specifier for each in stated):
        return ()
    with suppress(CellError), own_store() as layers:
        build = uncached_build(layers)
        scratch = build.scratch
        (scratch / "wanted.in").write_text("\n".join(map(str, stated)), encoding="utf-8")
        python = sys.executable
        if platform.python.endswith("t"):  # uv learns of free threading only from the interpreter itself.
            python = str(python_layer(layers, platform.python).files / "bin/python")
        options = ["--python", python, "--python-version", platform.python.removesuffix("t")]
        options += ["--python-platform", platform.uv_name, "--only-binary=:all:", "--no-annotate"]
        files = [str(scratch / "wanted.in"), "-o", str(scratch / "pins.txt")]
        uv(build, "pip", "compile", *options, *files, env={"UV_HTTP_RETRIES": "0"})
        return _parsed((scratch / "pins.txt").read_text(encoding="utf-8").splitlines(), platform)
    return None
