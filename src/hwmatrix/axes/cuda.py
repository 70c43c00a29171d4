"""The `cuda` axis: which parts of CUDA a cell can reach."""

from dataclasses import dataclass

from hwmatrix.text import unknown

RUNTIME_SONAMES = {"12": "libcudart.so.12", "13": "libcudart.so.13"}


@dataclass(frozen=True)
class Cuda:
    name: str
    runtime: str | None = None
    """The major version of the runtime library."""

    @property
    def parts(self) -> frozenset[str]:
        """What `has` and `lacks` ask about."""
        return frozenset({"runtime"} if self.runtime else ())


PARTS = ("driver", "runtime", "device")
STATES = {state.name: state for state in (Cuda("none"), *(Cuda(f"runtime@{n}", n) for n in RUNTIME_SONAMES))}


def parse_cuda(text: str) -> Cuda:
    if text.lower() not in STATES:
        raise ValueError(unknown("CUDA state", text, STATES))
    return STATES[text.lower()]
