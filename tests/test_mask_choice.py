"""Which mask a cell gets, and what the reports say about it."""

import pytest
from support import BARE, planned, shell, write_files, write_project

from hwmatrix.analysis.overview import mask_caveats
from hwmatrix.config.project import load_project
from hwmatrix.errors import InputError, UnavailableError
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.masks.native.mask import NativeMask
from hwmatrix.masks.registry import choose_mask
from hwmatrix.plan.planner import make_plan
from hwmatrix.results import CellResult, Diagnosis, Selection


def choice(host, model, setting):
    mask, reason = choose_mask(parse_cpu(model), setting, NativeMask(parse_cpu(host).features))
    return mask.name, reason


@pytest.mark.parametrize("model", ["qemu64", "Nehalem", "Haswell", "Haswell,-avx2", "EPYC-Rome"])
def test_a_host_that_covers_a_model_runs_it_natively_only_if_asked(model):
    masks = [choice("EPYC-Milan", model, setting) for setting in ("qemu", "native", "auto")]
    assert masks == [("qemu", None), ("native", None), ("native", None)]
    assert choice("EPYC-Milan", "host", "native") == (None, None)


@pytest.mark.parametrize(
    ("model", "why"),
    [
        ("Haswell", "this host has no abm avx2 bmi1 bmi2 fma movbe"),
        ("phenom", "sse4a"),
        ("cortex-a72", "another architecture"),
    ],
)
def test_auto_says_why_it_chose_qemu_and_native_refuses(model, why):
    name, reason = choice("IvyBridge", model, "auto")
    assert name == "qemu"
    assert why in reason
    with pytest.raises(UnavailableError, match=f"{why}.*--mask auto"):
        choice("IvyBridge", model, "native")


@pytest.mark.parametrize("model", ["x86-64-v4", "Skylake-Server", "Cascadelake-Server", "Icelake-Server"])
def test_avx512_models_need_a_host_that_has_it(model):
    assert (
        choice("EPYC-Genoa", model, "auto") == choice("Icelake-Server", model, "native") == ("native", None)
    )
    with pytest.raises(UnavailableError, match=r"this host has no avx512.*QEMU cannot emulate"):
        choice("EPYC-Milan", model, "auto")
    with pytest.raises(
        UnavailableError, match=r"QEMU cannot emulate.*this host can run it with `--mask auto`"
    ):
        choice("EPYC-Genoa", model, "qemu")


def test_the_flag_beats_the_profile_and_that_beats_the_matrix(tmp_path):
    (by_default,) = planned(write_project(tmp_path, {"s": shell("true")}))
    assert by_default.mask == "auto"
    profiles = {"quick": {"mask": "native"}, "plain": {}}
    matrix = {"frameworks": BARE, "matrix": {"framework": "py"}, "mask": "qemu", "profiles": profiles}
    project = load_project(write_files(tmp_path, {"matrix.yaml": matrix}) / "matrix.yaml")
    asked = [(None, None), ("plain", None), ("quick", None), ("quick", "auto")]
    cells = [make_plan(project, Selection(profile=profile), mask).cells[0] for profile, mask in asked]
    assert [cell.mask for cell in cells] == ["qemu", "qemu", "native", "auto"]
    assert len({cell.id for cell in cells}) == 1

    with pytest.raises(InputError, match=r"matrix.yaml:\d+.*native"):
        load_project(write_files(tmp_path, {"matrix.yaml": matrix | {"mask": "nativ"}}) / "matrix.yaml")


def result(cpu, verdict, kind="exception", mask="qemu"):
    features = parse_cpu("EPYC-Milan" if cpu == "host" else cpu).features
    return CellResult(
        id=f"s__{cpu}",
        scenario="s",
        axes={"cpu": cpu, "python": "3.11"},
        verdict=verdict,
        mask=None if cpu == "host" else mask,
        proof={"cpu": {"cpuid": " ".join(features)}},
        diagnosis=Diagnosis(kind=kind, summary=""),
    )


def test_a_failure_under_qemu_alone_points_to_the_list_of_qemus_faults():
    (caveat,) = mask_caveats([result("host", "pass"), result("Nehalem", "fail"), result("Haswell", "fail")])
    assert caveat.startswith("s__Haswell failed under QEMU")
    assert "docs/limits.md" in caveat


def test_a_failure_under_the_native_mask_alone_points_to_qemu():
    _, caveat = mask_caveats([result("host", "pass"), result("Haswell", "fail", mask="native")])
    assert caveat.startswith("s__Haswell failed under the native mask")
    assert "`--mask qemu`" in caveat


@pytest.mark.parametrize(
    "cells",
    [
        [result("host", "fail"), result("Haswell", "fail")],
        [result("host", "pass"), result("Nehalem", "fail"), result("Haswell", "pass")],
        [result("host", "pass"), result("Nehalem", "fail", "illegal-instruction")],
        [result("host", "pass"), result("cortex-a72", "fail")],
        [result("Haswell", "fail")],
    ],
)
def test_other_failures_do_not_blame_qemu(cells):
    assert mask_caveats(cells) == []
