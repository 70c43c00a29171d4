"""Where a process faulted, as the JVM, a debugger or the kernel reports it."""

import re
from dataclasses import dataclass, field

from hwmatrix.isa.arch import Instruction
from hwmatrix.isa.instruction import decode, parse

_JVM_PC = re.compile(r"\) at pc=0x([0-9a-f]+)")
_JVM_FRAME = re.compile(r"(?m)^[#* ]*[CVv] +\[([^\n\]]+?)\+(0x[0-9a-f]+)\][ \t]*(.*)")
_JVM_TOP_FRAME = re.compile(r"(?:Problematic frame:|Native frames:[^\n]*)\s*([^\n]*)")
_JVM_ARCH = re.compile(r"\b(?:linux|windows|bsd|darwin)-(\w+)(?=\)| JRE| compressed)")
_JVM_DUMP = re.compile(r"Instructions: \(pc=0x([0-9a-f]+)\)((?:\s*(?:=>)?0x[0-9a-f]+:[^\n]*)+)")
_JVM_ROW = re.compile(r"0x([0-9a-f]+):\s+((?:(?:[0-9a-f]{8}|[0-9a-f]{2})\b ?){1,32})")
_JVM_ARCHES = {"amd64": "x86_64", "x86": "i386", "aarch64": "aarch64"}

_DEBUGGER_FRAME = re.compile(
    r"(?m)^ *(?:#0 +(?:0x\w+ in )?|0x\w+ in )(?P<symbol>[^\n]+?) \([^\n]*?\)"
    r"(?:\s+from (?P<library>\S+)| at \S+)?$"
    r"|frame #0: 0x\w+ (?P<module>[^`\n]+)`(?P<function>[^\n]+?)(?: \+ \d+| at \S+)?$"
)
_DEBUGGER_LINE = re.compile(r"(?m)(?:=>|->) +0x[0-9a-f]+(?: <[^\n]*>)?:\s+(?:[0-9a-f]{2}\s+)*([a-z{][^\n]*)")
_DEBUGGER_PC = re.compile(r"x/\d*i +\$(?:pc|rip)\s+0x[0-9a-f]+(?: <[^\n]*>)?:\s+([a-z{][^\n]*)")
_KERNEL_PLACE = re.compile(r"\berror[: ]\w+ in ([^\s\[]+)\[(?:([0-9a-f]+),)?[0-9a-f]+\+[0-9a-f]+\]")
_KERNEL_CODE = re.compile(r"Code: (?:[0-9a-f]{2} )*<([0-9a-f]{2})>((?: [0-9a-f]{2}\b)*)")


@dataclass(frozen=True)
class Crash:
    library: str | None = None
    offset: str | None = None
    symbol: str | None = None
    instruction: Instruction | None = None
    evidence: list[int] = field(default_factory=list)
    """Positions in the text."""


def file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


def read_crash(text: str, start: int, end: int, arch: str | None = None) -> Crash:
    """From the report that lies between `start` and `end`. Without `arch`, the report must show it."""
    crashes = (_from_jvm(text, start, end, arch), _from_kernel(text, start, end))
    return next((crash for crash in crashes if crash.evidence), None) or _from_debugger(text, start, end)


def _from_jvm(text: str, start: int, end: int, arch: str | None) -> Crash:
    # Only the top frame: those below it are callers, and name other libraries.
    top = _JVM_TOP_FRAME.search(text, start, end)
    frame = _JVM_FRAME.match(text, text.rfind("\n", 0, top.start(1)) + 1) if top else None
    dump, pc = _JVM_DUMP.search(text, start, end), _JVM_PC.search(text, start, end)
    if dump and pc and int(dump[1], 16) != int(pc[1], 16):  # It belongs to another crash.
        dump = None
    code, row = _code_at(dump) if dump else (b"", None)
    arch = arch or (_jvm_arch(text, start, end, int(dump[1], 16)) if dump else None)
    return Crash(
        library=frame[1] if frame else None,
        offset=frame[2] if frame else None,
        symbol=(frame[3].strip() or None) if frame else None,
        instruction=decode(code, arch) if code and arch else None,
        evidence=[at for at in (top and top.start(1), row) if at is not None],
    )


def _jvm_arch(text: str, start: int, end: int, pc: int) -> str | None:
    """An excerpt may lack the name. Only x86 has code at odd addresses, and only Arm's are 48 bits long."""
    if named := _JVM_ARCH.search(text, start, end):
        return _JVM_ARCHES.get(named[1])
    if pc.bit_length() == 48:
        return "aarch64"
    in_bytes = re.compile(r"0x[0-9a-f]{16}:\s+[0-9a-f]{2} ").search(text, start, end)
    return "x86_64" if in_bytes and (pc % 4 or pc.bit_length() == 47) else None


def _code_at(dump: re.Match[str]) -> tuple[bytes, int | None]:
    """The bytes from the faulting instruction on, and where their row is. Arm's come as words."""
    address, code, position = int(dump[1], 16), b"", None
    for row in _JVM_ROW.finditer(dump.string, *dump.span(2)):
        data = b"".join(bytes.fromhex(unit)[::-1] for unit in row[2].split())
        if 0 <= (skip := address + len(code) - int(row[1], 16)) < len(data):
            code, position = code + data[skip:], position or row.start()
    return code[:15], position


def _from_kernel(text: str, start: int, end: int) -> Crash:
    """Older kernels give only the start of the mapping, which does not tell the offset in the file."""
    place = _KERNEL_PLACE.search(text, start, text.find("\n", start))
    if not place:
        return Crash()
    code = _KERNEL_CODE.match(text, max(0, text.find("Code: ", place.end(), min(end, place.end() + 150))))
    instruction = decode(bytes.fromhex(code[1] + code[2]), "x86_64") if code else None
    return Crash(place[1], place[2] and f"0x{place[2]}", None, instruction, [(code or place).start()])


def _from_debugger(text: str, start: int, end: int) -> Crash:
    frame = _DEBUGGER_FRAME.search(text, start, end)
    line = _DEBUGGER_LINE.search(text, start, end) or _DEBUGGER_PC.search(text, start, end)
    library = frame and (frame["library"] or frame["module"])
    symbol = frame and (frame["symbol"] or frame["function"])
    return Crash(
        library=file_name(library) if library else None,
        symbol=symbol if symbol != "??" else None,
        instruction=parse(line[1]) if line else None,
        evidence=[found.end() - 1 for found in (frame, line) if found],
    )
