"""Builds the layer of a Python framework: a virtual environment, which its sources install into."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from hwmatrix.base.files import file_hash
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch.uv import uv
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.framework_layer import layer_from_requests
from hwmatrix.runtimes.python.interpreter import python_layer
from hwmatrix.runtimes.python.system_environment import STARTUP_MODULES, lay_over_the_system
from hwmatrix.runtimes.python.system_python import facts_of
from hwmatrix.runtimes.python.wheel_platform import WheelPlatform
from hwmatrix.runtimes.source import Request, Source, Target


def environment_layer(layers: LayerStore, sources: Sequence[Source], target: Target) -> Layer:
    """Build the environment with a Python for the host, whatever the architecture of the cell."""
    python = python_layer(layers, target.host_version)

    def create(build: Build) -> None:
        interpreter = python.files / "bin" / "python"
        uv(build, "venv", "--no-project", "--relocatable", "--python", interpreter, build.files)

    own, platform = target.system_runtime, WheelPlatform.of(target)
    requests = [
        Request(create, local=[python.digest]),
        *(source.request(layers, target) for source in sources),
        _over_the_system(own.layer) if own else Request(_point_at_the_cell),
    ]
    whose = own.layer.name if own else f"Python {platform.python}, {platform.uv_name}"
    return layer_from_requests(layers, "wheels", f"{target.label} for {whose}", requests)


def _over_the_system(python: Layer) -> Request:
    def fill(build: Build) -> None:
        facts = facts_of(python)
        _point_at_the_cell(build, facts.home)
        lay_over_the_system(build, facts)

    return Request(fill, local=[python.digest, *map(file_hash, STARTUP_MODULES)])


def _point_at_the_cell(build: Build, home: str = f"{paths.RUNTIME}/bin") -> None:
    """Make the environment use the Python of the cell instead of the one that created it."""
    (build.files / "bin" / "python").unlink()
    (build.files / "bin" / "python").symlink_to(f"{paths.RUNTIME}/bin/python")
    config = build.files / "pyvenv.cfg"
    config.write_text(re.sub(r"(?m)^home = .*", lambda _: f"home = {home}", config.read_text()))


def installed_wheels(layer: Layer) -> Iterator[tuple[str, list[Path]]]:
    """Yield the name of each wheel in a virtual environment, with the files that it brought."""
    for record in layer.files.glob("lib/python*/site-packages/*.dist-info/RECORD"):
        rows = csv.reader(record.read_text(encoding="utf-8", errors="replace").splitlines())
        name = canonicalize_name(record.parent.stem.rpartition("-")[0])
        yield name, [record.parent.parent / row[0] for row in rows if row]
