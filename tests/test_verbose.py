"""`--verbose` shows each external command, ready to paste, and each decision to reuse or rebuild."""

import logging
import os
import shlex
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import hwmatrix, shell, write_project

from hwmatrix.base.logs import log_command
from hwmatrix.base.text import safe_for_terminal


def logged(caplog, *arguments):
    caplog.clear()
    with caplog.at_level(logging.DEBUG, "hwmatrix"):
        log_command(*arguments)
    (line,) = caplog.messages
    return line.removeprefix("$ ")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("a $'\"\\\n\r\x1b`;*#[:é\u202e"), min_size=1, max_size=4))
def test_bash_reads_a_logged_command_back_exactly(caplog, words):
    line = logged(caplog, ["printf", r"%s\0", *words])
    assert "\n" not in line
    assert safe_for_terminal(line) == line
    printed = subprocess.run(["bash", "-c", line], capture_output=True, check=True, timeout=30).stdout
    assert printed.decode().split("\0")[:-1] == words


def test_only_changes_to_the_environment_are_logged_and_no_password(caplog, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "secret")
    env = os.environ | {"INDEX": "https://me:secret@index.example/simple"}
    assert logged(caplog, ["tool"], env) == "env 'INDEX=https://***@index.example/simple' tool"


@pytest.mark.engine
def test_a_run_shows_its_commands_and_decisions(tmp_path, cache, engine):
    write_project(tmp_path, {"s": shell("echo 'two words'")})
    first = hwmatrix("--verbose", "run", "--engine", engine, cwd=tmp_path)
    commands = [shlex.split(line[2:]) for line in first.stderr.splitlines() if line.startswith("$ ")]
    (cell,) = (command for command in commands if command[-1] == "echo 'two words'")
    assert cell[:2] == ["docker", "run"] if engine == "docker" else cell[2].endswith("bwrap")
    assert any("venv" in command for command in commands)
    assert "Building py for Python 3.11" in first.stderr
    assert "Reusing debian-13" in first.stderr
    assert "$ " not in first.stdout
    assert "Running s__py__host__py3.11: it has no stored result" in first.stderr

    second = hwmatrix("run", "--engine", engine, "--verbose", cwd=tmp_path)
    assert "Reusing py for Python 3.11" in second.stderr
    assert "Reusing the stored result of s__py__host__py3.11" in second.stderr
    assert hwmatrix("run", "--engine", engine, cwd=tmp_path).stderr == ""
