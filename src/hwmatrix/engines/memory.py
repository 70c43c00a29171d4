"""Remembers in the cache how the trial cell went on each engine."""

import os
from contextlib import suppress

from hwmatrix.base.files import write_atomically
from hwmatrix.engines.restrictions import kernel_state
from hwmatrix.layers.store import LayerStore, digest
from hwmatrix.masks.helpers import helpers_hash

_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "PATH")


class TrialMemory:
    """The outcome of an engine's last trial. It counts until the next boot, or a change of settings."""

    def __init__(self, layers: LayerStore, name: str) -> None:
        self._file = layers.workspace.cache / "trials" / name
        self._host = digest([kernel_state(), os.getuid(), helpers_hash(), [*map(os.getenv, _VARIABLES)]])

    def has_passed(self, version: str) -> bool:
        return self._holds(f"passed on {version}")

    def has_failed(self) -> bool:
        return self._holds("failed")

    def record_pass(self, version: str) -> None:
        self._write(f"passed on {version}")

    def record_failure(self) -> None:
        self._write("failed")

    def forget(self) -> None:
        self._write("unknown")

    def _holds(self, outcome: str) -> bool:
        with suppress(OSError):
            return self._file.read_bytes() == f"{self._host} {outcome}\n".encode()
        return False

    def _write(self, outcome: str) -> None:
        with suppress(OSError):  # Then the next run has its own trial.
            write_atomically(self._file, f"{self._host} {outcome}\n".encode())
