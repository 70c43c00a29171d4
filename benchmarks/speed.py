"""hwmatrix beside a shell loop and beside bare QEMU, and the cost of the harness itself.

    nox -s bench [-- tensorflow|overhead|rerun|planning|scale ...]

Needs both engines and an otherwise idle machine. Prints the tables of docs/performance.md.
"""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import yaml

from hwmatrix.base.progress import Progress
from hwmatrix.config.project import load_project
from hwmatrix.layers import paths
from hwmatrix.plan.planner import make_plan
from hwmatrix.results import Selection
from hwmatrix.runner.cell_runner import open_cell_runner
from hwmatrix.runtimes.jvm.unpacked_libraries import JAVACPP_CACHE, LIBRARY_PATH

CHECKOUT = Path(__file__).parent.parent
HWMATRIX = [sys.executable, "-m", "hwmatrix"]
ROUNDS = int(os.environ.get("ROUNDS", "3"))
JOBS = len(os.sched_getaffinity(0))
TWELVE = (
    "scenario=avx-less-vm",
    "cpu=Nehalem",
    "cpu=SandyBridge",
    "framework=tensorflow",
    "framework=tf-java@<1",
)


def measure(command: list[str], cwd: Path, allowed: tuple[int, ...] = (0,)) -> tuple[float, float]:
    """Seconds, and the peak megabytes of its largest process."""
    started = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(["timeout", "1800", *command], cwd=cwd, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in allowed, command
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def medians(contenders: dict[str, Callable[[], float]]) -> dict[str, float]:
    """They take turns, so that a drift in the machine's speed falls on all alike."""
    rounds = [{name: contender() for name, contender in contenders.items()} for _ in range(ROUNDS)]
    for name in contenders:
        print(f"  {name}, each round:", *(f"{each[name]:.2f}" for each in rounds), file=sys.stderr)
    return {name: statistics.median(each[name] for each in rounds) for name in contenders}


def xargs(lines: list[str], jobs: int, folder: Path, passing: int) -> float:
    """Times shell lines, and checks that as many pass as should."""
    (folder / "passed").write_text("")
    (folder / "lines").write_text("".join(f"{line} && echo >> passed\n" for line in lines))
    seconds, _ = measure(
        ["xargs", "-a", "lines", "-d", "\n", "-n1", f"-P{jobs}", "sh", "-c"], folder, (0, 123)
    )
    assert len((folder / "passed").read_text()) == passing
    return seconds


def hwmatrix_run(project: Path, out: Path, engine: str, *arguments: str) -> float:
    return measure([*HWMATRIX, "run", "--engine", engine, "--out", str(out), *arguments], project)[0]


def tensorflow(folder: Path) -> None:
    plan = make_plan(load_project(CHECKOUT / "matrix.yaml"), Selection(only=TWELVE))
    loop, floor = [], []
    with open_cell_runner(plan.project, "docker", Progress()) as runner:
        for number, cell in enumerate(plan.cells):
            stack = runner.prepare(cell.with_mask("qemu"))
            qemu, framework = stack.mounted[paths.QEMU].files, stack.mounted[paths.FRAMEWORK]
            class_path = [entry for layer in stack.layers for entry in layer.manifest.class_path]
            mask = ["-cpu", f"{cell.axes['cpu']},check=off"]
            mounts = [f"--volume={layer.files}:{path}:ro" for path, layer in stack.mounted.items()]
            docker = ["docker", "run", "--rm", "--network=none", *mounts, runner.engine.prepare(stack.root)]
            java = [
                f"{paths.QEMU}/qemu-x86_64",
                *mask,
                f"{paths.RUNTIME}/bin/java",
                "-cp",
                ":".join(class_path),
            ]
            loop.append(
                shlex.join([*docker, "timeout", "300", *java, "Repro"])
            )  # `timeout` keeps QEMU off PID 1.

            # The floor gets the libraries that hwmatrix unpacked, too.
            cache = folder / f"javacpp-{number}"
            if (framework.files / JAVACPP_CACHE).exists():
                subprocess.run(["cp", "-a", framework.files / JAVACPP_CACHE, cache], check=True)
            on_host = ":".join(class_path)
            for path, layer in stack.mounted.items():
                on_host = on_host.replace(path, str(layer.files))
            options = [
                f"-Dorg.bytedeco.javacpp.cachedir={cache}",
                f"-Djava.io.tmpdir={folder}",
                "-cp",
                on_host,
            ]
            java = [
                str(qemu / "qemu-x86_64"),
                *mask,
                str(stack.root.runtime.files / "bin" / "java"),
                *options,
            ]
            libraries = f"LD_LIBRARY_PATH={framework.files / LIBRARY_PATH}"
            floor.append(shlex.join(["env", libraries, "timeout", "300", *java, "Repro"]))

    selection = ["--no-cache", "--mask=qemu", *(f"--only={each}" for each in TWELVE)]
    seconds = medians(
        {
            "shell loop over `docker run`": lambda: xargs(loop, 1, folder, 6),
            f"the same with `xargs -P{JOBS}`": lambda: xargs(loop, JOBS, folder, 6),
            "floor: bare QEMU in parallel": lambda: xargs(floor, JOBS, folder, 6),
            "hwmatrix, sandbox": lambda: hwmatrix_run(CHECKOUT, folder, "sandbox", *selection),
            "hwmatrix, Docker": lambda: hwmatrix_run(CHECKOUT, folder, "docker", *selection),
        }
    )
    serial, _, bare, *_ = seconds.values()
    print(
        f"| {len(plan.cells)} cells | Seconds | Times the floor | Speed-up over the loop |\n|---|---|---|---|"
    )
    for name, value in seconds.items():
        print(f"| {name} | {value:.1f} | {value / bare:.2f} | {serial / value:.2f} |")


def trivial_project(folder: Path, scenarios: int, **axes: object) -> Path:
    matrix = {"frameworks": {"py": {"pip": []}}, "matrix": {"framework": "py", "cpu": "Nehalem", **axes}}
    for number in range(scenarios):
        (folder / "scenarios" / f"s{number}").mkdir(parents=True)
        (folder / "scenarios" / f"s{number}" / "scenario.yaml").write_text(
            "{frameworks: py, run: [/bin/true]}"
        )
    (folder / "matrix.yaml").write_text(yaml.safe_dump(matrix))
    return folder


def overhead(folder: Path) -> None:
    few, many = trivial_project(folder / "few", 5), trivial_project(folder / "many", 45)
    plan = make_plan(load_project(few / "matrix.yaml"), Selection())
    with open_cell_runner(plan.project, "docker", Progress()) as runner:
        qemu = runner.prepare(plan.cells[0]).mounted[paths.QEMU].files / "qemu-x86_64"
    bare = xargs([shlex.join([str(qemu), "-cpu", "Nehalem", "/bin/true"])] * 40, 1, folder, 40) / 40
    for engine in ("sandbox", "docker"):
        seconds = medians(
            {
                p.name: lambda p=p, e=engine: hwmatrix_run(p, folder, e, "--no-cache", "-j1")
                for p in (few, many)
            }
        )
        print(f"each added cell, {engine}: {(seconds['many'] - seconds['few']) / 40 - bare:.3f} s")


def rerun(folder: Path) -> None:
    for engine in ("sandbox", "docker"):
        hwmatrix_run(CHECKOUT, folder, engine)
        seconds = medians({engine: lambda engine=engine: hwmatrix_run(CHECKOUT, folder, engine)})
        print(f"the default profile again, {engine}: {seconds[engine]:.2f} s")


def planning(folder: Path) -> None:
    cpus = [
        "qemu64",
        "core2duo",
        "Penryn",
        "Nehalem",
        "Westmere",
        "SandyBridge",
        "IvyBridge",
        "Haswell",
        "EPYC",
        "host",
    ]
    axes = {
        "framework": [f"py@{n}" for n in range(100)],
        "python": [f"3.{n}" for n in range(10)],
        "cpu": cpus,
    }
    trivial_project(folder, 10, **axes, exclude={"framework": "py@>=100", "cpu": {"lacks": "avx"}})
    for arguments in (["plan"], ["plan", "--json"], ["--help"]):
        seconds, megabytes = sorted(measure([*HWMATRIX, *arguments], folder) for _ in range(ROUNDS))[
            ROUNDS // 2
        ]
        print(f"{' '.join(arguments)} (100,000 cells): {seconds:.2f} s, {megabytes:.0f} MB")
    bomb = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25))
    vast = yaml.safe_dump(
        {"frameworks": {"py": {"pip": []}}, "matrix": axes | {"cuda": ["none", "driver", "gpu"]}}
    )
    for name, text in (("a YAML bomb", bomb), ("300,000 cells", vast)):
        (folder / "matrix.yaml").write_text(text)
        print(f"refusing {name}: {measure([*HWMATRIX, 'plan'], folder, (2,))[0]:.2f} s")


def scale(folder: Path) -> None:
    for cells in (100, 1000):
        project = trivial_project(folder / str(cells), cells)
        seconds, megabytes = measure([*HWMATRIX, "run", "--engine=sandbox", "--no-cache"], project)
        print(f"{cells:,} trivial cells: {seconds:.1f} s, {megabytes:.0f} MB")


BENCHMARKS = {each.__name__: each for each in (tensorflow, overhead, rerun, planning, scale)}
for chosen in sys.argv[1:] or BENCHMARKS:
    with tempfile.TemporaryDirectory() as scratch:
        BENCHMARKS[chosen](Path(scratch))
