"""Builds the layer of a Python framework: a virtual environment, which its sources install into."""

import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from hwmatrix.base.files import file_hash
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch.uv import uv
from hwmatrix.layers.fetch.wheel_records import recorded_files
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.framework_layer import layer_from_requests
from hwmatrix.runtimes.python.installation import installed_versions
from hwmatrix.runtimes.python.interpreter import python_layer
from hwmatrix.runtimes.python.resolution import site_packages
from hwmatrix.runtimes.python.system_python import PythonFacts, facts_of, module_names
from hwmatrix.runtimes.python.wheel_platform import WheelPlatform
from hwmatrix.runtimes.source import Request, Source, Target

_GUARD = Path(__file__).with_name("hwmatrix_system.py")
_HOOK = Path(__file__).with_name("hwmatrix_system_site.py")
_HOOK_FOLDER = "system-hook"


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
        _lay_over_the_system(build, facts)

    return Request(fill, local=[python.digest, file_hash(_GUARD), file_hash(_HOOK)])


def _lay_over_the_system(build: Build, python: PythonFacts) -> None:
    """Keep the system's packages importable, except where the framework has its own version of one."""
    (site,) = {path.resolve() for path in build.files.glob("lib/python*/site-packages")}
    replaced = set(installed_versions(build.files))
    old = {module for name in replaced & python.packages.keys() for module in python.packages[name].modules}
    kept = {module for name in python.packages.keys() - replaced for module in python.packages[name].modules}
    # A copy without metadata, such as a source folder on PYTHONPATH, most likely has the package's name.
    old |= {name.replace("-", "_") for name in replaced}
    settings = {
        "hook_folder": f"{paths.FRAMEWORK}/{_HOOK_FOLDER}",
        "own_places": [paths.FRAMEWORK, "/cell", "/tmp", "/var/tmp"],
        "sites": python.sites,
        "guarded": sorted({*module_names(path.name for path in site.iterdir()), *(old - kept)}),
    }
    shutil.copyfile(_GUARD, site / _GUARD.name)
    # Python reads .pth files in the order of their names, and the framework's own come first.
    line = f"import {_GUARD.stem}; {_GUARD.stem}.start(**{settings!a})\n"
    (site / f"zz-{_GUARD.stem}.pth").write_text(line, encoding="ascii")

    in_cell = f"{paths.FRAMEWORK}/{site.relative_to(build.files.resolve())}"
    call = f"\n\nstart({python.prefix!a}, {list(python.release)}, {in_cell!a})\n"
    (build.files / _HOOK_FOLDER).mkdir()
    (build.files / _HOOK_FOLDER / "sitecustomize.py").write_bytes(_HOOK.read_bytes() + call.encode())
    build.manifest.env["PYTHONPATH"] = f"{paths.FRAMEWORK}/{_HOOK_FOLDER}"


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
