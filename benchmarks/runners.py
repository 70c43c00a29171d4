"""Times a project's suite in a `host` cell against the project's own test command.

    nox -s bench_runners -- FOLDER 'go test -count=1 ./...' [FOLDER COMMAND ...]

`hwmatrix init` must have been run in each folder. "Run" is the whole `hwmatrix run` on the sandbox engine,
and "cells" is the part of its last round in which the suites ran. Both are run once untimed, so that nothing
is left to build, and then take turns for ROUNDS rounds. It needs an otherwise idle machine.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

ROUNDS = int(os.environ.get("ROUNDS", "3"))
RUN = [sys.executable, "-m", "hwmatrix", "run", "--engine", "sandbox", "--no-cache"]
SUITES = ["--only", "cpu=host", "--scenario", "tests*"]


def seconds_of(command: list[str], folder: str) -> float:
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=3600, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return time.perf_counter() - started


def main() -> None:
    for folder, own in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        with tempfile.TemporaryDirectory() as out:
            commands = [["sh", "-c", own], [*RUN, *SUITES, "--out", out]]
            _, *rounds = ([seconds_of(each, folder) for each in commands] for _ in range(ROUNDS + 1))
            cells = json.loads(Path(out, "results.json").read_bytes())["cells"]
        alone, whole = map(statistics.median, zip(*rounds, strict=True))
        outcomes = Counter(test["outcome"] for cell in cells for test in cell["tests"])
        print(
            f"{Path(folder).name}: own {alone:.1f} s, allowed {1.25 * alone + 1:.1f} s, run {whole:.1f} s,"
            f" cells {sum(cell['seconds'] for cell in cells):.1f} s, {dict(outcomes)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
