"""Podman gives what the sandbox gives. It is rootless unless the tests run as root."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import hwmatrix, processes_mentioning, run, shell, write_project

pytestmark = pytest.mark.engine

# Podman always sets the two variables that are left out here.
SCENARIOS = {
    "variables": shell("env | grep -v -e ^container=podman -e ^TERM=xterm | sort", axes=[]),
    "user": shell('getent passwd "$(id -u)" | cut -d: -f1,6; grep CapEff /proc/self/status', axes=[]),
    "writes": shell("for d in . ~ /tmp /var/tmp /dev/shm / /usr; do touch $d/f; done; true", axes=[]),
    "network": shell("tail -n +3 /proc/net/dev | grep -c eth; cat /etc/hosts; hostname", axes=[]),
    "hangs": shell("sleep 60", timeout=1, axes=[]),
}


def test_cells_end_and_look_as_in_the_sandbox(own_podman, avx_program, tmp_path):
    scenarios = SCENARIOS | {"avx": shell("./avx", files={"avx": avx_program})}
    write_project(tmp_path, scenarios, cpu=["host", "Nehalem"])
    env = own_podman | {"ftp_proxy": "http://me:secret@proxy.invalid"}
    podman, sandbox = (run(tmp_path, name, "--out", name, env=env) for name in ("podman", "sandbox"))
    assert podman.results["engine_version"].startswith("Podman "), podman
    on_podman, in_sandbox = (
        {cell["id"]: (cell["verdict"], cell["signal"], cell["output"]) for cell in outcome.cells}
        for outcome in (podman, sandbox)
    )
    assert on_podman == in_sandbox
    assert podman.cell("avx", cpu="Nehalem")["signal"] == "SIGILL"
    assert podman.cell("avx", cpu="host")["verdict"] == "pass"

    cell = podman.cell("user")["id"]
    inside = hwmatrix("shell", "--engine", "podman", cell, cwd=tmp_path, env=env, stdin="echo $HOME; exit 7")
    assert (inside.code, "/cell/home" in inside.stdout) == (7, True), inside


def test_the_service_ends_with_a_harness_that_is_killed(own_podman):
    assert shutil.which("podman")
    code = """if True:
        import os
        from hwmatrix.base.podman_service import PodmanClient
        client = PodmanClient()
        print(client.api._custom_adapter.socket_path, flush=True)
        os.kill(os.getpid(), 9)
    """
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | own_podman, capture_output=True, text=True, timeout=120)
    socket = Path(done.stdout.strip())
    assert socket.name == "socket", done.stderr
    deadline = time.monotonic() + 30
    while processes_mentioning(str(socket.parent)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert (processes_mentioning(str(socket.parent)), socket.parent.exists()) == ([], False)
