"""Runs the same cells under QEMU and under `--mask auto`, and lists every difference.

    nox -s parity [-- nightly|packages ...]

`nightly` takes the x86 cells of the nightly matrix, and `packages` the packages of parity_packages.toml on
three CPU models. The reports stay in reports/parity/. It exits with 1 if a cell is green natively but fails
under QEMU for a missing feature. With --keep-qemu, QEMU's reports of an earlier call are used again.
"""

import argparse
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

import yaml

from hwmatrix.config.project import load_project
from hwmatrix.plan.planner import select_cells
from hwmatrix.results import WORKED, CellResult, Kind, Results, Selection

CHECKOUT = Path(__file__).parent.parent
MODELS = ["Penryn", "SandyBridge", "Haswell"]


def nightly(folder: Path) -> list[str]:
    """Return the arguments of `hwmatrix run` that select the masked x86 cells."""
    cells = select_cells(load_project(CHECKOUT / "matrix.yaml"), Selection(profile="nightly"))
    cpus = {cell.id: cell.machine.cpu for cell in cells}
    masked = [name for name, cpu in cpus.items() if cpu.arch.is_host and cpu.qemu_argument]
    return ["-f", str(CHECKOUT / "matrix.yaml"), *(f"--cell={name}" for name in masked)]


def packages(folder: Path) -> list[str]:
    """Write a project with a scenario for each package, and return the arguments that run it."""
    table = tomllib.loads(Path(__file__).with_name("parity_packages.toml").read_text())
    for name, package in table.items():
        scenario = folder / "scenarios" / name
        scenario.mkdir(parents=True, exist_ok=True)
        (scenario / "repro.py").write_text(package["code"])
        (scenario / "scenario.yaml").write_text(yaml.safe_dump({"frameworks": [name], "run": "repro.py"}))
    frameworks = {name: {"pip": package["pip"]} for name, package in table.items()}
    matrix = {"frameworks": frameworks, "matrix": {"framework": list(table), "cpu": MODELS, "python": "3.11"}}
    (folder / "matrix.yaml").write_text(yaml.safe_dump(matrix))
    return ["-f", str(folder / "matrix.yaml")]


def run(arguments: list[str], mask: str, out: Path, keep: bool) -> dict[str, CellResult]:
    if not keep:
        command = [sys.executable, "-m", "hwmatrix", "run", "--engine=sandbox", "--no-cache", "--jobs=1"]
        command += ["--mask", mask, "--out", str(out), *arguments]
        subprocess.run(command, stdout=sys.stderr, timeout=4 * 3600, check=False)
    results = Results.model_validate_json((out / "results.json").read_bytes())
    return {cell.id: cell for cell in results.cells}


def outcome(cell: CellResult, with_output: bool) -> dict[str, object]:
    found = cell.diagnosis.model_dump() if cell.diagnosis else {}
    diagnosis = {key: found.get(key) for key in ("kind", "feature", "instruction", "offset", "symbol")}
    output = {"output": cell.output} if with_output and cell.verdict in WORKED else {}
    return {"verdict": str(cell.verdict), "signal": cell.signal, **diagnosis, **output}


def compare(qemu: dict[str, CellResult], auto: dict[str, CellResult], with_output: bool) -> int:
    """Print how the two runs differ, and return the number of false greens."""
    assert qemu.keys() == auto.keys(), "the two runs do not have the same cells"
    native = [cell for cell in auto.values() if cell.mask == "native"]
    print(
        f"{len(auto)} cells; {len(native)} have a native result:",
        dict(Counter(str(c.verdict) for c in native)),
    )
    seconds = sum(cell.seconds for cell in native), sum(qemu[cell.id].seconds for cell in native)
    print("Those took {:.0f} s natively and {:.0f} s under QEMU.".format(*seconds))
    for reason, cells in Counter(
        c.mask_reason or c.reason for c in auto.values() if c.mask != "native"
    ).items():
        print(f"{cells} did not: {reason}")
    false_greens = 0
    for name, cell in auto.items():
        ours, theirs = outcome(cell, with_output), outcome(qemu[name], with_output)
        differences = [
            f"{k} {theirs.get(k)!r} became {ours.get(k)!r}" for k in theirs if theirs[k] != ours.get(k)
        ]
        for text in (*differences, *(note for note in cell.notes if "native" in note)):
            print(f"{name}: {text}")
        false_greens += cell.verdict in WORKED and theirs["kind"] in (
            Kind.ILLEGAL_INSTRUCTION,
            Kind.CPU_CHECK,
        )
    print(f"{false_greens} are green natively, but fail under QEMU for a missing feature.")
    return false_greens


def main() -> int:
    sets = {"nightly": nightly, "packages": packages}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(sets))
    parser.add_argument("--keep-qemu", action="store_true")
    parser.add_argument("--out", type=Path, default=CHECKOUT / "reports" / "parity")
    options, false_greens = parser.parse_args(), 0
    for name in options.names:
        folder = options.out / name
        arguments = sets[name](folder)
        auto = run(arguments, "auto", folder / "auto", keep=False)
        qemu = run(arguments, "qemu", folder / "qemu", options.keep_qemu)
        print(f"## {name}")
        false_greens += compare(qemu, auto, with_output=name == "packages")
    return int(false_greens > 0)


if __name__ == "__main__":
    sys.exit(main())
