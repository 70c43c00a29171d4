"""Builds the layer of a Python framework: a virtual environment, which its sources install into."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hwmatrix.base.files import file_hash
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch.uv import uv
from hwmatrix.layers.fetch.wheel_records import recorded_files
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.framework_layer import layer_from_requests
from hwmatrix.runtimes.python.interpreter import python_layer
from hwmatrix.runtimes.python.resolution import site_packages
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
        Request(_start_the_import_guard),
        _over_the_system(own.layer) if own else Request(_point_at_the_cell),
    ]
    whose = own.layer.name if own else f"Python {platform.python}, {platform.uv_name}"
    return layer_from_requests(layers, "wheels", f"{target.label} for {whose}", requests)


def _start_the_import_guard(build: Build) -> None:
    """Have a suite's guard start even in a child process that was given no PYTHONPATH."""
    folder = repr(paths.SUITE_SUPPORT)
    line = (
        f"import os, sys; os.path.exists({folder} + '/sitecustomize.py')"
        f" and (sys.path.append({folder}), __import__('hwmatrix_imports'), sys.path.pop())\n"
    )
    if build.manifest.local:
        (site_packages(build.files) / "hwmatrix-suite.pth").write_text(line, encoding="ascii")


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
    for site in layer.files.glob("lib/python*/site-packages"):
        for name, files in recorded_files(site):
            yield name, [file.path for file in files]
