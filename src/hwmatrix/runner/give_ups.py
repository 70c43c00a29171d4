"""Remembers the work on which the native mask gave up, so that other cells and later runs start on QEMU."""

from contextlib import suppress

from hwmatrix.base.files import write_atomically
from hwmatrix.base.workspace import Workspace
from hwmatrix.cell.stack import LayerStack
from hwmatrix.layers import paths
from hwmatrix.layers.store import digest
from hwmatrix.masks.native.files import scans_folder
from hwmatrix.plan.cell import Cell
from hwmatrix.runner.stored_results import scenario_inputs


class GiveUps:
    """What is known of one cell's work: its scenario on its layers and its quirk, whatever the CPU model.

    It lies among the scans, and so holds for one build of the supervisor. QEMU may pass what failed on
    the real CPU, so a cell that has ever failed there always starts there.
    """

    def __init__(self, workspace: Workspace, cell: Cell, stack: LayerStack) -> None:
        tables = stack.mounted[paths.MASK_TABLES]
        layers = [layer.digest for layer in stack.layers if layer is not tables]
        work = digest([scenario_inputs(cell.scenario), layers, cell.axes | {"cpu": None}])
        self._reason = scans_folder(workspace) / f"gave-up-{work}"
        self._failure = scans_folder(workspace) / f"failed-{digest([work, cell.machine.cpu.name])}"

    def recall(self) -> str | None:
        """Say why the cell is to start on QEMU, or return None if it is to start natively."""
        with suppress(OSError, ValueError):
            if not self._failure.exists():
                return self._reason.read_text(encoding="utf-8") or None
        return None

    def note_give_up(self, reason: str) -> None:
        with suppress(OSError):
            write_atomically(self._reason, reason.encode(errors="replace"))

    def note_failure(self) -> None:
        with suppress(OSError):
            self._failure.touch()
