"""The `Libc` type: the C library of a system."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Libc:
    family: Literal["glibc", "musl"]
    version: str
    """Such as 2.36 for glibc, and 1.2.5 for musl."""

    def __str__(self) -> str:
        return f"{self.family} {self.version}"
