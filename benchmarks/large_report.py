"""Measure how `hwmatrix report` grows with the number of cells, and how fast its page opens.

python benchmarks/large_report.py [--shape SHAPE] [--open] [CELLS ...]
"""

import argparse
import hashlib
import itertools
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from playwright.sync_api import sync_playwright

from hwmatrix import results as model

SHAPES = {
    "one-failure": "One scenario, in which every second cell fails in the same way.",
    "own-failures": "One scenario, in which every second cell fails with a message of its own.",
    "per-version": "One scenario, in which each version of the framework has a crash of its own.",
    "scenarios": "A scenario for every two cells, of which one fails.",
    "suites": "Each cell has ten tests, and one of them fails in every second cell.",
    "history": "There are 30 earlier nights, and a quarter of the cells have no result.",
}
CPUS = ("host", "core2duo", "Nehalem", "SandyBridge", "Haswell")
OPENINGS = 5
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"


def made_up_cell(shape: str, number: int, version: int, jdk: int, cpu: str) -> model.CellResult:
    """Make a cell with 4,000 characters of its own output. Those with an odd number fail."""
    scenario, framework = f"load{number // 2}" if shape == "scenarios" else "load", f"lib@1.{version}"
    name = f"{scenario}__{framework}__{cpu}__jdk{jdk}"
    package = model.Package(version=f"1.{version}", sha256=f"{version:064}", layer=framework)
    cell = model.CellResult(
        id=name,
        scenario=scenario,
        axes={"framework": framework, "cpu": cpu, "cuda": "none", "jdk": str(jdk), "os": "debian-13"},
        verdict=model.Verdict.PASS,
        proof={"cpu": {"model": cpu, "emulated": cpu != "host", "cpuid": "sse2 " * 50}},
        resolved={f"package-{n}": package for n in range(8)},
        output=f"{hashlib.sha256(name.encode()).hexdigest()[:39]}\n" * 100,
        rerun=f"hwmatrix run --cell {name}",
    )
    if shape == "suites":
        cell.tests = [model.SuiteTest(name=f"test_{n}", outcome="passed") for n in range(10)]
        cell.tests[0].outcome = "failed" if number % 2 else "skipped"
    if number % 2:
        cell.verdict = model.Verdict.FAIL
        cell.reason = f"ValueError: got {number if shape == 'own-failures' else 0}"
        cell.diagnosis = model.Diagnosis(kind=model.Kind.EXCEPTION, summary=cell.reason)
        if shape == "per-version":
            crash = {"kind": model.Kind.ILLEGAL_INSTRUCTION, "library": f"libv{version}.so", "feature": "avx"}
            cell.diagnosis = cell.diagnosis.model_copy(update=crash)
    return cell


def made_up_results(shape: str, size: int) -> model.Results:
    combinations = ((v, jdk, cpu) for v in itertools.count() for jdk in (8, 11, 17, 21) for cpu in CPUS)
    cells = [made_up_cell(shape, number, *next(combinations)) for number in range(size)]
    results = model.Results(
        finished=True,
        started=datetime.now(UTC),
        hwmatrix="0",
        engine="none",
        engine_version="made up",
        matrix_hash="0" * 64,
        selection=model.Selection(),
        cells=cells,
        plan=[model.PlannedCell(id=cell.id, scenario=cell.scenario, axes=cell.axes) for cell in cells],
    )
    if shape == "history":
        results.cells = cells[size // 4 :]
        results.history = model.History(
            nights=[model.Night(started=datetime(2020, 1, day, tzinfo=UTC)) for day in range(1, 31)],
            verdicts={cell.id: [model.Verdict.PASS, cell.verdict] * 15 for cell in cells},
        )
    return results


def seconds_to_report(folder: Path, limit: int) -> float | None:
    """Run `hwmatrix report` and return its CPU time, or None if it needs more than `limit` seconds."""
    before = os.times()
    finished = subprocess.run(
        [sys.executable, "-m", "hwmatrix", "report", "results.json", "--out", "reports"],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (limit, limit)),
    )
    after = os.times()
    if finished.returncode < 0:
        return None
    assert (folder / "reports" / "summary.md").exists(), "the report was not written"
    return after.children_user + after.children_system - before.children_user - before.children_system


def seconds_to_open(page_file: Path) -> list[tuple[float, float]]:
    """Time the page up to the first frame after its script, by the clock and in the tab's CPU time."""
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(OPENINGS):
            page = browser.new_page()
            tools = page.context.new_cdp_session(page)
            tools.send("Performance.enable")
            page.goto(page_file.as_uri())
            elapsed = page.evaluate(PAINTED) / 1000
            metrics = {
                each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]
            }
            times.append((elapsed, metrics["ProcessTime"]))
            page.locator(".piece button").last.click()
            assert page.locator("dialog").is_visible()
            page.close()
    return times


def print_page_figures(reports: Path) -> None:
    for file in sorted(reports.iterdir()):
        print(f"  {file.name:13} {file.stat().st_size / 1e6:6.2f} MB")
    times, cpu_times = zip(*seconds_to_open(reports / "index.html"), strict=True)
    print(f"  index.html opens in {statistics.median(times):.2f} s, at worst {max(times):.2f} s")
    print(f"  its tab uses {statistics.median(cpu_times):.2f} s of CPU time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", type=int, default=[1000, 4000, 16_000])
    parser.add_argument("--shape", action="append", choices=SHAPES, help="The default is all of them.")
    parser.add_argument("--open", action="store_true", help="Also open each page in Chromium.")
    parser.add_argument("--limit", type=int, default=60, help="Give up after this many seconds of CPU time.")
    options = parser.parse_args()
    for shape in options.shape or SHAPES:
        print(f"{shape}: {SHAPES[shape]}")
        for size in options.cells:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "results.json").write_text(made_up_results(shape, size).model_dump_json())
                seconds = seconds_to_report(Path(folder), options.limit)
                taken = f"over {options.limit}" if seconds is None else f"{seconds:.1f}"
                print(f"{size:9,} cells: {taken} s of CPU time", flush=True)
                if options.open and seconds is not None:
                    print_page_figures(Path(folder, "reports"))
    print(f"the machine's load is {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
