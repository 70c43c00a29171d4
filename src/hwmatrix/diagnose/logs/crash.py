"""Reads from a crash report where a process faulted. The formats are in reports.toml."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from hwmatrix.diagnose.logs.rules import ReportFormat, knowledge
from hwmatrix.isa.arch import CodeDump, Instruction
from hwmatrix.isa.instruction import LONGEST_INSTRUCTION, decode_dump, parse

_DUMP_ROW = re.compile(r"0x([0-9a-f]+):\s+((?:(?:[0-9a-f]{8}|[0-9a-f]{2})\b ?){1,32})")


@dataclass(frozen=True)
class Crash:
    """The place of a fault. What the report does not show is None."""

    library: str | None = None
    offset: str | None = None
    symbol: str | None = None
    instruction: Instruction | None = None
    evidence: list[int] = field(default_factory=list)
    """The positions in the log's text that show it."""

    @property
    def is_deliberate(self) -> bool:
        """Say whether the instruction, or else the function, is one that stops a program on purpose."""
        if self.instruction:
            return self.instruction.is_trap
        return bool(re.search(knowledge().stopping_functions, self.symbol or ""))


def file_name(path: str) -> str:
    """Return the last part of a Unix or a Windows path."""
    return re.split(r"[/\\]", path)[-1]


def read_crash(text: str, start: int, end: int, arch: str | None = None) -> Crash:
    """Read the report between `start` and `end`. Without `arch`, the report must show its architecture."""
    crashes = (_read(each, text[start:end], start, arch) for each in knowledge().formats)
    return next((crash for crash in crashes if crash.evidence), Crash())


def _search(patterns: Sequence[str], report: str) -> re.Match[str] | None:
    return next(filter(None, (re.search(pattern, report, re.MULTILINE) for pattern in patterns)), None)


def _read(form: ReportFormat, report: str, start: int, arch: str | None) -> Crash:
    place = _search(form.place, report)
    fields = {name: text.strip() for name, text in place.groupdict("").items()} if place else {}
    instruction, position = _instruction(form, report, arch)
    return Crash(
        library=file_name(fields.get("library", "")) or None,
        offset="0x" + fields["offset"].removeprefix("0x") if fields.get("offset") else None,
        symbol=fields.get("symbol", "").removeprefix("??") or None,
        instruction=instruction,
        evidence=[start + at for at in (place and place.end() - 1, position) if at is not None],
    )


def _instruction(form: ReportFormat, report: str, arch: str | None) -> tuple[Instruction | None, int | None]:
    """Return the faulting instruction, and the position of the line that shows it."""
    if line := _search(form.instruction, report):
        return parse(line["text"]), line.end() - 1
    if not (found := _search(form.code, report)):
        return None, None
    named = _search(form.platform, report)
    platform = arch or (named[1] if named else form.assumed_platform)
    if listed := found.groupdict().get("bytes"):
        code = bytes(int(byte, 16) for byte in re.findall(r"(?:0x)?([0-9a-f]{1,2})", listed))
        return decode_dump(CodeDump(code, platform)), found.start("bytes")
    pc = _search(form.pc, report)
    if pc and int(pc[1], 16) != int(found["address"], 16):
        return None, None
    dump, position = _read_rows(found, platform)
    return decode_dump(dump) if dump.code else None, position


def _read_rows(dump: re.Match[str], platform: str | None) -> tuple[CodeDump, int | None]:
    """Take the bytes from the faulting instruction on out of a hex dump, and say where their row is."""
    address, code, position, in_words = int(dump["address"], 16), b"", None, False
    for row in _DUMP_ROW.finditer(dump.string, *dump.span("rows")):
        units = row[2].split()
        data = b"".join(bytes.fromhex(unit)[::-1] for unit in units)
        if 0 <= (skip := address + len(code) - int(row[1], 16)) < len(data):
            code, position, in_words = code + data[skip:], position or row.start(), len(units[0]) > 2
    return CodeDump(code[:LONGEST_INSTRUCTION], platform, address, in_words), position
