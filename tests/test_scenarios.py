"""The checkout's own matrix, on the real packages."""

import shutil

import pytest
from support import CHECKOUT, planned, run, write_files


def test_the_default_profile_is_small_and_varies_four_axes():
    cells = planned(CHECKOUT)
    assert len(cells) <= 40
    for axis in ("cpu", "cuda", "framework", "jdk"):
        assert len({cell.axes[axis] for cell in cells}) > 1


def test_nightly_has_every_scenario_and_a_control_for_each_known_failure():
    cells = planned(CHECKOUT, profile="nightly")
    assert len(cells) <= 200
    names = {cell.scenario.name for cell in cells}
    assert names == {path.name for path in (CHECKOUT / "scenarios").iterdir()}
    controlled = {cell.scenario.name.removesuffix("-control") for cell in cells if not cell.known_failures}
    assert controlled == {name.removesuffix("-control") for name in names}
    assert all(cell.scenario.spec.expect.output for cell in cells)
    assert all((cell.scenario.folder / "README.md").exists() for cell in cells)


@pytest.mark.engine
def test_smoke(engine, tmp_path):
    outcome = run(CHECKOUT, engine, "--profile", "smoke", "--out", tmp_path)
    assert (outcome.code, [cell["verdict"] for cell in outcome.cells]) == (0, ["known", "pass"]), outcome
    crash = outcome.cells[0]
    assert (crash["signal"], crash["exit_code"], crash["diagnosis"]["offset"]) == ("SIGILL", 134, "0x160d6d0")
    assert crash["diagnosis"]["package"] == "org.tensorflow:tensorflow-core-api:linux-x86_64"
    assert list((tmp_path / "cells" / crash["id"]).glob("hs_err_pid*.log"))


@pytest.mark.engine
@pytest.mark.slow
def test_both_engines_give_the_default_profile_the_same_verdicts(tmp_path):
    sandbox, docker = (run(CHECKOUT, engine, "--out", tmp_path / engine) for engine in ("sandbox", "docker"))
    assert (sandbox.code, docker.code) == (0, 0)
    assert [(c["id"], c["verdict"]) for c in sandbox.cells] == [(c["id"], c["verdict"]) for c in docker.cells]
    crash = docker.cell("avx-less-vm", framework="tensorflow@1.15.0", cpu="Nehalem", jdk="8")
    assert "SIGILL at libtensorflow_framework.so.1+0x744da9" in crash["diagnosis"]["summary"]


@pytest.fixture
def copy_of_the_matrix(tmp_path):
    shutil.copytree(CHECKOUT / "scenarios", tmp_path / "scenarios")
    return write_files(tmp_path, {"matrix.yaml": CHECKOUT / "matrix.yaml"})


@pytest.mark.engine
@pytest.mark.slow
def test_the_string_tensor_crash_and_its_control_hold_20_times_in_20(copy_of_the_matrix):
    with (copy_of_the_matrix / "scenarios" / "string-tensor-loop" / "scenario.yaml").open("a") as file:
        file.write("repeat: 20\n")
    outcome = run(copy_of_the_matrix, "sandbox", "--scenario", "string-*", "--only", "framework=tf-java@<1")
    assert [cell["repeats"] for cell in outcome.cells] == [["known"] * 20] * 2 + [["pass"] * 20] * 2


@pytest.mark.engine
@pytest.mark.slow
def test_an_old_laptops_lscpu_reproduces_the_avx_report(copy_of_the_matrix):
    matrix = (CHECKOUT / "matrix.yaml").read_text().replace("cpu: [host,", "cpu: [host, laptop.txt,", 1)
    lscpu = CHECKOUT / "tests" / "machines" / "core-i5-560m.lscpu.txt"
    write_files(copy_of_the_matrix, {"matrix.yaml": matrix, "laptop.txt": lscpu})
    selection = ("--only", "cpu=laptop.txt", "--only", "framework=tensorflow", "--only", "jdk=8")
    (cell,) = run(copy_of_the_matrix, "sandbox", *selection).cells
    assert (cell["verdict"], cell["diagnosis"]["offset"]) == ("known", "0x744da9")
