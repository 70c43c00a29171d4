"""Provides the `python` with which a recipe's `build` makes a wheel that fits the cells."""

import os
import sys
import sysconfig
from pathlib import Path

from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch.uv import uv
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.python.interpreter import python_layer


def build_environment(layers: LayerStore, errand: Build, version: str) -> dict[str, str]:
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
