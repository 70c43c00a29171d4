"""matrix.lock: which packages each layer resolved to, so that another machine tests the same ones."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from hwmatrix.base.files import write_atomically
from hwmatrix.errors import InputError


class LockedLayer(BaseModel):
    request: str
    """A hash of what the matrix asked for. If that changes, this entry no longer applies."""
    pins: dict[str, str]
    """Exact versions, by `registry:package`."""
    hashes: dict[str, str]
    """By the names in `resolved`. Local wheels and jars are left out: they are what is being tested."""


class Lock(BaseModel):
    version: Literal[1] = 1
    layers: dict[str, LockedLayer] = {}

    def entry(self, name: str, request: str) -> LockedLayer | None:
        locked = self.layers.get(name)
        return locked if locked and locked.request == request else None


def lock_path(matrix: Path) -> Path:
    return matrix.with_suffix(".lock")


def read_lock(path: Path) -> Lock:
    try:
        return Lock.model_validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))
    except FileNotFoundError:
        return Lock()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as invalid:
        first = invalid.errors()[0]
        problem = "it is of a newer format" if first["loc"] == ("version",) else first["msg"]
        raise InputError(f"{path}: {problem}; delete it, and run `hwmatrix lock`") from None


def write_lock(path: Path, lock: Lock) -> None:
    ordered = Lock(layers=dict(sorted(lock.layers.items())))
    write_atomically(path, f"{ordered.model_dump_json(indent=1)}\n".encode())
