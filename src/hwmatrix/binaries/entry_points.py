"""Finds the functions of a library that the dynamic loader or a runtime calls while loading it.

With multi-phase initialisation, `PyInit_NAME` only returns a PyModuleDef, and Python calls the functions in
its `m_slots`: https://peps.python.org/pep-0489/
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hwmatrix.binaries.elf import Elf
from hwmatrix.isa.registry import ARCHES

_SLOTS_FIELD = (72, 88)
"""The offset of `m_slots` in a PyModuleDef, in ordinary and in free-threaded builds."""
_NAME_BEFORE_SLOTS, _SIZE_BEFORE_SLOTS = 32, 16
_CREATE, _EXEC, _SLOT_BYTES, _MAX_SLOTS = 1, 2, 16, 32
_MODULE_NAME = re.compile(rb"[\w.]+\0")
_CALLED_ON_LOADING = ("JNI_OnLoad", "napi_register_module_v", "node_register_module_v")
"""How the names start of the functions that a JVM or Node.js calls in each library that it loads."""


class EntryPoint(NamedTuple):
    address: int
    is_certain: bool = True


def entry_points(library: Elf) -> list[EntryPoint]:
    called = (each.address for start in _CALLED_ON_LOADING for each in library.exported_functions(start))
    return [*map(EntryPoint, (*library.initialisers(), *called)), *_of_python(library)]


def _of_python(library: Elf) -> list[EntryPoint]:
    """List each `PyInit_` function, and the `Py_mod_create` and `Py_mod_exec` functions of its module."""
    initialisers = library.exported_functions("PyInit_")
    found = [EntryPoint(each.address) for each in initialisers]
    if not initialisers or all(each.name != "PyModuleDef_Init" for each in library.imports()):
        return found
    arch = ARCHES[library.arch]
    taken = {
        address
        for each in initialisers
        for address in arch.addresses_taken(library.read(each.address, each.size), each.address)
    }
    returned = [address + offset for address in taken for offset in _SLOTS_FIELD]
    if functions := [each for field in returned for each in _slot_functions(library, field)]:
        return [*found, *map(EntryPoint, functions)]

    # Otherwise the definition is reached in another way, or PyInit_ fills in the slots, as with pybind11.
    tables = list(filter(None, (_slot_functions(library, field) for field in _likely_slot_fields(library))))
    tables = tables or [[address] for address in sorted(taken) if library.is_code(address)]
    return [*found, *(EntryPoint(each, is_certain=len(tables) == 1) for table in tables for each in table)]


def _likely_slot_fields(library: Elf) -> Iterator[int]:
    """Yield the pointers that have the neighbours of `m_slots`, and point at a number."""
    pointers = library.slots
    for field, target in pointers.items():
        if (
            field - _NAME_BEFORE_SLOTS in pointers
            and field - _SIZE_BEFORE_SLOTS not in pointers
            and target not in pointers
        ):
            yield field


def _slot_functions(library: Elf, field: int) -> list[int]:
    """List the functions in the slots that `field` points at, if it is the `m_slots` of a PyModuleDef."""
    table, name = library.pointer_at(field), library.pointer_at(field - _NAME_BEFORE_SLOTS)
    if not (table and name and _MODULE_NAME.match(library.read(name, 200))):
        return []
    functions: list[int] = []
    for slot in range(table, table + _MAX_SLOTS * _SLOT_BYTES, _SLOT_BYTES):
        kind = int.from_bytes(library.read(slot, 4), "little")
        if not kind:
            return list(filter(library.is_code, functions))
        if kind > _MAX_SLOTS:
            break
        if kind in (_CREATE, _EXEC):
            functions.append(library.pointer_at(slot + 8))
    return []
