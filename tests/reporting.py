"""Results for the tests of reports: made from a real plan, with verdicts that the test chooses."""

import contextlib
import io
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from support import Outcome, shell, write_project

from hwmatrix.cli import command
from hwmatrix.config.project import load_project
from hwmatrix.errors import HwmatrixError
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.plan.planner import make_plan, matrix_hash
from hwmatrix.results import Selection

HOSTILE = (
    "<script>window.owned=1</script><img src=x onerror=window.owned=1> ]]> \0 \x1b[31m \udcff"
    " a|b [red]x[/red] </pre></details> ``` [link](x)\n::error::forged\r::warning::forged"
    "\n  ::stop-commands::x ##[error]forged %0A"
)
FIRST_NIGHT = datetime(2030, 1, 1, 2, tzinfo=UTC)


def small_project(folder, **axes):
    """Six cells, or three in the profile `old`."""
    profiles = {"old": {"only": {"cpu": "Nehalem"}}}
    axes = {"cpu": ["Nehalem", "Haswell"], "python": ["3.10", "3.11", "3.12"], **axes}
    return write_project(folder, {"load": shell("true")}, profiles=profiles, **axes)


def name(cpu, python="3.11"):
    return f"load__py__{cpu}__py{python}"


def make_results(folder, changes=None, night=0, **selection):
    """What a run would write in which every cell passes. `changes` holds a verdict or fields, by cell id."""
    plan = make_plan(load_project(folder / "matrix.yaml"), Selection(**selection))
    started = FIRST_NIGHT + timedelta(days=night)
    return {
        "version": 1,
        "finished": True,
        "started": started.isoformat(),
        "ended": (started + timedelta(minutes=5)).isoformat(),
        "hwmatrix": "0.1.0",
        "engine": "sandbox",
        "engine_version": "bubblewrap 0.8.0",
        "commit": "c0ffee" + f"{night:034}",
        "matrix_hash": matrix_hash(plan.project),
        "selection": plan.selection.model_dump(),
        "cells": [_result(cell, (changes or {}).get(cell.id, {})) for cell in plan.cells],
        "plan": [_planned(cell) for cell in plan.unsharded],
        "assigned": [cell.id for cell in plan.cells] if plan.selection.shard else None,
    }


def with_cells(results, cells):
    """The same run, over other cells."""
    return results | {
        "cells": cells,
        "plan": [{k: cell[k] for k in ("id", "scenario", "axes")} for cell in cells],
    }


def hostile_results(folder):
    """Every text that a user or a scenario can choose is hostile."""
    results = make_results(folder)
    diagnosis = {"kind": "segfault", **dict.fromkeys(("summary", "library", "symbol", "advice"), HOSTILE)}
    texts = dict.fromkeys(("scenario", "reason", "output", "rerun"), HOSTILE)
    cells = [
        cell
        | texts
        | {
            "id": f"{verdict}{HOSTILE}",
            "verdict": verdict,
            "axes": {"framework": HOSTILE, "cpu": f"::error::{verdict}{HOSTILE}", "os": HOSTILE},
            "diagnosis": diagnosis,
            "proof": {"cpu": {"model": HOSTILE, "emulated": verdict == "pass"}},
            "resolved": {HOSTILE: dict.fromkeys(("version", "sha256", "layer"), HOSTILE)},
        }
        for cell, verdict in zip(
            results["cells"], ("pass", "known", "fail", "error", "unavailable"), strict=False
        )
    ]
    return with_cells(results, cells) | {
        "commit": HOSTILE,
        "engine_version": HOSTILE,
        "selection": {"profile": HOSTILE, "only": [HOSTILE]},
        "scenarios": {HOSTILE: {"title": HOSTILE, "source": "javascript:window.owned=1"}},
    }


def save(path, results):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results))
    return path


def call(folder, *arguments):
    """The command line within this process, which is much quicker than starting one."""
    stdout, stderr = io.StringIO(), ""
    with contextlib.chdir(folder), contextlib.redirect_stdout(stdout):
        try:
            code = command.main(list(map(str, arguments)), standalone_mode=False)
        except HwmatrixError as error:
            code, stderr = error.exit_code, str(error)
    out = arguments[arguments.index("--out") + 1] if "--out" in arguments else "reports"
    return Outcome(code, stdout.getvalue(), stderr, Path(folder, out))


def call_on(folder, subcommand, parts, *arguments):
    """Save each of the results in `parts`, and pass them all."""
    paths = [save(folder / f"part-{number}.json", part) for number, part in enumerate(parts)]
    return call(folder, subcommand, *paths, *arguments)


def _planned(cell):
    return {"id": cell.id, "scenario": cell.scenario.name, "axes": cell.axes}


def _result(cell, change):
    change = {"verdict": change, "reason": f"why it is {change}"} if isinstance(change, str) else change
    cpu = parse_cpu(cell.axes["cpu"])
    return _planned(cell) | {
        "verdict": "pass",
        "seconds": 1.5,
        "proof": {"cpu": {"model": cpu.name, "emulated": True, "cpuid": " ".join(sorted(cpu.features))}},
        "resolved": {
            "qemu": {"version": "10.0.13", "sha256": "a" * 64, "layer": "QEMU"},
            "six": {"version": "1.16.0", "sha256": "b" * 64, "layer": cell.axes["framework"]},
        },
        "output": f"output of {cell.id}",
        "rerun": f"hwmatrix run --cell {cell.id}",
        **change,
    }
