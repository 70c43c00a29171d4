"""What happened in one run of a reproducer, before anyone says what it means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from hwmatrix.results import SuiteTest

FAULT_SIGNALS = frozenset({"SIGILL", "SIGSEGV", "SIGBUS", "SIGFPE", "SIGABRT", "SIGTRAP", "SIGSYS"})

Limit = Literal["timeout", "memory", "processes", "output"]


@dataclass(frozen=True)
class Site:
    """Where an illegal instruction was."""

    code: bytes
    """From that instruction on."""
    file: str | None = None
    """The mapped file, by its path in the cell. None for generated code."""
    offset: int | None = None
    """Into the file, which is not always the address that a disassembler shows."""


@dataclass(frozen=True)
class Death:
    """A process that a fault signal ended, or the main process, if any signal ended it."""

    pid: int
    signal: str
    program: str
    is_main: bool = False
    site: Site | None = None


@dataclass(frozen=True)
class Observation:
    exit_code: int | None
    """As a shell gives it: 128 + N after signal N. None if the cell was stopped at a limit."""
    output: str
    """All of stdout and stderr."""
    deaths: Sequence[Death] = ()
    limit: Limit | None = None
    crash_files: Mapping[str, str] = field(default_factory=dict)
    """The JVM's hs_err files, by name."""
    seconds: float = 0
    arch: str = "x86_64"
    tests: Sequence[SuiteTest] = ()

    def tests_that(self, outcome: str) -> list[str]:
        return [test.name for test in self.tests if test.outcome == outcome]
