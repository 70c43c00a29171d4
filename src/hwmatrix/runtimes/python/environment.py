"""Builds the layer of a Python framework: a virtual environment, which its sources install into."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch.uv import uv
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.framework_layer import layer_from_requests
from hwmatrix.runtimes.python.interpreter import python_layer
from hwmatrix.runtimes.python.wheel_platform import WheelPlatform
from hwmatrix.runtimes.source import Request, Source, Target


def environment_layer(layers: LayerStore, sources: Sequence[Source], target: Target) -> Layer:
    """Build the environment with a Python for the host, whatever the architecture of the cell."""
    python = python_layer(layers, target.runtime_version)

    def create(build: Build) -> None:
        interpreter = python.files / "bin" / "python"
        uv(build, "venv", "--no-project", "--relocatable", "--python", interpreter, build.files)

    requests = [
        Request(create, local=[python.digest]),
        *(source.request(layers, target) for source in sources),
        Request(_point_at_the_cell),
    ]
    platform = WheelPlatform.of(target)
    name = f"{target.label} for Python {platform.python}, {platform.uv_name}"
    return layer_from_requests(layers, "wheels", name, requests)


def _point_at_the_cell(build: Build) -> None:
    """Make the environment use the Python of the cell instead of the one that created it."""
    (build.files / "bin" / "python").unlink()
    (build.files / "bin" / "python").symlink_to(f"{paths.RUNTIME}/bin/python")
    config = build.files / "pyvenv.cfg"
    config.write_text(re.sub(r"(?m)^home = .*", f"home = {paths.RUNTIME}/bin", config.read_text()))


def installed_wheels(layer: Layer) -> Iterator[tuple[str, list[Path]]]:
    """Yield the name of each wheel in a virtual environment, with the files that it brought."""
    for record in layer.files.glob("lib/python*/site-packages/*.dist-info/RECORD"):
        rows = csv.reader(record.read_text(encoding="utf-8", errors="replace").splitlines())
        name = canonicalize_name(record.parent.stem.rpartition("-")[0])
        yield name, [record.parent.parent / row[0] for row in rows if row]
