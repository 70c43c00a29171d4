"""Refuses a class path on which one jar hides the code of a jar that is under test."""

import re
from contextlib import suppress
from pathlib import Path

from hwmatrix.binaries.archive import own_members
from hwmatrix.errors import CellError, InputError

NATIVE_LIBRARIES = re.compile(r".*\.so(\.\d+)*")
ALL_CODE = re.compile(rf".*\.class|{NATIVE_LIBRARIES.pattern}")

_HARMLESS_FILES = {
    "descriptions of a module or a package": r"(.*/)?(module|package)-info\.class",
    "standard interfaces, which many jars carry": r"(javax|jakarta|org/(w3c|xml|osgi|aopalliance))/.*\.class",
    "annotations": r"(.*/)?annotations?/.*\.class",
    "JUnit 4's matchers, and Spark's placeholder": r"org/(hamcrest|apache/spark/unused)/.*\.class",
    "the choice of a logger": r"org/(slf4j/impl|apache/log4j|apache/commons/logging)/.*\.class",
}
_HARMLESS = re.compile("|".join(_HARMLESS_FILES.values()))
_LOGGING_BRIDGE = re.compile(r"\w+-over-slf4j\b")


class ClassPath:
    """The classes and native libraries of some jars, each from the first jar that has it."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[str, tuple[int, int]]] = {}

    def add(self, jar: Path, title: str) -> None:
        if not _LOGGING_BRIDGE.match(jar.name):
            for name, checksum in _code_in(jar).items():
                self._first.setdefault(name, (title, checksum))

    def require_visible(self, jar: Path, title: str, kind: re.Pattern[str]) -> None:
        """Raise an error if the jars so far have other bytes for one of this jar's files of that kind."""
        for name, checksum in () if _LOGGING_BRIDGE.match(jar.name) else _code_in(jar).items():
            earlier, its_checksum = self._first.get(name, (title, checksum))
            if its_checksum != checksum and kind.fullmatch(name) and not _HARMLESS.fullmatch(name):
                raise CellError(
                    f"{earlier} and {title} have different bytes for {name}, so a cell would run only those"
                    f" of {earlier}; take it out of one jar, or leave one jar out of the recipe"
                )


def _code_in(jar: Path) -> dict[str, tuple[int, int]]:
    with suppress(InputError):
        entries = (member.entry for member in own_members(jar) if ALL_CODE.fullmatch(member.path))
        return {each.filename: (each.CRC, each.file_size) for each in entries}
    return {}
