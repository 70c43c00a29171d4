"""The axes whose values name software: `framework`, `jdk`, `python` and `os`."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hwmatrix.base.text import unknown_name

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


def parse_jdk(text: str) -> str:
    if text == "1.8":
        return "8"
    if not re.fullmatch(r"([6-9]|[1-9][0-9])(\.[0-9]+){0,2}", text):
        raise ValueError(f"'{text}' is not a JDK version; write it like 8, 21 or 21.0.10")
    return text


def parse_python(text: str) -> str:
    if not re.fullmatch(r"3(\.[0-9]+){1,2}", text):
        raise ValueError(f"'{text}' is not a Python version; write it like 3.11 or 3.11.9")
    return text


@dataclass(frozen=True)
class System:
    name: str
    kind: Literal["debian", "sysroot", "image", "dockerfile"]
    source: str
    """A Debian suite, a glibc version, an image's name or a Dockerfile's path."""
    glibc: str | None = None
    """Unknown for the user's own system until it is unpacked."""


SYSTEMS = {
    system.name: system
    for system in (
        System("debian-11", "debian", "bullseye", "2.31"),
        System("debian-12", "debian", "bookworm", "2.36"),
        System("debian-13", "debian", "trixie", "2.41"),
        System("glibc-2.17", "sysroot", "2.17", "2.17"),
        System("glibc-2.28", "sysroot", "2.28", "2.28"),
    )
}


def parse_os(text: str) -> System:
    kind, _, source = text.partition(":")
    if kind == "image" and re.fullmatch(r"\w[\w.:/@-]*", source, re.ASCII):
        return System(text, "image", source)
    if kind == "dockerfile" and source:
        return System(text, "dockerfile", source)
    if text.lower() not in SYSTEMS:
        raise ValueError(f"{unknown_name('system', text, SYSTEMS)} Your own is image:NAME or dockerfile:PATH")
    return SYSTEMS[text.lower()]
