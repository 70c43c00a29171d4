"""Times the same cells on the host, under the native mask and under QEMU.

    nox -s bench_masks [-- numpy|tensorflow|overhead ...]

It prints wall and CPU seconds for one cell at a time on the sandbox engine, as medians of ROUNDS rounds in
which the contenders take turns. QEMU runs in the first round only. The machine should be otherwise idle.
"""

import dataclasses
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import yaml

from hwmatrix.base.progress import Progress
from hwmatrix.config.project import load_project
from hwmatrix.masks.native import files
from hwmatrix.plan.cell import Cell
from hwmatrix.plan.planner import Plan, make_plan
from hwmatrix.results import Selection
from hwmatrix.runner.cell_runner import CellRunner, open_cell_runner

CHECKOUT = Path(__file__).parent.parent
ROUNDS = int(os.environ.get("ROUNDS", "3"))
NUMPY_TESTS = ["fft", "polynomial", "_core.tests.test_umath", "_core.tests.test_einsum"]
TENSORFLOW = ("cpu=Nehalem", "cpu=SandyBridge", "framework=tensorflow", "framework=tf-java@<1")
CONTENDERS = ("host", "native", "native, first sight", "qemu")


@contextmanager
def no_stored_scans(runner: CellRunner) -> Iterator[None]:
    """Give the native mask an empty store of scans, as if it had seen no library yet."""
    with patch.object(files, "helpers_hash", lambda: f"first sight {os.getpid()}"):
        try:
            yield
        finally:
            shutil.rmtree(files.scans_folder(runner.workspace))


def variant(cell: Cell, contender: str) -> Cell:
    if contender == "host":
        return cell.on_cpu("host")
    return dataclasses.replace(cell, mask="qemu" if contender == "qemu" else "native")


def time_cell(runner: CellRunner, cell: Cell, folder: Path) -> tuple[float, float]:
    """Return the wall and CPU seconds from the cell's layers to its verdict, the harness's own included."""
    started, cpu_before = time.perf_counter(), sum(os.times()[:4])
    result = runner.run(cell, folder)
    seconds = time.perf_counter() - started, sum(os.times()[:4]) - cpu_before
    assert not result.verdict.fails_the_run, result
    assert result.mask == (None if cell.machine.cpu.name == "host" else cell.mask), result.mask_reason
    print(f"  {cell.id} {result.mask}: {seconds[0]:.2f} s, {seconds[1]:.2f} s of CPU", file=sys.stderr)
    return seconds


def compare(title: str, plan: Plan, folder: Path) -> None:
    """Print a table of the seconds that the plan's cells take, summed, for each contender."""
    rounds: dict[str, list[list[float]]] = {contender: [] for contender in CONTENDERS}
    with open_cell_runner(plan.project, "sandbox", Progress()) as runner:
        for cell in (variant(cell, contender) for cell in plan.cells for contender in CONTENDERS):
            runner.prove_software(cell, runner.prepare(cell))
        for cell in plan.cells:  # This stores the scans, and brings the files into the page cache.
            time_cell(runner, variant(cell, "native"), folder / "cell")

        def time_once(cell: Cell, contender: str) -> tuple[float, float]:
            if contender != "native, first sight":
                return time_cell(runner, variant(cell, contender), folder / "cell")
            with no_stored_scans(runner):
                return time_cell(runner, variant(cell, contender), folder / "cell")

        for number in range(ROUNDS):
            for contender in CONTENDERS[: -1 if number else None]:
                each = [time_once(cell, contender) for cell in plan.cells]
                rounds[contender].append([sum(column) for column in zip(*each, strict=True)])

    medians = {name: list(map(statistics.median, zip(*each, strict=True))) for name, each in rounds.items()}
    print(f"\n| {title} | Wall | CPU | Times the host (wall, CPU) | Speed-up over QEMU (wall, CPU) |")
    print("|---|---|---|---|---|")
    for name, (wall, cpu) in medians.items():
        host, qemu = medians["host"], medians["qemu"]
        ratios = f"{wall / host[0]:.2f}, {cpu / host[1]:.2f} | {qemu[0] / wall:.1f}, {qemu[1] / cpu:.1f}"
        print(f"| {name} | {wall:.2f} | {cpu:.2f} | {ratios} |")
    print(f"\nThe load average was {os.getloadavg()[1]:.1f}, on {os.cpu_count()} cores.", flush=True)


def small_plan(folder: Path, pip: list[str], commands: list[list[str]]) -> Plan:
    matrix = {"frameworks": {"py": {"pip": pip}}, "matrix": {"framework": "py", "cpu": "Nehalem"}}
    (folder / "matrix.yaml").write_text(yaml.safe_dump(matrix))
    for number, command in enumerate(commands):
        scenario = folder / "scenarios" / f"s{number}"
        scenario.mkdir(parents=True)
        spec = {"frameworks": ["py"], "run": command, "timeout": 3600}
        (scenario / "scenario.yaml").write_text(yaml.safe_dump(spec))
    return make_plan(load_project(folder / "matrix.yaml"), Selection())


def numpy(folder: Path) -> None:
    tests = [f"numpy.{name}" for name in NUMPY_TESTS]
    command = ["python", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--pyargs", *tests]
    plan = small_plan(folder, ["numpy==2.3.5", "pytest==8.4.2", "hypothesis==6.140.2"], [command])
    compare("NumPy's tests as Nehalem", plan, folder)


def tensorflow(folder: Path) -> None:
    selection = Selection(scenarios=("avx-less-vm",), only=TENSORFLOW)
    plan = make_plan(load_project(CHECKOUT / "matrix.yaml"), selection)
    for cpu in ("SandyBridge", "Nehalem"):
        cells = [cell for cell in plan.cells if cell.machine.cpu.name == cpu]
        compare(f"{len(cells)} TensorFlow cells as {cpu}", dataclasses.replace(plan, cells=cells), folder)


def overhead(folder: Path) -> None:
    compare("10 cells that run `true`", small_plan(folder, [], [["/bin/true"]] * 10), folder)


if __name__ == "__main__":
    benchmarks: dict[str, Callable[[Path], None]] = {f.__name__: f for f in (overhead, tensorflow, numpy)}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as temporary:
            benchmarks[name](Path(temporary))
