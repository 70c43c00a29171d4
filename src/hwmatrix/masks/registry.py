"""The masks that hwmatrix knows, and the choice of one for a cell."""

from typing import NamedTuple

from hwmatrix.errors import UnavailableError
from hwmatrix.isa.arch import Cpu
from hwmatrix.masks.mask import Mask
from hwmatrix.masks.native.mask import NativeMask
from hwmatrix.masks.qemu import QemuMask
from hwmatrix.results import MaskSetting

NO_MASK = Mask()
QEMU = QemuMask()
NATIVE = NativeMask()


class Choice(NamedTuple):
    mask: Mask
    reason: str | None = None
    """Why `auto` chose QEMU, if it did."""


def choose_mask(cpu: Cpu, setting: MaskSetting = "qemu", native: Mask = NATIVE) -> Choice:
    """Choose the mask that provides a CPU. Raise UnavailableError if none that the setting allows can."""
    if not cpu.qemu_argument:
        return Choice(NO_MASK)
    refusals: list[str] = []
    candidates: dict[str, list[Mask]] = {"qemu": [QEMU], "native": [native], "auto": [native, QEMU]}
    for mask in candidates[setting]:
        refusal = mask.refusal(cpu)
        if refusal is None:
            return Choice(mask, refusals[0] if refusals else None)
        refusals.append(refusal)
    if setting == "qemu" and not native.refusal(cpu):
        refusals.append("this host can run it with `--mask auto`")
    if setting == "native" and not QEMU.refusal(cpu):
        refusals.append("`--mask auto` runs it under QEMU")
    raise UnavailableError("; ".join(refusals))
