"""Each form of each x86 instruction runs only on a model that has its features, under either mask."""

import random

import pytest
from support import run, write_project
from sweeping import all_forms, build

from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.masks.registry import NATIVE, QEMU

pytestmark = pytest.mark.engine

SAMPLED_MODELS = ["x86-64-v1", "SandyBridge", "Haswell,-bmi2"]
MODELS = [*SAMPLED_MODELS, "phenom", "Nehalem", "IvyBridge", "Haswell", "EPYC-Rome", "Skylake-Server"]
GAPS_OF_QEMU = ("VEX_VBROADCASTS", "PREFETCHWT1", "FISTTP", "VEX_BZHI", "VEX_SHLX", "VEX_SHRX", "VEX_SARX")
UP_TO_THE_KERNEL = {"monitor", "pku"}
"""A CPU that has these runs their instructions only if its kernel lets programs use them."""


def sample():
    """Return QEMU's gaps, a form for each set of features, and some more by chance."""
    forms = all_forms()
    gaps = [form for form in forms if form.name.startswith(GAPS_OF_QEMU)]
    one_of_each = {form.needs: form for form in forms}.values()
    return list(dict.fromkeys([*gaps, *one_of_each, *random.Random(0).sample(forms, 300)]))


def sweep(folder, forms, models, *options):
    """Return for each model what became of each form, as static code and then as generated code."""
    scenario = {"run": ["./sweep"], "files": {"sweep": build(forms, folder / "sweep")}}
    outcome = run(write_project(folder, {"sweep": scenario}, cpu=models), "sandbox", *options)
    assert [cell["verdict"] for cell in outcome.cells] == ["pass"] * len(models), outcome
    logs = {
        cell["axes"]["cpu"]: outcome.reports / "cells" / cell["id"] / "output.log" for cell in outcome.cells
    }
    results = {model: log.read_text().split() for model, log in logs.items()}
    assert all(list(map(len, lines)) == [len(forms)] * 2 for lines in results.values())
    return results


@pytest.mark.parametrize("mask", [QEMU, NATIVE], ids=lambda mask: mask.name)
@pytest.mark.parametrize("extent", ["sample", pytest.param("whole", marks=pytest.mark.slow)])
def test_a_form_raises_sigill_exactly_where_the_model_lacks_it(tmp_path, mask, extent):
    forms, models = (sample(), SAMPLED_MODELS) if extent == "sample" else (all_forms(), MODELS)
    models = [model for model in models if not mask.refusal(parse_cpu(model))]
    assert len(models) >= len(SAMPLED_MODELS)
    leaks, false_traps = [], []
    for model, lines in sweep(tmp_path, forms, models, "--mask", mask.name).items():
        features = parse_cpu(model).features
        for way, line in zip(("static", "generated"), lines, strict=True):
            for form, letter in zip(forms, line, strict=True):
                if letter != "i" and not form.needs <= features:
                    leaks.append((model, way, form.name))
                if letter != "r" and form.needs <= features - UP_TO_THE_KERNEL:
                    false_traps.append((model, way, form.name))
    assert (leaks, false_traps) == ([], [])


def test_the_sweep_sees_the_same_forms_run_with_no_mask(tmp_path):
    host, oldest = parse_cpu("host").features - UP_TO_THE_KERNEL, parse_cpu("x86-64-v1").features
    forms = [form for form in sample() if form.needs <= host - {"rtm", "amx_tile", "amx_int8", "amx_bf16"}]
    assert sum(not form.needs <= oldest for form in forms) > 50
    assert sweep(tmp_path, forms, ["host"]) == {"host": ["r" * len(forms)] * 2}


def test_the_forms_cover_the_tables():
    needs = {form.name.partition(":")[0]: form.needs for form in all_forms()}
    assert len(all_forms()) > 5000
    assert {"3dnow", "xop", "lahf_lm", "avx512_fp16", "amx_tile"} <= frozenset().union(*needs.values())
    assert (needs["VEX_VBROADCASTSD_YMM_XMM"], needs["VEX_VBROADCASTSD_YMM_M64"]) == ({"avx2"}, {"avx"})
