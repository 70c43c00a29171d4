"""Times the same cells with coverage and without, and `cpus --for` on NumPy's wheel.

    nox -s bench_coverage

A cell is timed from its layers to its verdict, on the sandbox engine. The two ways take turns for ROUNDS
rounds after an untimed one, and get their medians. It needs an otherwise idle machine.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import yaml

from hwmatrix.base.progress import Progress
from hwmatrix.config.project import load_project
from hwmatrix.plan.planner import make_plan
from hwmatrix.results import Selection
from hwmatrix.runner.cell_runner import open_cell_runner

CHECKOUT = Path(__file__).resolve().parent.parent
ROUNDS = int(os.environ.get("ROUNDS", "5"))
NUMPY = "numpy==2.3.5"
SOME_TESTS = ["numpy._core.tests.test_umath", "numpy._core.tests.test_einsum", "numpy.fft"]
WORK = {
    "Part of NumPy's tests": (
        {"pip": [NUMPY, "pytest<9", "hypothesis"]},
        ["python", "-m", "pytest", "-q", "-m", "not slow", "--pyargs", *SOME_TESTS],
        ["Haswell", "host"],
    ),
    "The tests of bitarray": (
        {"pip": ["bitarray==3.7.1"]},
        ["python", "-c", "import bitarray; assert bitarray.test().wasSuccessful()"],
        ["Haswell"],
    ),
    "`import numpy`": (
        {"pip": [NUMPY]},
        ["python", "-c", "import numpy"],
        ["Haswell", "host", "neoverse-n1"],
    ),
}


def time_cells(title: str, matrix: Path, selection: Selection, folder: Path) -> Iterator[str]:
    project = load_project(matrix)
    with (
        open_cell_runner(project, "sandbox", Progress(), coverage="none") as without,
        open_cell_runner(project, "sandbox", Progress(), coverage="own") as watching,
    ):
        for cell in make_plan(project, selection).cells:
            rounds: list[list[float]] = [[], []]
            for _ in range(1 + ROUNDS):
                for runner, seconds in zip((without, watching), rounds, strict=True):
                    started = time.perf_counter()
                    result = runner.run(cell, folder / "cell")
                    seconds.append(time.perf_counter() - started)
                    assert not result.verdict.fails_the_run, result
            before, after = (statistics.median(seconds[1:]) for seconds in rounds)
            way = f"{cell.machine.cpu.name}, {result.mask}" if result.mask else "host"
            yield f"| {title} | {way} | {before:.2f} | {after:.2f} | {after / before - 1:+.0%} |"


def write_project(folder: Path, recipe: object, command: list[str], cpus: list[str]) -> Path:
    shutil.rmtree(folder / "scenarios", ignore_errors=True)
    (folder / "scenarios" / "work").mkdir(parents=True)
    scenario = {"frameworks": ["it"], "run": command, "timeout": 600}
    (folder / "scenarios" / "work" / "scenario.yaml").write_text(yaml.safe_dump(scenario))
    matrix = {"frameworks": {"it": recipe}, "matrix": {"framework": "it", "cpu": cpus}}
    (folder / "matrix.yaml").write_text(yaml.safe_dump(matrix))
    return folder / "matrix.yaml"


def time_choosing(folder: Path) -> float:
    download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.11", NUMPY]
    subprocess.run([sys.executable, "-m", "pip", *download], cwd=folder, check=True, timeout=600)
    command, seconds = [sys.executable, "-m", "hwmatrix", "cpus", "--for", *folder.glob("*.whl")], []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, timeout=600)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def main(folder: Path) -> None:
    print("| Work | CPU and mask | Without | With | Added |", "| --- " * 5 + "|", sep="\n")
    for title, work in WORK.items():
        print(*time_cells(title, write_project(folder, *work), Selection(), folder), sep="\n", flush=True)
    loading = Selection(cells=("avx-less-vm__tf-java@1.0.0__SandyBridge__jdk21",))
    print(*time_cells("Loading TensorFlow", CHECKOUT / "matrix.yaml", loading, folder))
    print(f"\n`cpus --for` took {time_choosing(folder):.1f} s on the wheel of {NUMPY}.")
    print(f"The load average was {os.getloadavg()[1]:.1f}, on {os.cpu_count()} cores.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
