"""The `framework` axis: the library under test, and its version."""

import re
from typing import NamedTuple

from hwmatrix.axes.axis import Axis

FRAMEWORK_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
FLOATING = ("latest", "pre")
"""Versions that stand for the newest release, and for the newest one counting pre-releases."""


class FrameworkVersion(NamedTuple):
    name: str
    version: str | None

    def __str__(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name


def parse_framework(text: str) -> FrameworkVersion:
    found = re.fullmatch(rf"({FRAMEWORK_NAME.pattern})(?:\s*@\s*([A-Za-z0-9][\w.+!-]*))?", text, re.ASCII)
    if not found:
        raise ValueError(f"'{text}' is not a framework and one version; write it like numpy@2.3.5")
    return FrameworkVersion(found[1], found[2])


FRAMEWORK_AXIS = Axis(
    name="framework",
    title="Framework",
    noun="the framework",
    canonical=lambda text: str(parse_framework(text)),
)
