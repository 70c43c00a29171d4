"""The axes whose values name software: `framework`, `jdk`, `python` and `os`."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from hwmatrix.text import unknown

FRAMEWORK_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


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
    suite: str
    glibc: str


SYSTEMS = {system.name: system for system in (System("debian-13", "trixie", "2.41"),)}


def parse_os(text: str) -> System:
    if text.lower() not in SYSTEMS:
        raise ValueError(unknown("system", text, SYSTEMS))
    return SYSTEMS[text.lower()]
