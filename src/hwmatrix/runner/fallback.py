"""Runs a cell again under QEMU where its run under the native mask leaves a question open."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from hwmatrix.cell.observation import FAULT_SIGNALS
from hwmatrix.errors import CellError, UnavailableError
from hwmatrix.isa.arch import Cpu
from hwmatrix.masks.registry import NATIVE, QEMU
from hwmatrix.plan.cell import Cell
from hwmatrix.results import CellResult, SuiteTest, Verdict
from hwmatrix.verdict.evidence import Evidence
from hwmatrix.verdict.judge import Attempt

_NATIVE_FOLDER, _QEMU_FOLDER = "native", "qemu"


def replay_with_fallback(
    cell: Cell, folder: Path, result: CellResult, replay: Callable[[Cell], None]
) -> None:
    """Call `replay`, which fills `result` and `folder`, and call it again for QEMU if that is needed.

    The native run is the real hardware, so its verdict stands, and QEMU only gives a second opinion on a
    failure that is no trap. Under `auto`, QEMU also takes a cell for which the native mask does not hold.
    """
    blank = result.model_copy(deep=True)
    cpu = cell.machine.cpu
    has_qemu = not (QEMU.refusal(cpu) or cell.machine.quirk.refusal(cpu, QEMU))

    def replay_under_qemu(reason: str) -> None:
        _move_files(folder, folder / _NATIVE_FOLDER)
        _overwrite(result, blank.model_copy(deep=True))
        try:
            replay(dataclasses.replace(cell, mask="qemu"))
        finally:
            result.mask_reason = reason

    try:
        replay(cell)
    except CellError as error:
        if result.mask != NATIVE.name or cell.mask != "auto" or not has_qemu:
            raise
        stopped = result.model_copy(deep=True)
        replay_under_qemu(f"the native mask could not run it: {error}")
        _keep_earlier_failures(stopped, result)
        return
    if result.mask != NATIVE.name or result.verdict is Verdict.PASS or _is_trap(result, cpu):
        return
    if not has_qemu:
        lacks = "emulate this CPU" if QEMU.refusal(cpu) else "provide this quirk"
        result.notes.append(f"QEMU cannot {lacks}, so the outcome was not confirmed under QEMU.")
        return

    native = result.model_copy(deep=True)
    try:
        replay_under_qemu(f"its native verdict was `{native.verdict}` with no trap, which QEMU confirmed")
    except (CellError, UnavailableError) as error:
        opinion = f"QEMU could not judge it: {error}."
    else:
        if _outcome(result) == _outcome(native):
            return
        opinion = f"Under QEMU it went otherwise, with the verdict `{result.verdict}`."
    _move_files(folder, folder / _QEMU_FOLDER)
    _move_files(folder / _NATIVE_FOLDER, folder)
    _overwrite(result, native)
    result.notes.append(
        f"{opinion} The verdict on the real CPU stands. QEMU's output is in the cell's folder, under"
        f" {_QEMU_FOLDER}/. If the native mask itself is at fault, use `--mask qemu`."
    )


def note_failures_so_far(result: CellResult, attempts: Sequence[Attempt], stopped: Evidence) -> None:
    """Put into a result what had gone wrong when its run was stopped, so that no second run hides it."""
    result.repeats = [attempt.verdict for attempt in attempts]
    if result.mask == NATIVE.name:
        signals = (fault.signal for fault in stopped.findings.faults)
        result.signal = next(filter(FAULT_SIGNALS.__contains__, signals), None)
    result.tests = [
        test for test in stopped.tests if test.outcome == "failed" or test.signal in FAULT_SIGNALS
    ]


def _keep_earlier_failures(stopped: CellResult, result: CellResult) -> None:
    """Fail a cell that is green under QEMU, if something had failed natively before the mask gave up."""
    lost = [f"{name} failed" for name in sorted(_broken_tests(stopped) - _broken_tests(result))]
    lost += ["A repeat failed"] if Verdict.FAIL in stopped.repeats else []
    lost += [f"A process died of {stopped.signal}"] if stopped.signal not in (None, result.signal) else []
    if result.verdict in (Verdict.PASS, Verdict.KNOWN) and lost:
        result.reason = (
            f"{lost[0]} on the real CPU before the native mask gave up, though not under QEMU."
            f" That run's output is in the cell's folder, under {_NATIVE_FOLDER}/."
        )
        result.verdict = Verdict.FAIL


def _broken_tests(result: CellResult) -> set[str]:
    return {test.name for test in result.tests if test.outcome in ("failed", "crashed")}


def _outcome(result: CellResult) -> tuple[object, ...]:
    """Return what two runs must share to count as the same outcome."""
    kind = result.diagnosis and result.diagnosis.kind
    return result.verdict, result.signal, result.exit_code, kind, _broken_tests(result)


def _is_trap(result: CellResult, cpu: Cpu) -> bool:
    """Say whether all that went wrong, in every repeat, was an instruction that the model lacks."""
    crashes: list[CellResult | SuiteTest] = [result, *(t for t in result.tests if t.outcome == "crashed")]
    needed = {crash.diagnosis and crash.diagnosis.feature for crash in crashes}
    return (
        all(crash.signal == "SIGILL" for crash in crashes)
        and all(needed)
        and needed.isdisjoint(cpu.features)
        and len(set(result.repeats)) == 1
        and all(test.outcome != "failed" for test in result.tests)
    )


def _overwrite(result: CellResult, other: CellResult) -> None:
    for name, value in other:
        setattr(result, name, value)


def _move_files(source: Path, target: Path) -> None:
    """Move the files of one run, and leave those of the other where they were set aside."""
    for path in list(source.glob("*")):
        if path.name not in (_NATIVE_FOLDER, _QEMU_FOLDER):
            target.mkdir(exist_ok=True)
            path.rename(target / path.name)
    if source.name == _NATIVE_FOLDER and source.exists():
        source.rmdir()
