"""The masks that hwmatrix knows, and the choice of one for a cell."""

from hwmatrix.errors import UnavailableError
from hwmatrix.isa.arch import Cpu
from hwmatrix.masks.mask import Mask
from hwmatrix.masks.qemu import QemuMask

NO_MASK = Mask()
QEMU = QemuMask()


def choose_mask(cpu: Cpu) -> Mask:
    """Return the mask that provides a CPU. Raise UnavailableError if none can."""
    mask = QEMU if cpu.qemu_argument else NO_MASK
    if refusal := mask.refusal(cpu):
        raise UnavailableError(refusal)
    return mask
