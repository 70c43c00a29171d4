"""A Python framework: a virtual environment with requirements and local wheels installed by uv."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging import tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from hwmatrix.axes.software import FLOATING, parse_framework
from hwmatrix.base.files import file_hash
from hwmatrix.config.recipe import Recipe, is_local_wheel
from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.layers import store
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch.local import find_local
from hwmatrix.layers.fetch.uv import constraints, uv
from hwmatrix.layers.store import Layer, LayerStore

_GLIBCS_IN_UV = (17, 28, *range(31, 41))
_FLOATING_PIN = re.compile(rf"==\s*({'|'.join(FLOATING)})\b")
_LEGACY_PLATFORMS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@dataclass(frozen=True)
class Target:
    """What the wheels must run on."""

    python: str
    arch: str
    glibc: str

    @property
    def uv_platform(self) -> str:
        minor = max(minor for minor in _GLIBCS_IN_UV if minor <= max(int(self.glibc.split(".")[1]), 17))
        return f"{self.arch}-manylinux_2_{minor}"

    @cached_property
    def _ranks(self) -> dict[tags.Tag, int]:
        version = tuple(map(int, self.python.split(".")[:2]))
        interpreter = "cp{}{}".format(*version)
        platforms = [
            f"{name}_{self.arch}"
            for minor in range(int(self.glibc.split(".")[1]), 4, -1)
            for name in filter(None, (f"manylinux_2_{minor}", _LEGACY_PLATFORMS.get(minor)))
        ] + [f"linux_{self.arch}"]
        supported = (
            *tags.cpython_tags(version, [interpreter], platforms),
            *tags.compatible_tags(version, interpreter, platforms),
        )
        return {tag: rank for rank, tag in enumerate(supported)}

    def best(self, wheel_names: Iterable[str]) -> str | None:
        """The wheel that an installer would take."""
        ranked = (
            (self._ranks[tag], name)
            for name in wheel_names
            for tag in parse_wheel_filename(name)[3] & self._ranks.keys()
        )
        return min(ranked, default=(0, None))[1]


def python_framework_layer(
    layers: LayerStore, name: str, recipe: Recipe, folder: Path, python: Layer, target: Target
) -> Layer:
    published = [entry for entry in recipe.pip if not is_local_wheel(entry)]
    local = [w for entry in recipe.pip if is_local_wheel(entry) for w in _local_wheels(folder, entry, target)]
    version = parse_framework(name).version

    def fill(build: Build) -> None:
        interpreter = python.files / "bin" / "python"
        uv(build, "venv", "--no-project", "--relocatable", "--python", interpreter, build.files)
        if recipe.pip:
            requirements = [_FLOATING_PIN.sub("", entry) for entry in published]
            requirements += [wheel.resolve().as_uri() for wheel in local]
            options = ["--no-deps"] * recipe.no_deps + ["--prerelease=allow"] * (version == "pre")
            _install(build, requirements, options, target)
        _point_at_the_cell(build.files)

    return layers.layer(
        "wheels",
        f"{name} for Python {target.python}, {target.uv_platform}",
        [published, recipe.no_deps],
        fill,
        local=[python.digest, [[wheel.name, file_hash(wheel)] for wheel in local]],
        floating=version in FLOATING,
    )


def _install(build: Build, requirements: list[str], options: list[str], target: Target) -> None:
    """Only wheels: a source build would be made for this host, and say nothing of the cell's machine."""
    wanted, exact = build.scratch / "requirements.in", build.scratch / "pylock.toml"
    wanted.write_text("\n".join(requirements), encoding="utf-8")
    common = ["--python", str(build.files), "--python-platform", target.uv_platform]
    resolving = ["--quiet", "--refresh", "--only-binary=:all:", *options, *constraints(build)]
    uv(build, "pip", "compile", *resolving, *common, wanted, "-o", exact)
    uv(build, "pip", "install", "--compile-bytecode", "--link-mode=copy", *common, "-r", exact)
    for package in tomllib.loads(exact.read_text(encoding="utf-8"))["packages"]:
        build.record(package["name"], package["version"], _wheel_hash(package, target))
        if "path" in package.get("archive", {}):
            build.manifest.local.append(package["name"])
        else:
            build.manifest.pins[f"pypi:{package['name']}"] = package["version"]


def _wheel_hash(package: dict[str, Any], target: Target) -> str:
    files = {
        unquote(Path(file.get("name") or file.get("url") or file["path"]).name): file
        for file in package.get("wheels") or [package["archive"]]
    }
    file = files[target.best(files) or next(iter(files))]
    return str(file.get("hashes", {}).get("sha256", ""))


def _local_wheels(folder: Path, pattern: str, target: Target) -> list[Path]:
    """For each project among the matches, the wheel that fits the cell."""
    projects: dict[str, dict[str, Path]] = defaultdict(dict)
    try:
        for wheel in find_local(folder, pattern):
            if wheel.suffix == ".whl":
                projects[parse_wheel_filename(wheel.name)[0]][wheel.name] = wheel
    except InvalidWheelFilename as error:
        raise CellError(str(error)) from None
    if not projects:
        raise CellError(f"no wheel matches '{pattern}' in {folder}; build one with `pip wheel`")

    chosen = []
    for wheels in projects.values():
        best = target.best(wheels)
        if len({parse_wheel_filename(name)[1] for name in wheels}) > 1:
            raise CellError(
                f"'{pattern}' matches several versions, so it is unclear which to test: {list(wheels)}"
            )
        if best is None:
            raise NotPublishedError(
                f"no wheel of {list(wheels)} fits Python {target.python} on {target.uv_platform}"
            )
        chosen.append(wheels[best])
    return chosen


def _point_at_the_cell(environment: Path) -> None:
    """It was made with the runtime where the host has it."""
    (environment / "bin" / "python").unlink()
    (environment / "bin" / "python").symlink_to(f"{store.RUNTIME}/bin/python")
    config = environment / "pyvenv.cfg"
    config.write_text(re.sub(r"(?m)^home = .*", f"home = {store.RUNTIME}/bin", config.read_text()))
