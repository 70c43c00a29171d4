"""Finds the Arm cores that a description of a machine names, among those that QEMU has."""

import re

_PARTS = {
    (0x41, 0xD03): "cortex-a53",
    (0x41, 0xD04): "cortex-a35",
    (0x41, 0xD05): "cortex-a55",
    (0x41, 0xD07): "cortex-a57",
    (0x41, 0xD08): "cortex-a72",
    (0x41, 0xD0B): "cortex-a76",
    (0x41, 0xD0C): "neoverse-n1",
    (0x41, 0xD40): "neoverse-v1",
    (0x41, 0xD47): "cortex-a710",
    (0x41, 0xD49): "neoverse-n2",
    (0x46, 0x001): "a64fx",
}
"""Each core by its implementer and part number, which are fields of the register MIDR_EL1."""

# lscpu translates its labels, so any field counts whose whole value is the name of a core.
_IN_LSCPU = re.compile(r"[:\N{FULLWIDTH COLON}]\s*([\w-]+)[^\S\n]*$", re.MULTILINE)
_IN_CPUINFO = re.compile(
    r"CPU\s+implementer\s*:\s*(0x[0-9a-f]+).{0,400}?CPU\s+part\s*:\s*(0x[0-9a-f]+)", re.DOTALL
)
_IN_CRASH_LOG = re.compile(r"\bCPU: ?total \d+ .{0,80}?\b(0x[0-9a-f]+):0x[0-9a-f]+:(0x[0-9a-f]+):")


def named_cores(text: str) -> list[str]:
    """List the cores that lscpu, /proc/cpuinfo or an hs_err file names. A machine may have two kinds."""
    numbers = (*_IN_CPUINFO.findall(text), *_IN_CRASH_LOG.findall(text))
    parts = {(int(implementer, 16), int(part, 16)) for implementer, part in numbers}
    names = {name.lower() for name in _IN_LSCPU.findall(text)}
    return [core for part, core in _PARTS.items() if part in parts or core in names]
