"""Hands a cell to QEMU if the native mask cannot run it. A verdict from the real CPU is never questioned."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from hwmatrix.cell.observation import FAULT_SIGNALS
from hwmatrix.errors import CellError, UnavailableError, UncheckedError, UnmaskableError
from hwmatrix.masks.registry import NATIVE, QEMU
from hwmatrix.plan.cell import Cell
from hwmatrix.results import WORKED, CellResult, Verdict
from hwmatrix.runner.give_ups import GiveUps
from hwmatrix.verdict.evidence import Evidence
from hwmatrix.verdict.matching import Output

T = TypeVar("T")
_logger = logging.getLogger(__name__)
_NATIVE_FOLDER = "native"


def has_qemu(cell: Cell) -> bool:
    cpu = cell.machine.cpu
    return not (QEMU.refusal(cpu) or cell.machine.quirk.refusal(cpu, QEMU))


def _why_not_native(error: CellError) -> str:
    return f"the native mask could not run it: {error}"


def with_fallback(
    cell: Cell,
    give_ups: GiveUps | None,
    action: Callable[[Cell], T],
    tell_reason: Callable[[str], None] = lambda reason: None,
) -> T:
    """Do something in a cell that gives no verdict, and do it under QEMU if the native mask cannot.

    `give_ups` is None for a cell that QEMU cannot take over.
    """
    if give_ups is None:
        return action(cell)
    if not (reason := give_ups.recall()):
        try:
            return action(cell)
        except CellError as error:
            reason = _why_not_native(error)
    tell_reason(reason)
    return action(cell.with_mask("qemu"))


def replay_with_fallback(
    cell: Cell, give_ups: GiveUps | None, folder: Path, result: CellResult, replay: Callable[[Cell], None]
) -> None:
    """Call `replay`, which fills `result` and `folder`, and call it again for QEMU if that is needed.

    `give_ups` is None for a cell that QEMU cannot take over.
    """

    def replay_under_qemu(reason: str) -> None:
        try:
            replay(cell.with_mask("qemu"))
        finally:
            result.mask_reason = reason

    if give_ups is None:
        return replay(cell)
    if reason := give_ups.recall():
        _logger.debug("Starting %s on QEMU, since the native mask has given up on it before", cell.id)
        return replay_under_qemu(reason)

    blank = result.model_copy(deep=True)
    try:
        replay(cell)
    except UncheckedError:
        raise
    except CellError as error:
        reason, is_lasting = _why_not_native(error), isinstance(error, UnmaskableError)
    else:
        if result.verdict not in WORKED:
            give_ups.note_failure()
        return None

    failures = list(_failures(cell, result))
    if failures:
        give_ups.note_failure()
    elif is_lasting:
        give_ups.note_give_up(reason)
    _set_files_aside(folder)
    for name, value in blank:
        setattr(result, name, value)
    try:
        replay_under_qemu(reason)
    except UnavailableError as error:
        result.verdict, result.reason = Verdict.UNAVAILABLE, str(error)
    return _keep_earlier_failures(failures, cell, result)


def note_failures_so_far(result: CellResult, stopped: Evidence) -> None:
    """Put into a result what had gone wrong when its run was stopped, so that no second run hides it."""
    if result.mask == NATIVE.name:
        signals = (fault.signal for fault in stopped.findings.faults)
        result.signal = next(filter(FAULT_SIGNALS.__contains__, signals), None)
    result.tests = [
        test for test in stopped.tests if test.outcome == "failed" or test.signal in FAULT_SIGNALS
    ]


def _keep_earlier_failures(earlier: list[str], cell: Cell, result: CellResult) -> None:
    """Fail a cell that does not fail under QEMU, if something had failed natively before the mask gave up."""
    repeated = set(_failures(cell, result))
    lost = [failure for failure in earlier if failure not in repeated]
    if lost and result.verdict not in (Verdict.FAIL, Verdict.FLAKY):
        result.reason = (
            f"{lost[0]} on the real CPU before the native mask gave up, though not under QEMU."
            f" That run's output is in the cell's folder, under {_NATIVE_FOLDER}/."
        )
        result.verdict = Verdict.FAIL


def _failures(cell: Cell, result: CellResult) -> Iterator[str]:
    """Name each thing that went wrong in a run, even if it was cut short."""
    yield from sorted(f"{test.name} failed" for test in result.tests if test.outcome in ("failed", "crashed"))
    if Verdict.FAIL in result.repeats:
        yield "A repeat failed"
    if result.signal:
        yield f"A process died of {result.signal}"
    for pattern in cell.scenario.spec.expect.not_output:
        if Output(result.output).contains(pattern):
            yield f"Its output matched the forbidden /{pattern.pattern}/"


def _set_files_aside(folder: Path) -> None:
    for path in list(folder.iterdir()):
        (folder / _NATIVE_FOLDER).mkdir(exist_ok=True)
        path.rename(folder / _NATIVE_FOLDER / path.name)
