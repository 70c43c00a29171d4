"""The choice of an engine by a trial cell, and the remedy for each host on which one fails."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from fake_docker import fake_docker
from support import hwmatrix, path_without, shell, write_files, write_project

from hwmatrix.engines import restrictions

WITHOUT_PTRACE = """
import ctypes, os, struct, sys
LOAD_NUMBER, IF_EQUAL, RETURN, PTRACE, EPERM, ALLOW = 0x20, 0x15, 0x06, 101, 0x50001, 0x7FFF0000
rules = [(LOAD_NUMBER, 0, 0, 0), (IF_EQUAL, 0, 1, PTRACE), (RETURN, 0, 0, EPERM), (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl = ctypes.CDLL(None).prctl
NO_NEW_PRIVILEGES, SECCOMP = 38, 22
assert prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0
assert prctl(SECCOMP, 2, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture
def project(tmp_path, cache):
    return write_project(tmp_path / "project", {"quiet": shell("true")})


def failing_programs(folder, **messages):
    """Return a PATH on which each of these programs prints its message and fails."""
    path = path_without(folder, *messages)
    for name, message in messages.items():
        (folder / name).write_text(f"#!/bin/sh\necho '{message}' >&2\nexit 1\n")
        (folder / name).chmod(0o755)
    return path


@pytest.mark.engine
def test_a_daemon_that_answers_but_starts_nothing_is_passed_over_and_remembered(project):
    with fake_docker() as daemon:
        first = hwmatrix("run", cwd=project, env=daemon.env)
        assert (first.code, first.results["engine"]) == (0, "sandbox"), first
        assert "its trial cell failed: Docker failed: no runtime" in " ".join(first.stdout.split())
        daemon.requests.clear()

        second = hwmatrix("--verbose", "run", cwd=project, env=daemon.env)
        assert (second.code, daemon.requests) == (0, [])
        assert "Skipping the trial cell" in second.stderr

        named = hwmatrix("run", "--engine", "docker", cwd=project, env=daemon.env)
        assert (named.code, len(daemon.created)) == (3, 2), named


@pytest.mark.engine
def test_with_every_engine_failing_each_gets_a_remedy(project, tmp_path):
    path = failing_programs(
        tmp_path / "bin",
        bwrap="bwrap: setting up uid map: Permission denied",
        podman="Error: command required for rootless mode with multiple IDs",
    )
    with fake_docker() as daemon:
        outcome = hwmatrix("run", cwd=project, env=daemon.env | {"PATH": path})
        doctor = hwmatrix("doctor", cwd=project, env=daemon.env | {"PATH": path})
    assert (outcome.code, doctor.code) == (3, 3)
    assert "Building debian" not in outcome.stdout
    for said in (outcome.stderr, doctor.stdout):
        for remedy in ("`docker run` can start", "user namespaces", "`podman info` works"):
            assert remedy in " ".join(said.split())


@pytest.mark.engine
def test_user_namespaces_are_not_blamed_for_another_failure(project, tmp_path):
    path = failing_programs(tmp_path / "bin", bwrap="bwrap: Unknown option --as-pid-1")
    outcome = hwmatrix("run", "--engine", "sandbox", cwd=project, env={"PATH": path})
    assert (outcome.code, "Unknown option" in outcome.stderr) == (3, True), outcome
    assert "namespace" not in outcome.stderr


@pytest.mark.engine
def test_a_host_that_forbids_tracing_is_refused_before_any_cell(project):
    through = [sys.executable, "-c", WITHOUT_PTRACE]
    outcome = hwmatrix("run", "--engine", "sandbox", cwd=project, through=through)
    assert (outcome.code, "Every cell needs ptrace" in outcome.stderr) == (3, True), outcome
    assert hwmatrix("run", "--engine", "sandbox", cwd=project).code == 0

    # Now the pass is remembered, so it takes a failed cell to bring back the trial.
    options = ("--engine", "sandbox", "--no-cache")
    assert hwmatrix("run", *options, cwd=project, through=through).cell("quiet")["verdict"] == "error"
    assert "its trial cell failed" in hwmatrix("run", *options, cwd=project, through=through).stderr


def kernel_with(settings, folder, monkeypatch):
    write_files(folder, {name.replace(".", "/"): f"{value}\n" for name, value in settings.items()})
    monkeypatch.setattr(restrictions, "_SETTINGS", folder)
    monkeypatch.setattr(os, "getuid", lambda: 1000)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"kernel.apparmor_restrict_unprivileged_userns": 1}, '"/opt/bwrap" flags=(unconfined) { userns, }'),
        ({"kernel.apparmor_restrict_unprivileged_userns": 0}, "--privileged"),
        ({"kernel.unprivileged_userns_clone": 0}, "kernel.unprivileged_userns_clone=1"),
        ({"user.max_user_namespaces": 0}, "user.max_user_namespaces=15000"),
    ],
)
def test_the_remedy_for_namespaces_follows_the_kernel(settings, remedy, tmp_path, monkeypatch):
    kernel_with(settings, tmp_path, monkeypatch)
    assert remedy in restrictions.namespace_remedy("/opt/bwrap")


