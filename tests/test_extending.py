"""A runtime, an architecture and an engine each take one class and one registration: see toys.py."""

import ast
import re
import subprocess
import sys

import pytest
from support import CHECKOUT, Outcome, hwmatrix, write_files, write_project

REPRODUCER = """
    BEGIN {
        while ((getline line < "/proc/cpuinfo") > 0) if (line ~ /^architecture/) print line
        print greet(ENVIRON["STARTED_BY"])
    }
"""


def with_toys(*arguments, cwd):
    command = [sys.executable, CHECKOUT / "tests" / "toys.py", *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900, check=False)
    return Outcome(done.returncode, done.stdout, done.stderr, cwd / "reports")


@pytest.fixture
def project(tmp_path):
    scenario = {"frameworks": "greeter", "run": "repro.awk", "files": {"repro.awk": REPRODUCER}}
    write_files(tmp_path, {"greet.awk": 'function greet(name) { return "hello, " name }\n'})
    frameworks = {"greeter": {"awk_libraries": "greet.awk", "arch": "toy64"}}
    return write_project(tmp_path, {"s": scenario}, frameworks, framework="greeter", cpu="toy-one", awk="1.3")


@pytest.mark.engine
def test_a_cell_runs_on_a_toy_runtime_architecture_and_engine(project):
    outcome = with_toys("run", "--engine", "marking", "--no-cache", cwd=project)
    assert outcome.code == 0, outcome
    (cell,) = outcome.cells
    assert (cell["id"], cell["verdict"]) == ("s__greeter__toy-one__awk1.3", "pass")
    assert cell["output"] == "architecture\t: toy64\nhello, marking\n"
    assert cell["proof"]["awk"].startswith("1.3.")
    assert "avx" in cell["proof"]["cpu"]["traps"].split()
    assert "greet.awk" in cell["resolved"]
    assert outcome.results["engine"] == "marking"
    assert with_toys("signoff", cwd=project).code == 0
    # Without the toys, the stored results still open.
    assert hwmatrix("report", "reports/results.json", "--out", "again", cwd=project).code == 0


@pytest.mark.engine
def test_a_toy_runtime_needs_no_dockerfile_and_is_held_to_its_version(project, engine):
    matrix = project / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("awk: '1.3'", "awk: ['1.3', '9']"))
    outcome = with_toys("run", "--engine", engine, "--no-cache", cwd=project)
    assert outcome.cell("s", awk="1.3")["verdict"] == "pass"
    assert re.search(r"the cell has awk 1\.3\.\d+, not 9", outcome.cell("s", awk="9")["reason"])


def test_the_toys_axis_and_key_work_in_selectors_and_schemas(project):
    assert "s__greeter__toy-one__awk1.3" in with_toys("plan", "--only", "awk=>=1", cwd=project).stdout
    assert "awk_libraries" in with_toys("schema", "matrix", cwd=project).stdout
    assert "unknown key 'awk_libraries'" in hwmatrix("plan", cwd=project).stderr


def test_no_code_outside_their_folders_compares_with_the_name_of_a_runtime_or_an_architecture():
    names = {"jdk", "python", "x86_64", "aarch64"}
    package = CHECKOUT / "src" / "hwmatrix"
    homes = ("runtimes/jvm", "runtimes/python", "isa/x86_64", "isa/aarch64")
    found = [
        f"{path.relative_to(package)}:{node.lineno}"
        for path in package.rglob("*.py")
        if not path.relative_to(package).as_posix().startswith(homes)
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Compare | ast.MatchValue)
        and any(isinstance(part, ast.Constant) and part.value in names for part in ast.walk(node))
    ]
    assert found == []
