"""What the reports say about the masks that cells ran under."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hwmatrix.analysis.wording import clip, first_lines, name_cells
from hwmatrix.base.text import count
from hwmatrix.results import CellResult, Kind, Verdict

_MAX_REASONS = 5
_OF_THE_CPU = (Kind.ILLEGAL_INSTRUCTION, Kind.CPU_CHECK)


def mask_caveats(cells: Sequence[CellResult]) -> list[str]:
    """Say how many cells ran natively, why others did not, and where QEMU itself may be at fault."""
    caveats = []
    if native := sum(cell.mask == "native" for cell in cells):
        caveats.append(f"{count(native, 'cell')} ran on the real CPU, under the native mask.")
    by_reason = defaultdict(list)
    for cell in cells:
        if cell.mask_reason:
            by_reason[cell.mask_reason].append(cell)
    reasons = [f"QEMU ran {name_cells(each)}: {clip(reason, 600)}" for reason, each in by_reason.items()]
    caveats += first_lines(reasons, _MAX_REASONS)
    if suspects := list(_failing_only_under_qemu(cells)):
        caveats.append(
            f"{name_cells(suspects)} failed under QEMU, as the tested model nearest to the host, but"
            " passed on `host`. QEMU itself makes some sound code fail: see the list in docs/limits.md, or"
            " try `--mask auto`."
        )
    return caveats


def _failing_only_under_qemu(cells: Sequence[CellResult]) -> Iterator[CellResult]:
    """Find cells that pass on the host, but fail under QEMU as the tested model that is nearest to it."""
    failed = {cell.scenario for cell in cells if cell.mask == "qemu" and cell.verdict is Verdict.FAIL}
    siblings = defaultdict(list)
    for cell in cells:
        if cell.scenario in failed:
            siblings[cell.scenario, *(item for item in cell.axes.items() if item[0] != "cpu")].append(cell)
    for group in siblings.values():
        host = next((cell for cell in group if cell.axes.get("cpu") == "host"), None)
        if host is None or host.verdict is not Verdict.PASS:
            continue
        shared = {cell.id: len(_features(cell) & _features(host)) for cell in group if cell is not host}
        nearest = max((cell for cell in group if cell is not host), key=lambda c: shared[c.id], default=host)
        is_emulated = nearest.mask == "qemu" and not nearest.mask_reason and "sse2" in _features(nearest)
        blames_cpu = nearest.diagnosis is not None and nearest.diagnosis.kind in _OF_THE_CPU
        if is_emulated and nearest.verdict is Verdict.FAIL and not blames_cpu:
            yield nearest


def _features(cell: CellResult) -> set[str]:
    proof = cell.proof.get("cpu")
    return set(str(proof.get("cpuid", "")).split()) if isinstance(proof, dict) else set()
