"""Python as a `Runtime`."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

from hwmatrix.axes.axis import Axis
from hwmatrix.isa.arch import Arch
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build, Manifest
from hwmatrix.layers.fetch.uv import uv
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.results import Frame, Package
from hwmatrix.runtimes.files import Files
from hwmatrix.runtimes.label import require_labelled_version
from hwmatrix.runtimes.python.conda_packages import Conda
from hwmatrix.runtimes.python.environment import environment_layer, installed_wheels
from hwmatrix.runtimes.python.import_guard import guard_imports
from hwmatrix.runtimes.python.interpreter import python_layer
from hwmatrix.runtimes.python.musl_interpreter import musl_python_layer
from hwmatrix.runtimes.python.package_support import PythonPackages
from hwmatrix.runtimes.python.project.starter import example_starter, python_starter
from hwmatrix.runtimes.python.pytest_suite import PYTHON, Pytest
from hwmatrix.runtimes.python.system_python import facts_of, system_python
from hwmatrix.runtimes.python.tracebacks import crash_stacks, find_tracebacks
from hwmatrix.runtimes.python.wheels import Pip
from hwmatrix.runtimes.reproducer import Reproducer
from hwmatrix.runtimes.runtime import Runtime
from hwmatrix.runtimes.source import Source, Target
from hwmatrix.runtimes.starter import Starter
from hwmatrix.runtimes.suite_runner import SuiteCell
from hwmatrix.runtimes.system_runtime import SYSTEM, SystemRuntime
from hwmatrix.runtimes.tracebacks import Traceback

_PRINT_VERSION = """import sys
has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
print("python version %d.%d.%d" % sys.version_info[:3] + ("" if has_gil else "t"))
"""


def _parse_version(text: str) -> str:
    if text.lower() == SYSTEM:
        return SYSTEM
    if not re.fullmatch(r"3(\.[0-9]+){1,2}t?", text):
        raise ValueError(
            f"'{text}' is not a Python version; write it like 3.11, 3.11.9 or 3.14t, or write system"
        )
    if text.endswith("t") and int(text[:-1].split(".")[1]) < 13:
        raise ValueError(f"there is no Python {text}: free-threaded builds begin with 3.13t")
    return text


def _require_label_of_held_package(framework: str, layer: Layer, python: Layer) -> None:
    """Hold a cell's label against the system's packages too, since the framework may be one of those."""
    held = {
        name: Package(version=package.version, sha256="", layer=python.name)
        for name, package in facts_of(python).packages.items()
    }
    require_labelled_version(framework, Manifest(packages=held | layer.manifest.packages))


class Python(Runtime):
    axis = Axis(
        name="python",
        title="Python",
        noun="the Python version",
        canonical=_parse_version,
        default="3.11",
        id_prefix="py",
        version_of=str,
    )
    suffix = ".py"
    sources = (Conda, Pip, Files)
    suite_runner = Pytest()
    suite_environment = {"PYTHONPATH": paths.SUITE_SUPPORT}
    version_command = ("python", "-c", _PRINT_VERSION)
    framework_depends_on = ("python", "os")
    relative_cost = 0.3
    package_support = PythonPackages()

    def layer(self, layers: LayerStore, version: str, arch: Arch) -> Layer:
        return python_layer(layers, version, arch)

    def layer_on(self, layers: LayerStore, version: str, system: Layer, arch: Arch) -> Layer:
        if system.manifest.musl:
            return musl_python_layer(layers, version, system, arch)
        return python_layer(layers, version, arch)

    def find_in(self, layers: LayerStore, system: Layer, arch: Arch) -> SystemRuntime:
        return system_python(layers, system, arch)

    def framework_layer(self, layers: LayerStore, sources: Sequence[Source], target: Target) -> Layer:
        layer = environment_layer(layers, sources, target)
        if target.system_runtime:
            _require_label_of_held_package(target.framework, layer, target.system_runtime.layer)
        return layer

    def build_environment(self, layers: LayerStore, errand: Build, version: str) -> dict[str, str]:
        """Make a virtual environment with pip, and return the variables that activate it.

        It uses hwmatrix's own Python if that has the right version and can compile extensions.
        """
        own = f"3.{sys.version_info.minor}{'t' if sysconfig.get_config_var('Py_GIL_DISABLED') else ''}"
        has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
        python = (
            sys.executable
            if version == own and has_headers
            else python_layer(layers, version).files / "bin/python"
        )
        environment = errand.scratch / "environment"
        uv(errand, "venv", "--no-project", "--seed", "--python", python, environment)
        return {
            "PATH": f"{environment / 'bin'}:{os.environ.get('PATH', os.defpath)}",
            "VIRTUAL_ENV": str(environment),
        }

    def command(self, reproducer: Reproducer) -> list[str]:
        # The option has a crash print its Python frames. pytest sees to that itself.
        return [PYTHON, "-X", "faulthandler", f"{paths.WORKING_FOLDER}/{reproducer.file}"]

    def environment(self, runtime: Layer, layers: Sequence[Layer]) -> dict[str, str]:
        return {"PYTHONUNBUFFERED": "1"}  # Otherwise a crash would lose the last lines of output.

    def keep_sources_out(self, cell: SuiteCell) -> None:
        guard_imports(cell)

    def installed_files(self, framework: Layer) -> Iterator[tuple[str, list[Path]]]:
        return installed_wheels(framework)

    def recognise_project(self, folder: Path) -> Starter | None:
        return python_starter(folder)

    def example_project(self) -> Starter:
        return example_starter()

    def crash_stacks(self, text: str) -> list[tuple[Frame, ...]]:
        return crash_stacks(text)

    def find_tracebacks(self, output: str) -> Iterator[Traceback]:
        return find_tracebacks(output)
