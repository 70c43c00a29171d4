"""The `quirk` axis in plans, selectors, blame and the support table. No cell runs."""

import itertools

import pytest
from reporting import make_results
from support import CHECKOUT, planned, shell, write_project

from hwmatrix.analysis.blame import separate_failures
from hwmatrix.commands.signoff.support import support_table
from hwmatrix.commands.signoff.waivers import _selects
from hwmatrix.config.selector import Selector
from hwmatrix.errors import InputError
from hwmatrix.results import Results
from hwmatrix.runtimes.jvm.selection import Selection
from hwmatrix.runtimes.jvm.suite_settings import SuiteSettings

BROKEN = {"verdict": "fail", "diagnosis": {"kind": "noexec-mount", "summary": "It cannot be mapped."}}


def results_of(folder, changes=None):
    return Results.model_validate(make_results(folder, changes)).cells


def test_none_is_in_no_id_and_a_matrix_without_the_axis_has_none_in_its_results(tmp_path):
    (before,) = planned(write_project(tmp_path, {"s": shell("true")}))
    assert "quirk" not in before.axes
    usual, quirky = planned(write_project(tmp_path, {}, quirk=["none", " One-Core"]))
    assert (usual.id, usual.axes["quirk"], quirky.id) == (before.id, "none", f"{before.id}__quirk-one-core")


def test_a_misspelt_quirk_is_refused(tmp_path):
    with pytest.raises(InputError, match="noexec-tmp"):
        planned(write_project(tmp_path, {"s": shell("true")}, quirk="noexec_tmp"))


def test_a_cell_without_the_axis_counts_as_none(tmp_path):
    known = [{"when": {"quirk": name}, "exit_code": 1, "reason": name} for name in ("none", "one-core")]
    (cell,) = planned(write_project(tmp_path, {"s": shell("true", known=known)}))
    assert [entry.reason for entry in cell.known_failures] == ["none"]
    (result,) = results_of(tmp_path)
    waives = [_selects(Selector.model_validate({"quirk": name}), result) for name in ("none", "one-core")]
    assert waives == [True, False]
    with pytest.raises(InputError, match="no cell matches"):
        planned(tmp_path, only=("quirk=one-core",))
    with pytest.raises(InputError, match="has no cell"):
        planned(write_project(tmp_path, {"s": shell("true", only={"quirk": "one-core"})}))


def test_the_checkouts_quirks_reach_only_their_own_scenarios():
    cells = planned(CHECKOUT, profile="nightly")
    with_the_axis = {cell.scenario.name for cell in cells if "quirk" in cell.axes}
    assert with_the_axis == {"ruff-16k-pages", "sqlite-noexec-tmp", "sqlite-noexec-tmp-control"}
    assert not any("quirk" in cell.axes for cell in planned(CHECKOUT))


def test_a_pairwise_plan_pairs_each_quirk_with_every_other_value(tmp_path):
    axes = {"cpu": ["host", "Nehalem", "Haswell"], "python": ["3.11", "3.12", "3.13"]}
    write_project(tmp_path, {"s": shell("true")}, quirk=["none", "one-core", "read-only-home"], **axes)

    def pairs(cells):
        return {pair for cell in cells for pair in itertools.combinations(cell.axes.items(), 2)}

    assert pairs(planned(tmp_path, strength=2)) == pairs(planned(tmp_path))
    assert len(planned(tmp_path, strength=2)) < 14


def test_blame_and_the_support_table_name_the_quirk(tmp_path):
    quirks = ["none", "noexec-tmp", "one-core", "old-kernel"]
    write_project(tmp_path, {"s": shell("true")}, python=["3.11", "3.12"], quirk=quirks)
    changes = {cell.id: BROKEN for cell in planned(tmp_path, only=("quirk=noexec-tmp",))}
    changes |= {cell.id: "unavailable" for cell in planned(tmp_path, only=("quirk=old-kernel",))}
    cells = results_of(tmp_path, changes)
    (failure,) = separate_failures(cells)
    assert failure.sentence == "quirk is noexec-tmp; the Python version makes no difference"
    (row,) = support_table(cells)
    assert row.summary.endswith("; works on one core; not with a noexec temporary folder")
    assert (row.passed["quirk"], row.failed) == (["none", "one-core"], {"quirk": ["noexec-tmp"]})


def test_a_builds_own_temporary_folder_can_be_left_out():
    settings = SuiteSettings(
        jar=None,
        **dict.fromkeys(
            ("test_classes", "folders_before_jars", "folders_after_jars", "runner_artifacts"), ()
        ),
        working_folder="/cell/scenario",
        jvm_arguments=["-Djava.io.tmpdir=build/tmp", "-ea", "-Duser.home=build"],
        environment={"TMPDIR": "build/tmp", "MODE": "test"},
        selection=Selection(),
    ).without_own_folders()
    assert (settings.jvm_arguments, settings.environment) == (["-ea"], {"MODE": "test"})
