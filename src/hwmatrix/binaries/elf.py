"""An ELF file as the dynamic loader sees it."""

import struct
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import IO, Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile

from hwmatrix.isa.registry import ARCHES

MAGIC = b"\x7fELF"
DAMAGE = (
    ELFError,
    ConstructError,
    struct.error,
    ValueError,
    OverflowError,
    LookupError,
    MemoryError,
    AssertionError,
)
"""What reading a damaged file raises."""

_EXECUTABLE_SEGMENT, _EXECUTABLE_SECTION, _FUNCTION = 1, 4, 2
_RELATIVE = (8, 1027)
_SYMBOLIC = (1, 6, 7, 257, 1025, 1026)
_MAX_VERSIONS = 100
_ENTRY_POINTS = ("PyInit_", "JNI_OnLoad")


class Symbol(NamedTuple):
    name_at: int
    info: int
    other: int
    section: int
    address: int
    size: int


class SymbolTable:
    """Unpacked in bulk: pyelftools takes seconds over the symbols of a large library."""

    def __init__(self, section: Any) -> None:
        self.symbols = (
            list(map(Symbol._make, struct.iter_unpack("<IBBHQQ", section.data()))) if section else []
        )
        self._names: bytes = section.stringtable.data() if section else b""

    def name(self, symbol: Symbol) -> str:
        return self._names[symbol.name_at : self._names.find(0, symbol.name_at)].decode(errors="replace")

    def functions(self) -> Iterator[Symbol]:
        return (symbol for symbol in self.symbols if symbol.info & 15 == _FUNCTION and symbol.section)


class Elf:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._file: Any = ELFFile(stream)
        self._segments = [segment.header for segment in self._file.iter_segments("PT_LOAD")]
        if any(each.p_offset + each.p_filesz > self._file.stream_len for each in self._segments):
            raise ValueError("it is cut off")
        machine = str(self._file["e_machine"])
        names = {arch.elf_machine: arch.name for arch in reversed(ARCHES.values())}
        self.is_supported = machine in names and self._file.elfclass == 64 and self._file.little_endian
        self.arch = names[machine] if self.is_supported else machine.removeprefix("EM_").lower()
        self.is_loadable = bool(self._segments)

    @cached_property
    def _tags(self) -> list[Any]:
        return [tag for segment in self._file.iter_segments("PT_DYNAMIC") for tag in segment.iter_tags()]

    def _tag(self, name: str) -> int:
        return next((int(tag["d_val"]) for tag in self._tags if tag["d_tag"] == name), 0)

    @property
    def needed(self) -> list[str]:
        return [tag.needed for tag in self._tags if tag["d_tag"] == "DT_NEEDED"]

    @property
    def soname(self) -> str | None:
        return next((tag.soname for tag in self._tags if tag["d_tag"] == "DT_SONAME"), None)

    def needed_versions(self) -> list[str]:
        """Such as GLIBC_2.17. A damaged file can link its entries in a circle."""
        return [
            version.name
            for section in self._file.iter_sections("SHT_GNU_verneed")
            for _, versions in islice(section.iter_versions(), _MAX_VERSIONS)
            for version in islice(versions, _MAX_VERSIONS)
        ]

    def read(self, address: int, size: int) -> bytes:
        for each in self._segments:
            if 0 <= (skip := address - each.p_vaddr) < each.p_filesz:
                self._stream.seek(each.p_offset + skip)
                return self._stream.read(min(size, each.p_filesz - skip))
        return b""

    def address_of(self, offset: int) -> int | None:
        """The address that a disassembler shows for an offset into the file."""
        holding = (each for each in self._segments if 0 <= offset - each.p_offset < each.p_filesz)
        return next((int(offset - each.p_offset + each.p_vaddr) for each in holding), None)

    def code(self) -> list[tuple[int, int]]:
        """The address and size of each stretch of instructions."""
        sections = [
            s for s in self._file.iter_sections("SHT_PROGBITS") if s["sh_flags"] & _EXECUTABLE_SECTION
        ]
        stretches = [(s["sh_addr"], s["sh_size"]) for s in sections] or [
            (each.p_vaddr, each.p_filesz) for each in self._segments if each.p_flags & _EXECUTABLE_SEGMENT
        ]
        if sum(size for _, size in stretches) > self._file.stream_len:
            raise ValueError("it declares more code than it has bytes")
        return stretches

    @cached_property
    def _exported(self) -> SymbolTable:
        return SymbolTable(next(self._file.iter_sections("SHT_DYNSYM"), None))

    @cached_property
    def _all_symbols(self) -> SymbolTable:
        section = next(self._file.iter_sections("SHT_SYMTAB"), None)
        return SymbolTable(section) if section else self._exported

    def nearest_symbol(self, address: int) -> str | None:
        """The last function that starts at or before `address`. In a stripped file it may be a neighbour."""
        before = (symbol for symbol in self._all_symbols.functions() if symbol.address <= address)
        symbol = max(before, key=lambda symbol: symbol.address, default=None)
        return f"{self._all_symbols.name(symbol)}+{address - symbol.address:#x}" if symbol else None

    @cached_property
    def slots(self) -> dict[int, int | str]:
        """What the loader writes to each relocated address: an address in this file, or an imported name."""
        slots: dict[int, int | str] = {}
        for table, size in (("DT_RELA", "DT_RELASZ"), ("DT_JMPREL", "DT_PLTRELSZ")):
            for at, kind, number, addend in struct.iter_unpack(
                "<QIIq", self.read(self._tag(table), self._tag(size))
            ):
                if kind in _RELATIVE:
                    slots[at] = addend
                elif kind in _SYMBOLIC and number < len(self._exported.symbols):
                    symbol = self._exported.symbols[number]
                    if not symbol.section:
                        slots[at] = self._exported.name(symbol)
                    elif symbol.info & 15 == _FUNCTION:  # Not an IFUNC, which chooses by the CPU.
                        slots[at] = symbol.address + addend
        return slots

    @cached_property
    def _got(self) -> list[range]:
        sections = (s for s in self._file.iter_sections() if s.name.startswith(".got"))
        return [range(s["sh_addr"], s["sh_addr"] + s["sh_size"]) for s in sections]

    def linked_at(self, address: int) -> int | str | None:
        """Only from the loader's own table: the program may change any other pointer to suit the CPU."""
        return self.slots.get(address) if any(address in table for table in self._got) else None

    def initialisers(self) -> list[int]:
        """The functions that run when the file is loaded, imported, or given to System.load."""
        found: list[int | str] = [self._tag("DT_INIT")]
        for array in ("DT_PREINIT_ARRAY", "DT_INIT_ARRAY"):
            start = self._tag(array)
            stored = struct.iter_unpack("<Q", self.read(start, self._tag(f"{array}SZ")))
            found += (self.slots.get(start + 8 * n, address) for n, (address,) in enumerate(stored))
        exported = self._exported
        found += (
            each.address for each in exported.functions() if exported.name(each).startswith(_ENTRY_POINTS)
        )
        return [address for address in found if isinstance(address, int) and address]
