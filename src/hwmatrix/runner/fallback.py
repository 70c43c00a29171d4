"""Runs a cell again under QEMU where its run under the native mask is not to be taken at its word."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from hwmatrix.errors import CellError
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.masks.registry import NATIVE, QEMU
from hwmatrix.plan.cell import Cell
from hwmatrix.quirks.registry import quirk_of
from hwmatrix.results import CellResult, SuiteTest, Verdict

_NATIVE_FOLDER = "native"


def replay_with_fallback(
    cell: Cell, folder: Path, result: CellResult, replay: Callable[[Cell], None]
) -> None:
    """Call `replay`, which fills `result` and `folder`, and call it again for QEMU if that is needed.

    A native pass stands, and so does a trap. Any other failure could be the mask's own doing, so QEMU
    has the last word on it. Under `auto` it also takes a cell for which the native mask does not hold.
    """
    blank = result.model_copy(deep=True)
    cpu = parse_cpu(cell.axes["cpu"])
    has_qemu = not (QEMU.refusal(cpu) or quirk_of(cell.axes).refusal(cpu, QEMU))
    unconfirmed = None
    try:
        replay(cell)
    except CellError as error:
        if result.mask != NATIVE.name or cell.mask != "auto" or not has_qemu:
            raise
        reason = f"the native mask could not run it: {error}"
    else:
        if result.mask != NATIVE.name or result.verdict is Verdict.PASS or _is_trap(result):
            return
        if not has_qemu:
            lacks = "emulate this CPU" if QEMU.refusal(cpu) else "provide this quirk"
            result.notes.append(f"QEMU cannot {lacks}, so the outcome was not confirmed under QEMU.")
            return
        unconfirmed = result.verdict
        reason = f"its native verdict was `{result.verdict}` with no trap, which QEMU has to confirm"

    _set_files_aside(folder)
    for name, value in blank:
        setattr(result, name, value)
    try:
        replay(dataclasses.replace(cell, mask="qemu"))
    finally:
        result.mask_reason = reason
    if unconfirmed not in (None, result.verdict):
        result.notes.append(
            f"The verdict under the native mask was `{unconfirmed}`, but QEMU did not confirm it."
            f" That run's output is in the cell's folder, under {_NATIVE_FOLDER}/."
        )


def _is_trap(result: CellResult) -> bool:
    """Say whether all that went wrong, in every repeat, was an instruction that the model lacks."""
    crashes: list[CellResult | SuiteTest] = [result, *(t for t in result.tests if t.outcome == "crashed")]
    needed = {crash.diagnosis and crash.diagnosis.feature for crash in crashes}
    return (
        all(crash.signal == "SIGILL" for crash in crashes)
        and all(needed)
        and needed.isdisjoint(parse_cpu(result.axes["cpu"]).features)
        and len(set(result.repeats)) == 1
        and all(test.outcome != "failed" for test in result.tests)
    )


def _set_files_aside(folder: Path) -> None:
    for path in list(folder.iterdir()):
        (folder / _NATIVE_FOLDER).mkdir(exist_ok=True)
        path.rename(folder / _NATIVE_FOLDER / path.name)
