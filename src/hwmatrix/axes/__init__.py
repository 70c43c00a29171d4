"""The things that vary, and what their values mean."""

from collections.abc import Callable
from typing import Literal, get_args

from hwmatrix.axes.cuda import parse_cuda
from hwmatrix.axes.software import parse_framework, parse_jdk, parse_os, parse_python
from hwmatrix.isa.cpu import parse_cpu

Axis = Literal["framework", "cpu", "cuda", "jdk", "python", "os"]
AXES: tuple[Axis, ...] = get_args(Axis)

Runtime = Literal["jdk", "python"]
"""The axes of which exactly one applies to a framework."""

DEFAULTS: dict[Axis, str] = {"cpu": "host", "cuda": "none", "jdk": "21", "python": "3.11", "os": "debian-13"}

CANONICAL: dict[str, Callable[[str], str]] = {
    "framework": lambda text: str(parse_framework(text)),
    "cpu": lambda text: parse_cpu(text).name,
    "cuda": lambda text: parse_cuda(text).name,
    "jdk": parse_jdk,
    "python": parse_python,
    "os": lambda text: parse_os(text).name,
}
"""For each axis, the one spelling of a value. Each raises ValueError with a message for the user."""
