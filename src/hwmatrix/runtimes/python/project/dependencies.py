"""Finds which versions of which packages a Python project's cells will have."""

import sys
from collections.abc import Iterable
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from hwmatrix.base.workspace import Workspace
from hwmatrix.errors import CellError
from hwmatrix.layers.build import Build, Manifest
from hwmatrix.layers.fetch.uv import uv


def dependencies(requirements: Iterable[str], python: str) -> dict[str, SpecifierSet]:
    """Map each package to its versions. Where they cannot be resolved, only the stated ones are known."""
    stated = _parsed(requirements, python)
    if all(each.name.startswith("pytest") for each in stated):
        return {}
    found: dict[str, SpecifierSet] = {}
    for each in _resolved(stated, python) or stated:
        name = canonicalize_name(each.name)
        found[name] = found.get(name, SpecifierSet()) & each.specifier
    return found


def _parsed(lines: Iterable[str], python: str) -> list[Requirement]:
    """Keep the requirements that name a published package, and apply to a cell."""
    version = python.removesuffix("t")
    cell = {
        "python_version": version,
        "python_full_version": f"{version}.99",
        "sys_platform": "linux",
        "extra": "",
    }
    found = []
    for line in lines:
        with suppress(InvalidRequirement):
            each = Requirement(line)
            if not each.url and (not each.marker or each.marker.evaluate(cell)):
                found.append(each)
    return found


def _resolved(stated: Iterable[Requirement], python: str) -> list[Requirement]:
    """Ask the registry. Only wheels are considered, so nobody's code runs."""
    with suppress(CellError), Workspace() as workspace, workspace.scratch() as scratch:
        build = Build("the dependencies", scratch, scratch, Manifest(), workspace, lambda _: None)
        (scratch / "wanted.in").write_text("\n".join(map(str, stated)), encoding="utf-8")
        options = ["--python", sys.executable, "--python-version", python.removesuffix("t")]
        options += ["--python-platform", "x86_64-manylinux_2_40", "--only-binary=:all:", "--no-annotate"]
        files = [str(scratch / "wanted.in"), "-o", str(scratch / "pins.txt")]
        uv(build, "pip", "compile", *options, *files, env={"UV_HTTP_RETRIES": "0"})
        return _parsed((scratch / "pins.txt").read_text(encoding="utf-8").splitlines(), python)
    return []
