"""How long the reports of a large run take to write and to open, and how large they are.

python benchmarks/large_report.py [CELLS]
"""

import hashlib
import itertools
import os
import shutil
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from playwright.sync_api import sync_playwright

from hwmatrix.analysis.overview import Overview
from hwmatrix.reports.files import write_reports
from hwmatrix.results import CellResult, Package, PlannedCell, Results, Selection, Verdict

CPUS = ("host", "core2duo", "Nehalem", "SandyBridge", "Haswell")
OPENINGS = 5
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"


def made_up_results(size: int) -> Results:
    """One scenario, in which every second cell fails and each has 4,000 characters of its own output."""
    combinations = ((v, jdk, cpu) for v in itertools.count() for jdk in (8, 11, 17, 21) for cpu in CPUS)
    cells = []
    for number, (version, jdk, cpu) in enumerate(itertools.islice(combinations, size)):
        name, framework = f"load__lib@1.{version}__{cpu}__jdk{jdk}", f"lib@1.{version}"
        package = Package(version=f"1.{version}", sha256=f"{version:064}", layer=framework)
        cells.append(
            CellResult(
                id=name,
                scenario="load",
                axes={"framework": framework, "cpu": cpu, "cuda": "none", "jdk": str(jdk), "os": "debian-13"},
                verdict=Verdict.FAIL if number % 2 else Verdict.PASS,
                reason=f"It exited with {number % 100}." if number % 2 else "",
                proof={"cpu": {"model": cpu, "emulated": cpu != "host", "cpuid": "sse2 " * 50}},
                resolved={f"package-{n}": package for n in range(8)},
                output=f"{hashlib.sha256(name.encode()).hexdigest()[:39]}\n" * 100,
                rerun=f"hwmatrix run --cell {name}",
            )
        )
    return Results(
        finished=True,
        started=datetime.now(UTC),
        hwmatrix="0",
        engine="none",
        engine_version="made up",
        matrix_hash="0" * 64,
        selection=Selection(),
        cells=cells,
        plan=[PlannedCell(id=cell.id, scenario=cell.scenario, axes=cell.axes) for cell in cells],
    )


def seconds_to_open(page_file: Path) -> list[tuple[float, float]]:
    """To the first frame after the page's script has run: by the clock, and in the tab's CPU time."""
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


def main() -> None:
    results = made_up_results(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        write_reports(Overview(results), Path(folder))
        print(f"{len(results.cells):,} cells written in {time.process_time() - started:.1f} s of CPU time")
        for file in sorted(Path(folder).iterdir()):
            print(f"{file.name:13} {file.stat().st_size / 1e6:6.2f} MB")
        times, cpu_times = zip(*seconds_to_open(Path(folder, "index.html")), strict=True)
    print(f"index.html opens in {statistics.median(times):.2f} s, at worst {max(times):.2f} s")
    print(f"its tab uses {statistics.median(cpu_times):.2f} s of CPU time")
    print(f"the machine's load is {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
