"""Times `triage` on an ordinary log and on logs of 25 and 100 MB, and `check` once its layers exist.

python benchmarks/diagnosis.py [--no-check]
"""

import base64
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from hwmatrix.diagnose.logs.rules import knowledge

CRASH = Path(__file__).parent.parent / "tests/logs/illegal-instruction/avx-less-vm-hs_err-jdk8.log"
SIZES = (25_000_000, 100_000_000)
WORDS = [
    "loading",
    "shard",
    "batch",
    "request",
    "worker",
    "cache",
    "model",
    "tensor",
    "step",
    "queue",
    "checkpoint",
    "of",
    "in",
    "the",
    "from",
]


def measure(title: str, arguments: list[str], expected: dict[str, str], runs: int) -> None:
    """Print medians. CPU time includes that of child processes; memory is the peak of the largest one."""
    rows = []
    for _ in range(runs):
        command = [sys.executable, "-m", "hwmatrix", *arguments, "--json"]
        started = time.monotonic()
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        answer = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
        rows.append((time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
        assert expected.items() <= answer.items(), answer
    wall, cpu, memory = map(statistics.median, zip(*rows, strict=True))
    print(f"{title:36} {wall:6.2f} s wall {cpu:6.2f} s CPU {memory:5.0f} MB   load {os.getloadavg()[0]:.1f}")


def write_large(path: Path, line: Callable[[int], str], size: int) -> None:
    """Write a log of `size` bytes with the crash in the middle."""
    block = "".join(map(line, range(10_000)))
    with path.open("w") as log:
        for middle in (f"\n{CRASH.read_text()}", ""):
            log.writelines(block for _ in range(size // 2 // len(block) + 1))
            log.write(middle)


def main() -> None:
    choose = random.Random(0).choices
    needles = [needle for needle in knowledge().needles if needle not in CRASH.read_text()]
    shapes: dict[str, Callable[[int], str]] = {
        "a CI log": lambda n: f"2025-01-01T10:00:00.{n:07}Z INFO {' '.join(choose(WORDS, k=9))} {n}\n",
        "coloured": lambda n: f"\x1b[32mINFO\x1b[0m \x1b[1m{' '.join(choose(WORDS, k=9))}\x1b[0m {n}\r\n",
        "alarming lines": lambda n: (
            f"WARN {n} OSError: libx.so: cannot open shared object file (CPU, code 1)\n"
        ),
        "hashes": lambda n: f"layer {base64.b64encode(random.Random(n).randbytes(66)).decode()}\n",
        "every needle": lambda n: f"{needles[n % len(needles)].strip()} {' '.join(choose(WORDS, k=6))}\n",
        "one line": lambda n: " ".join(choose(WORDS, k=9)),
    }
    measure("triage, an hs_err file", ["triage", str(CRASH)], {"feature": "avx"}, runs=9)
    with tempfile.TemporaryDirectory() as folder:
        for name, line in shapes.items():
            for size in SIZES:
                write_large(path := Path(folder, "large.log"), line, size)
                title = f"triage, {size // 1_000_000} MB: {name}"
                measure(title, ["triage", str(path)], {"signal": "SIGILL"}, runs=1)
    if "--no-check" not in sys.argv:
        for title in ("check numpy==2.4.0, first", "check numpy==2.4.0, layers built"):
            measure(
                title, ["check", "numpy==2.4.0", "--engine", "sandbox"], {"oldest_cpu": "Nehalem"}, runs=1
            )


if __name__ == "__main__":
    main()
