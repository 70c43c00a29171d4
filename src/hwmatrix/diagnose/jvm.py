"""Reads the hs_err file that a crashing JVM writes."""

import re
from dataclasses import dataclass

_HEADER = re.compile(r"^#\s+(SIG\w+) \(0x\w+\) at pc=(0x\w+), pid=(\d+)", re.MULTILINE)
_PID = re.compile(r"^#.*\bpid=(\d+)", re.MULTILINE)
_NATIVE_FRAME = re.compile(r"^# [CV]\s+\[(.+?)\+(0x\w+)\][ \t]*(.*)", re.MULTILINE)
_CODE_ROW = re.compile(r"^(0x[0-9a-f]+):\s+((?:[0-9a-f]{2} ?)+)$", re.MULTILINE)


@dataclass(frozen=True)
class JvmCrash:
    pid: int | None
    signal: str | None
    library: str | None
    offset: str | None
    symbol: str | None
    code: bytes
    """From the faulting instruction on."""


def read_hs_err(text: str) -> JvmCrash:
    header, frame, pid = _HEADER.search(text), _NATIVE_FRAME.search(text), _PID.search(text)
    return JvmCrash(
        pid=int(pid[1]) if pid else None,
        signal=header[1] if header else None,
        library=frame[1] if frame else None,
        offset=frame[2] if frame else None,
        symbol=(frame[3].strip() or None) if frame else None,
        code=_code_at(text, int(header[2], 16)) if header else b"",
    )


def _code_at(text: str, address: int) -> bytes:
    dump = text.partition("\nInstructions:")[2].partition("\n\n")[0]
    rows = _CODE_ROW.findall(dump)
    if not rows or address < int(rows[0][0], 16):
        return b""
    return bytes.fromhex("".join(data for _, data in rows))[address - int(rows[0][0], 16) :][:15]
