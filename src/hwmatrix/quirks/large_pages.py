"""The quirk of an Arm machine whose memory pages are larger than 4K."""

from contextlib import AbstractContextManager, nullcontext

from hwmatrix.isa.arch import Cpu
from hwmatrix.masks.mask import Mask
from hwmatrix.masks.older_qemu import OlderQemuMask
from hwmatrix.quirks.quirk import Quirk, Readings

_OLDER_QEMU = OlderQemuMask()


class LargePages(Quirk):
    probe_subject = "pages"

    def __init__(self, size: int) -> None:
        self._size = size
        self.name = f"{size >> 10}k-pages"
        self.condition = f"with {size >> 10}K pages"
        self.expected = {"page size": str(size), "new mappings are aligned to it": "yes"}

    def refusal(self, cpu: Cpu, mask: Mask) -> str | None:
        if self._size not in cpu.arch.page_sizes:
            return f"no {cpu.arch} machine has {self.name}; choose an Arm CPU, such as cortex-a76"
        refusal = _OLDER_QEMU.refusal(cpu)
        return refusal and f"{self.name} needs {refusal}"

    def adapt(self, mask: Mask) -> Mask:
        return _OLDER_QEMU

    def supervisor_arguments(self) -> AbstractContextManager[list[str]]:
        return nullcontext(["-g", str(self._size)])

    def observe(self, readings: Readings) -> dict[str, str]:
        is_aligned = any(int(alignment) >= self._size for alignment in readings["alignment"])
        return {
            "page size": "".join(readings["page-size"]),
            "new mappings are aligned to it": "yes" if is_aligned else "no",
        }
