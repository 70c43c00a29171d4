"""Coverage of a part of NumPy's own tests agrees with what NumPy says that it dispatched."""

import json
import re
from collections import defaultdict

import pytest
from kernel_programs import coverage_of
from support import python, run, write_project

pytestmark = [pytest.mark.engine, pytest.mark.slow]

PROGRAM = """
    import json, sys, numpy, pytest
    from numpy._core._multiarray_umath import __cpu_dispatch__, __cpu_targets_info__

    code = pytest.main(["-q", "-m", "not slow", "--pyargs", "numpy._core.tests.test_umath", "--tb=no"])
    chosen = {name: {types: each["current"] for types, each in loops.items()}
              for name, loops in __cpu_targets_info__.items()}
    called = {}
    for name, loops in chosen.items():  # The tests leave some loops out.
        if isinstance(ufunc := getattr(numpy, name, None), numpy.ufunc):
            called[name] = loops
            for types in loops:
                if types[0] in "bhilBfd":
                    ufunc(*(numpy.ones(999, each) for each in types[: ufunc.nin]))
    print("\\nsaid", json.dumps({"targets": __cpu_dispatch__, "chosen": called}))
    sys.exit(code)
"""
TYPES = {"b": "BYTE", "h": "SHORT", "i": "INT", "l": "LONG", "B": "UBYTE", "f": "FLOAT", "d": "DOUBLE"}


@pytest.mark.parametrize(
    ("mask", "cpus"),
    [("native", ["Nehalem", "SandyBridge", "Haswell", "host"]), ("qemu", ["Haswell"])],
)
def test_each_loop_ran_exactly_where_numpy_chose_it(tmp_path, mask, cpus):
    frameworks = {"py": {"pip": ["numpy==2.3.5", "pytest<9", "hypothesis"]}}
    write_project(tmp_path, {"tests": python(PROGRAM, timeout=1200)}, frameworks, cpu=cpus)
    outcome = run(tmp_path, "sandbox", "--mask", mask, timeout=1800)
    assert outcome.code == 0, outcome
    functions = {
        each["name"]: each["ran_on"]
        for each in coverage_of(outcome)["functions"]
        if "_multiarray_umath" in each["file"]
    }
    counts = defaultdict(int)
    for cell in outcome.cells:
        log, cpu = (outcome.reports / "cells" / cell["id"] / "output.log").read_text(), cell["axes"]["cpu"]
        said = json.loads(re.search(r"^said (.*)", log, re.MULTILINE)[1])
        for ufunc, loops in said["chosen"].items():
            for types, current in loops.items():
                if types[0] not in TYPES or len(set(types) - {"?"}) > 1:
                    continue
                loop = f"{TYPES[types[0]]}_{ufunc}_"
                targets = {name.removeprefix(loop) for name in functions if name.startswith(loop)}
                targets = {each for each in targets if set(each.split("__")) <= set(said["targets"])}
                ran = {target for target in targets if cpu in functions[loop + target]}
                assert ran == targets & {current}, (cpu, loop, current)
                counts[cpu, "ran"] += len(ran)
                counts[cpu, "passed over"] += len(targets - {current})
    print(dict(counts))
    assert counts["Haswell", "ran"] > 50
    assert counts["Haswell", "passed over"] > 20
