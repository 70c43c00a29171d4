"""No report outlives the run that replaces it, on any front, and the rerun command spares the report."""

import json
import os
import shlex
import subprocess
import sys

import pytest
import yaml
from reporting import call, call_on, make_results, save
from support import CHECKOUT, hwmatrix, run, shell, write_files, write_project

from hwmatrix import api

REPORTS = ("results.json", "junit.xml", "index.html", "summary.md")
SIGNOFF = ("signoff.json", "signoff.html", "signoff.md", "support.md")
GOOD, OTHER = "good__py__host__py3.11", "other__py__host__py3.11"
NOXFILE = """
    import nox
    from hwmatrix.nox_sessions import add_matrix_sessions

    add_matrix_sessions(requires=["package"])

    @nox.session(python=False)
    def package(session):
        session.run("{build}")
"""


@pytest.fixture
def project(tmp_path):
    """A project with green reports, a GO, and a file of the user's among them."""
    folder = write_project(tmp_path / "project", {"good": shell("true"), "other": shell("true")})
    assert call_on(folder, "report", [make_results(folder)]).code == 0
    assert call(folder, "signoff").code == 0
    return write_files(folder, {"reports/README.md": "Mine", f"reports/cells/{OTHER}/output.log": "Old"})


@pytest.fixture
def no_cache_folder(tmp_path, monkeypatch):
    """No run can start, since a file stands where the cache should be."""
    monkeypatch.setenv("HWMATRIX_CACHE", str(write_files(tmp_path, {"file": ""}) / "file" / "cache"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def assert_withdrawn(project, before):
    after = contents(project / "reports")
    assert not after.keys() & {*REPORTS, *SIGNOFF}
    assert {name.removesuffix(".withdrawn"): content for name, content in after.items()} == before
    for arguments in ((), ("reports",)):
        outcome = call(project, "signoff", *arguments)
        assert (outcome.code, "a later run withdrew these results" in outcome.stderr) == (2, True)


def tool(project, *command):
    return subprocess.run([sys.executable, "-m", *command], cwd=project, capture_output=True, timeout=300)


@pytest.mark.usefixtures("no_cache_folder")
@pytest.mark.parametrize(
    "command",
    [("hwmatrix", "run"), ("nox", "-s", "matrix"), ("pytest", "--hwmatrix")],
    ids=lambda command: command[0],
)
@pytest.mark.parametrize("broken", ["", "matrix.yaml", "scenarios/good/scenario.yaml", "matrix.lock"])
def test_a_run_that_cannot_start(project, command, broken):
    noxfile = "from hwmatrix.nox_sessions import add_matrix_sessions\nadd_matrix_sessions()\n"
    write_files(project, {"noxfile.py": noxfile} | ({broken: "a: ["} if broken else {}))
    before = contents(project / "reports")
    assert tool(project, *command).returncode != 0
    assert_withdrawn(project, before)


@pytest.mark.usefixtures("no_cache_folder")
@pytest.mark.parametrize("files", [{}, {"matrix.yaml": "a: ["}])
def test_the_api_that_cannot_start(project, files):
    before = contents(write_files(project, files) / "reports")
    with pytest.raises(api.HwmatrixError):
        api.run(project / "matrix.yaml", out=project / "reports")
    assert_withdrawn(project, before)


def test_nox_whose_build_fails(project):
    before = contents(write_files(project, {"noxfile.py": NOXFILE.format(build="false")}) / "reports")
    assert tool(project, "nox", "-s", "matrix", "--", "--out", "elsewhere").returncode == 1
    assert contents(project / "reports") == before
    assert tool(project, "nox", "-s", "matrix").returncode == 1
    assert_withdrawn(project, before)
    assert b"withdraw" not in tool(project, "nox", "--json", "-l").stdout


def test_the_action_withdraws_before_any_step_can_fail(project):
    before = contents(project / "reports")
    script = yaml.safe_load((CHECKOUT / "action.yml").read_bytes())["runs"]["steps"][0]["run"]
    for out in ("no such folder", "reports"):
        command = ["bash", "-eo", "pipefail", "-c", script]
        subprocess.run(command, cwd=project, env={**os.environ, "OUT": out}, check=True, timeout=60)
    assert_withdrawn(project, before)


@pytest.mark.parametrize(
    "typo", [("--profile", "nighlty"), ("--only", "cpu=Nehalm"), ("-f", "matrx.yaml"), ("--jobs", "0")]
)
def test_a_mistyped_command_touches_nothing(project, typo):
    before = contents(project / "reports")
    assert hwmatrix("run", *typo, cwd=project).code == 2
    assert contents(project / "reports") == before


@pytest.mark.usefixtures("no_cache_folder")
def test_files_that_hwmatrix_did_not_write_stay(project):
    mine = dict.fromkeys((*REPORTS, *SIGNOFF), '{"mine": true}')
    before = contents(write_files(project / "site", mine))
    assert hwmatrix("run", "--out", "site", cwd=project).code == 3
    assert call(project, "signoff", "gone.json", "--out", "site").code == 2
    assert contents(project / "site") == before


@pytest.mark.usefixtures("no_cache_folder")
def test_withdrawn_results_are_still_history_and_can_be_restored(project):
    for _ in range(2):
        assert hwmatrix("run", cwd=project).code == 3
    for history in ("reports", "reports/results.json"):
        tonight = make_results(project, night=1)
        outcome = call_on(project, "report", [tonight], "--history", history, "--out", "new")
        assert outcome.results["history"]["verdicts"][GOOD] == ["pass"]
    assert call(project, "report", "reports/results.json.withdrawn").code == 0
    assert contents(project / "reports").keys() == {*REPORTS, "README.md"}


@pytest.mark.usefixtures("no_cache_folder")
def test_other_results_do_not_stand_in_for_withdrawn_ones(project):
    save(project / "reports" / "rerun" / "results.json", make_results(project))
    for shard in "12":
        save(project / "shards" / shard / "results.json", make_results(project, shard=f"{shard}/2"))
    assert hwmatrix("run", cwd=project).code == 3
    assert call(project, "signoff", "reports").code == 2
    assert hwmatrix("run", "--shard", "2/2", "--out", "shards/2", cwd=project).code == 3
    assert "Nothing came from shard 2/2" in call(project, "signoff", "shards").stdout


def test_merged_reports_replace_the_earlier_signoff_and_the_logs_of_other_results(project):
    log = project / "reports" / "cells" / OTHER / "output.log"
    assert (call(project, "report", "reports").code, log.exists()) == (0, True)
    assert call(project, "signoff").code == 0
    assert call_on(project, "report", [make_results(project, {OTHER: "fail"})]).code == 1
    assert not log.exists()
    assert contents(project / "reports").keys() == {*REPORTS, "README.md"}


@pytest.mark.engine
def test_failed_reads_withdrawn_results_and_the_new_run_leaves_nothing_old(project):
    save(project / "reports" / "results.json", make_results(project, {GOOD: "fail"}))
    write_files(project, {"reports/cells/mine/notes.txt": "Mine"})
    assert run(project, "docker", env={"DOCKER_HOST": f"unix://{project}/no-daemon"}).code == 3
    assert [cell["id"] for cell in run(project, "sandbox", "--failed").cells] == [GOOD]
    assert contents(project / "reports").keys() == {*REPORTS, "coverage.json", "README.md"}
    assert {path.name for path in (project / "reports" / "cells").iterdir()} == {GOOD, "mine"}


@pytest.mark.engine
def test_pytest_withdraws_reports_that_its_cells_contradict(project):
    before, command = contents(project / "reports"), ("pytest", "--hwmatrix", "--hwmatrix-engine=sandbox")
    assert tool(project, *command).returncode == 0
    assert contents(project / "reports") == before
    write_project(project, {"good": shell("false")})
    assert tool(project, *command).returncode == 1
    assert_withdrawn(project, before)


@pytest.mark.engine
@pytest.mark.parametrize("out", ["reports", "my reports"])
def test_the_rerun_command_runs_the_cell_and_spares_the_report(tmp_path, out):
    write_project(tmp_path, {"good": shell("cat /proc/sys/kernel/random/uuid"), "other": shell("true")})
    cell = run(tmp_path, "sandbox", "--out", out).cell("good")
    before = contents(tmp_path / out)
    assert hwmatrix(*shlex.split(cell["rerun"])[1:], cwd=tmp_path).code == 0
    assert contents(tmp_path / out) == before
    (again,) = json.loads((tmp_path / out / "rerun" / "results.json").read_bytes())["cells"]
    assert (again["id"], again["cached"], again["output"] != cell["output"]) == (GOOD, False, True)
    assert (tmp_path / out / "cells" / GOOD / "output.log").read_text() == cell["output"]
    assert call(tmp_path, "signoff", out).code == 0
