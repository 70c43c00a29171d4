"""The runtimes that hwmatrix knows. To add one, add its folder and list it here."""

from collections.abc import Container

from hwmatrix.runtimes.jvm.runtime import Jvm
from hwmatrix.runtimes.python.runtime import Python
from hwmatrix.runtimes.runtime import Runtime

RUNTIMES: dict[str, Runtime] = {runtime.name: runtime for runtime in (Jvm(), Python())}

DEFAULT_RUNTIME = RUNTIMES[Python.axis.name]
"""The runtime of cells that test only the machine, as those of `doctor` do."""


def runtime_of(axes: Container[str]) -> Runtime:
    """Return the runtime of a cell, given the axes that apply to it."""
    return next(runtime for name, runtime in RUNTIMES.items() if name in axes)
