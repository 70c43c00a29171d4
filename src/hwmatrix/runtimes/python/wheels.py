"""The `pip` source: requirements and local wheels, which uv installs."""

import re
import tomllib
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from pydantic import AfterValidator

from hwmatrix.axes.framework import FLOATING, parse_framework
from hwmatrix.base.document import OneOrMany
from hwmatrix.base.files import file_hash
from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch.local import find_local, relative_path
from hwmatrix.layers.fetch.uv import constraints, uv
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.python.wheel_platform import WheelPlatform
from hwmatrix.runtimes.source import Request, Source, Target, with_examples

_FLOATING_PIN = re.compile(rf"==\s*({'|'.join(FLOATING)})\b")


def is_local_wheel(entry: str) -> bool:
    return "://" not in entry and (entry.endswith((".whl", "*")) or entry.startswith((".", "/", "~")))


def _check_requirement(text: str) -> str:
    example = with_examples(text)
    try:
        if not is_local_wheel(example):
            Requirement(example)
    except InvalidRequirement:
        raise ValueError(
            f"'{text}' is neither a requirement, like numpy==2.3.5, nor a path to a .whl"
        ) from None
    return text


class Pip(Source, frozen=True):
    pip: OneOrMany[Annotated[str, AfterValidator(_check_requirement)]] = []
    no_deps: bool = False

    def local_patterns(self) -> list[str]:
        return list(filter(is_local_wheel, self.pip))

    def request(self, layers: LayerStore, target: Target) -> Request:
        platform, version = WheelPlatform.of(target), parse_framework(target.framework).version
        published = [entry for entry in self.pip if not is_local_wheel(entry)]
        wheels = [
            w for pattern in self.local_patterns() for w in _local_wheels(target.folder, pattern, platform)
        ]
        local = {wheel.name: relative_path(target.folder, wheel) for wheel in wheels}

        def fill(build: Build) -> None:
            if self.pip:
                requirements = [_FLOATING_PIN.sub("", entry) for entry in published]
                requirements += [wheel.resolve().as_uri() for wheel in wheels]
                options = ["--no-deps"] * self.no_deps + ["--prerelease=allow"] * (version == "pre")
                _install(build, requirements, options, platform, local)

        return Request(
            fill,
            published=[published, self.no_deps],
            local=[local, [file_hash(wheel) for wheel in wheels]],
            floating=version in FLOATING,
        )


def _install(
    build: Build, requirements: list[str], options: list[str], platform: WheelPlatform, local: dict[str, str]
) -> None:
    """Only wheels: a source build would be made for this host, and say nothing of the cell's machine."""
    wanted, exact = build.scratch / "requirements.in", build.scratch / "pylock.toml"
    wanted.write_text("\n".join(requirements), encoding="utf-8")
    common = ["--python", str(build.files), "--python-platform", platform.uv_name]
    resolving = ["--quiet", "--refresh", "--only-binary=:all:", *options, *constraints(build)]
    uv(build, "pip", "compile", *resolving, *common, wanted, "-o", exact)
    uv(build, "pip", "install", "--compile-bytecode", "--link-mode=copy", *common, "-r", exact)
    for package in tomllib.loads(exact.read_text(encoding="utf-8"))["packages"]:
        file, sha256 = _wheel_file(package, platform)
        build.record(package["name"], package["version"], sha256, file, local.get(file))
        if "path" in package.get("archive", {}):
            build.manifest.local.append(package["name"])
        else:
            build.manifest.pins[f"pypi:{package['name']}"] = package["version"]


def _wheel_file(package: dict[str, Any], platform: WheelPlatform) -> tuple[str, str]:
    files = {
        unquote(Path(file.get("name") or file.get("url") or file["path"]).name): file
        for file in package.get("wheels") or [package["archive"]]
    }
    name = platform.best(files) or next(iter(files))
    return name, str(files[name].get("hashes", {}).get("sha256", ""))


def _local_wheels(folder: Path, pattern: str, platform: WheelPlatform) -> list[Path]:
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
        best = platform.best(wheels)
        if len({parse_wheel_filename(name)[1] for name in wheels}) > 1:
            raise CellError(
                f"'{pattern}' matches several versions, so it is unclear which to test: {list(wheels)}"
            )
        if best is None:
            raise NotPublishedError(
                f"no wheel of {list(wheels)} fits Python {platform.python} on {platform.uv_name}"
            )
        chosen.append(wheels[best])
    return chosen
