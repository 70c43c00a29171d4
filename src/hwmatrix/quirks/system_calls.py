"""The quirks of a machine that refuses the system calls which Linux has gained since 5.1."""

import errno
from contextlib import AbstractContextManager, nullcontext

from hwmatrix.isa.arch import Cpu
from hwmatrix.masks.mask import Mask
from hwmatrix.quirks.quirk import Quirk, Readings, outcome_of

_PROBED_CALLS = ("pidfd_open", "clone3", "close_range", "openat2", "faccessat2")


class RefusedCalls(Quirk):
    probe_subject = "system-calls"

    def __init__(self, name: str, condition: str, error: int) -> None:
        self.name, self.condition, self._error = name, condition, error
        self.expected = dict.fromkeys(_PROBED_CALLS, errno.errorcode[error])

    def refusal(self, cpu: Cpu, mask: Mask) -> str | None:
        if mask.emulates:
            return f"QEMU answers some new system calls itself, so it cannot provide {self.name}"
        return None

    def supervisor_arguments(self) -> AbstractContextManager[list[str]]:
        return nullcontext(["-e", str(self._error)])

    def observe(self, readings: Readings) -> dict[str, str]:
        return {call: outcome_of(readings, call) for call in _PROBED_CALLS}
