"""The architectures that hwmatrix knows. To add one, add its folder and list it here."""

from hwmatrix.isa.aarch64.arch import Aarch64
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.x86_64.arch import X86_64

ARCHES: dict[str, Arch] = {arch.name: arch for arch in (X86_64(), Aarch64())}

HOST_ARCH = next(arch for arch in ARCHES.values() if arch.is_host)
"""The architecture of the machines that can run cells."""