@pytest.mark.parametrize(("scope", "remedy"), [(1, "seccomp"), (2, "ptrace_scope=1"), (3, "restart the")])
def test_the_remedy_for_tracing_follows_yama(scope, remedy, tmp_path, monkeypatch):
    before = restrictions.kernel_state()
    kernel_with({"kernel.yama.ptrace_scope": scope}, tmp_path, monkeypatch)
    assert remedy in restrictions.tracing_remedy("supervisor: ptrace is not allowed here")
    assert restrictions.tracing_remedy("another failure") is None
    assert restrictions.kernel_state() != before


def try_docker(folder, env):
    """Have `doctor` try the Docker engine with a new cache, and return what it says."""
    env = env | {"HWMATRIX_CACHE": str(folder / "cache")}
    outcome = hwmatrix("doctor", "--engine", "docker", cwd=folder, env=env)
    assert outcome.code == 3, outcome
    return " ".join(outcome.stdout.split())


def test_a_snap_gets_no_option_that_it_cannot_start_with_and_a_hidden_cache_is_explained(tmp_path):
    failure = f"bind source path does not exist: {tmp_path}/cache/layers"
    with fake_docker(info={"DockerRootDir": "/var/snap/docker/common"}, failure=failure) as daemon:
        assert "such as ~/hwmatrix-cache" in try_docker(tmp_path, daemon.env)
    (host,) = (created["HostConfig"] for created in daemon.created)
    assert (host.get("SecurityOpt", []), host["CapDrop"]) == ([], ["ALL"])


def test_selinux_and_remapped_ids_get_their_options(tmp_path):
    with fake_docker(info={"SecurityOptions": ["name=selinux", "name=userns"]}) as daemon:
        try_docker(tmp_path, daemon.env)
    (created,) = daemon.created
    assert created["HostConfig"]["SecurityOpt"] == ["no-new-privileges", "label=disable"]
    assert (created["HostConfig"]["UsernsMode"], created["User"]) == ("host", f"{os.getuid()}:{os.getgid()}")


@pytest.mark.parametrize(("driver", "is_limited"), [("systemd", True), ("none", False)])
def test_a_rootless_daemon_runs_the_cell_as_its_root(driver, is_limited, monkeypatch):
    from hwmatrix.engines.base import Launch
    from hwmatrix.engines.docker import Daemon

    monkeypatch.setattr(os, "getuid", lambda: 1000)
    info = {"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless"], "MemoryLimit": True}
    daemon = Daemon.from_info(info | {"CgroupDriver": driver, "CgroupVersion": "2"})
    options = daemon.container_options(Launch(None, [], [], {}, "/", 1, 1 << 30, 9, []))
    assert (options["user"], "mem_limit" in options) == ("0:0", is_limited)
    assert Daemon.from_info({}).user.uid == 1000


def test_docker_desktop_is_refused_with_the_cause(tmp_path):
    with fake_docker(kernel="6.10.14-linuxkit") as daemon:
        assert "file locks do not reach it" in try_docker(tmp_path, daemon.env)
    assert daemon.created == []


def docker_context(folder, address):
    """Have the real `docker` command save a context, and return the variables that find it."""
    env = {"DOCKER_CONFIG": str(folder / "docker"), "DOCKER_HOST": "", "DOCKER_CONTEXT": ""}
    for words in (["create", "mine", "--docker", f"host={address}"], ["use", "mine"]):
        command = ["docker", "context", *words]
        subprocess.run(command, env=os.environ | env, check=True, capture_output=True, timeout=60)
    return env


@pytest.mark.engine
def test_the_current_context_is_followed_unless_it_is_remote_or_missing(tmp_path):
    with fake_docker() as daemon:
        env = docker_context(tmp_path, daemon.env["DOCKER_HOST"])
        assert "no runtime" in try_docker(tmp_path, env)
        assert "context 'gone' is missing" in try_docker(tmp_path, env | {"DOCKER_CONTEXT": "gone"})
        shutil.rmtree(tmp_path / "docker")
        remote = docker_context(tmp_path, "tcp://docker.invalid:2375")
        assert "context 'mine' names a remote daemon" in try_docker(tmp_path, remote)
        assert "no runtime" in try_docker(tmp_path, remote | daemon.env)


def test_a_missing_credential_helper_stops_only_what_may_need_it(tmp_path, monkeypatch):
    from hwmatrix.base.docker_client import connect, docker_errors, send_no_credentials
    from hwmatrix.errors import CellError

    write_files(tmp_path, {"config.json": json.dumps({"credsStore": "absent"}), "Dockerfile": "FROM scratch"})
    with fake_docker() as daemon:
        for name, value in (daemon.env | {"DOCKER_CONFIG": str(tmp_path)}).items():
            monkeypatch.setenv(name, value)
        client = connect()
        with pytest.warns(UserWarning, match="absent"), pytest.raises(CellError, match="remove `credsStore`"):  # noqa: SIM117
            with docker_errors():
                client.api.build(path=str(tmp_path))
        send_no_credentials(client)
        list(client.api.build(path=str(tmp_path)))
        client.close()
    assert "/build" in daemon.requests
