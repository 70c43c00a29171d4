"""Follows the code that runs while a library loads, to tell what it needs from what it only contains.

A feature is needed if every path through some initialiser uses it. One that only some paths use
may be behind a test of the CPU, so it is kept apart.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hwmatrix.binaries.elf import Elf
from hwmatrix.binaries.entry_points import entry_points
from hwmatrix.isa.arch import Step
from hwmatrix.isa.registry import ARCHES

MAX_STEPS = 3_000_000
_MAX_DEPTH = 60
_WINDOW_BYTES = 4096
_NEVER_RETURNS = re.compile(
    r"abort$|_?exit$|__stack_chk_fail|__assert_fail|__cxa_(re)?throw|_Unwind_Resume|_ZSt\d+(__throw_|terminate)"
)

Uses = dict[str, int]
"""For each feature, the address of an instruction that uses it."""


class _Block(NamedTuple):
    uses: Uses
    successors: list[int]
    returns: bool


@dataclass
class LoadTime:
    always: Uses = field(default_factory=dict)
    sometimes: Uses = field(default_factory=dict)
    complete: bool = True


def follow_initialisers(elf: Elf) -> LoadTime:
    """Follow the functions that the dynamic loader and the runtimes call while they load a library."""
    walk = _Walk(elf)
    always: Uses = {}
    for address, is_certain in entry_points(elf):
        uses = walk.function(address, 0)
        if uses and is_certain:
            always = uses | always
    sometimes = {feature: at for feature, at in walk.reached.items() if feature not in always}
    return LoadTime(always, sometimes, walk.steps <= MAX_STEPS)


class _Walk:
    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._functions: dict[int, Uses | None] = {}
        self.reached: Uses = {}
        self.steps = 0

    def function(self, entry: int | str | None, depth: int) -> Uses | None:
        """Return the features that every path through a function uses, or None if it never returns."""
        if not isinstance(entry, int):
            return None if entry and _NEVER_RETURNS.match(entry) else {}
        if depth > _MAX_DEPTH:
            return {}
        if entry not in self._functions:
            self._functions[entry] = {}  # A recursive call then finds this.
            self._functions[entry] = self._on_every_path(entry, depth)
        return self._functions[entry]

    def _on_every_path(self, entry: int, depth: int) -> Uses | None:
        blocks: dict[int, _Block] = {}
        before: dict[int, Uses] = {entry: {}}
        at_return: Uses | None = None
        pending = [entry]
        while pending:
            address = pending.pop()
            if address not in blocks:
                blocks[address] = self._block(address, depth)
            block = blocks[address]
            after = block.uses | before[address]
            if block.returns:
                at_return = _common(at_return, after)
            for successor in block.successors:
                common = _common(before.get(successor), after)
                if successor not in before or len(common) < len(before[successor]):
                    before[successor] = common
                    pending.append(successor)
        return at_return

    def _block(self, address: int, depth: int) -> _Block:
        uses: Uses = {}
        for step in _steps_from(self._elf, address):
            self.steps += 1
            if self.steps > MAX_STEPS:
                break
            if step.feature:
                uses.setdefault(step.feature, step.address)
                self.reached.setdefault(step.feature, step.address)
            leaves = step.flow == "jump" and not isinstance(step.target, int)
            if step.flow == "call" or leaves:
                if (called := self.function(step.target, depth + 1)) is None:
                    return _Block(uses, [], returns=False)
                uses = called | uses
            if leaves or step.flow in ("return", "stop"):
                return _Block(uses, [], returns=step.flow != "stop")
            if step.flow in ("jump", "branch") and isinstance(step.target, int):
                return _Block(
                    uses, [step.target] + [step.next_address] * (step.flow == "branch"), returns=False
                )
        return _Block(uses, [], returns=True)


def _common(so_far: Uses | None, uses: Uses) -> Uses:
    return uses if so_far is None else {feature: at for feature, at in so_far.items() if feature in uses}


def _steps_from(elf: Elf, address: int) -> Iterator[Step]:
    """Yield the instructions from `address` on, in the order of the file, until the code ends."""
    while True:
        start = address
        for step in ARCHES[elf.arch].steps(elf.read(start, _WINDOW_BYTES), start, elf.linked_at):
            address = step.next_address
            yield step
        if address == start:
            return
