"""nox and pytest are fronts on the same core as `hwmatrix run`."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support import CHECKOUT, RARE_CPU, run, shell, write_files, write_project

SCENARIOS = {
    "passes": shell("true"),
    "known": shell("exit 4", known=[{"exit_code": 4}]),
    "fails": shell("exit 1"),
    "fixed": shell("true", known=[{"exit_code": 4}]),
    "errs": {"run": ["no-such-program"]},
}


def tool(name, *arguments, cwd):
    command = [sys.executable, "-m", name, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)


def sessions(folder):
    return [session["session"] for session in json.loads(tool("nox", "--json", "-l", cwd=folder).stdout)]


def test_the_checkouts_sessions_follow_its_matrix_and_survive_a_broken_one(tmp_path):
    write_files(tmp_path, {"noxfile.py": CHECKOUT / "noxfile.py"})
    write_project(tmp_path, {"one": shell("true")}, framework=["py@1", "py@2"])
    listed = sessions(tmp_path)
    assert {"matrix", "build(framework='py@2')", "replay(scenario='one', framework='py@1')"} <= set(listed)

    write_files(tmp_path, {"matrix.yaml": "matrix: ["})
    assert {"lint", "tests"} <= set(sessions(tmp_path))
    broken = tool("nox", "-s", "replay", cwd=tmp_path)
    assert (broken.returncode, "matrix.yaml:2: not valid YAML" in broken.stderr) == (1, True)


@pytest.mark.engine
def test_each_replay_session_keeps_its_own_results(tmp_path):
    noxfile = "from hwmatrix.nox_sessions import add_matrix_sessions\nadd_matrix_sessions()\n"
    write_project(
        write_files(tmp_path, {"noxfile.py": noxfile}), {"one": shell("true")}, framework=["py", "py@2"]
    )
    assert tool("nox", "-s", "build", "replay", "--", "--engine", "sandbox", cwd=tmp_path).returncode == 0
    found = [
        json.loads(path.read_bytes())["cells"] for path in sorted(tmp_path.glob("reports/*/*/results.json"))
    ]
    assert [[cell["axes"]["framework"] for cell in cells] for cells in found] == [["py"], ["py@2"]]


def test_the_plugin_is_off_until_asked_for(tmp_path):
    check = "import sys\ndef test_it(): assert not {'pydantic', 'hwmatrix.config'} & set(sys.modules)"
    write_files(tmp_path, {"matrix.yaml": "not: [valid", "test_own.py": check})
    assert "1 passed in" in tool("pytest", "-q", "-p", "no:hypothesispytest", cwd=tmp_path).stdout


@pytest.mark.engine
def test_the_plugin_gives_the_verdicts_of_run_also_under_xdist(tmp_path):
    write_project(tmp_path, SCENARIOS, cpu=["host", "Nehalem", RARE_CPU])
    options = ("--hwmatrix", "--hwmatrix-engine=sandbox", "-q")
    assert tool("pytest", *options, "-n2", "--junitxml=out.xml", cwd=tmp_path).returncode == 1
    seen = {}
    for case in ElementTree.parse(tmp_path / "out.xml").iter("testcase"):
        messages = [child.get("message").removeprefix('failed on setup with "') for child in case]
        seen[case.get("name")] = (
            messages[0].removeprefix("Failed: ").partition(":")[0] if messages else "pass"
        )
    assert seen == {cell["id"]: cell["verdict"] for cell in run(tmp_path, "sandbox").cells}

    assert "4 failed, 9 deselected, 2 errors" in tool("pytest", *options, "--lf", cwd=tmp_path).stdout
    assert (
        "1 passed, 14 deselected" in tool("pytest", *options, "-k", "passes and Nehalem", cwd=tmp_path).stdout
    )
    assert tool("pytest", *options, "-k", RARE_CPU, cwd=tmp_path).returncode != 0
