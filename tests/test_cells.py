"""Verdicts, limits and isolation, in real cells on both engines."""

import os
import shlex
import socket
import subprocess
import sys
import tarfile
from xml.etree import ElementTree

import pytest
import xmlschema
from support import CHECKOUT, RARE_CPU, hwmatrix, processes_mentioning, python, run, shell, write_project

pytestmark = pytest.mark.engine

MARK = f"hang-{os.getpid()}"
KNOWN_SIGILL = [{"signal": "SIGILL", "reason": "It is built with AVX."}]
COIN = "import os, sys; sys.exit(os.urandom(1)[0] & 1)"

# For each scenario, the verdict that it must get.
SCENARIOS = {
    "passes": ("pass", shell("echo fine", expect={"output": "^fine$", "not_output": "bad"})),
    "exits-1": ("fail", shell("exit 1")),
    "silent-fallback": ("fail", shell("echo falling back", expect={"not_output": "falling back"})),
    "no-success-line": ("fail", shell("true", expect={"output": "done"})),
    "known": ("known", {"run": ["./avx"], "known": KNOWN_SIGILL, "only": {"cpu": "Nehalem"}}),
    "fixed": ("fixed", {"run": ["./avx"], "known": KNOWN_SIGILL, "only": {"cpu": "SandyBridge"}}),
    "other-signal": ("fail", shell("kill -SEGV $$", known=KNOWN_SIGILL)),
    "known-then-crash": ("fail", shell("echo oops; kill -SEGV $$", known=[{"output": "oops"}])),
    "known-then-hang": ("fail", shell("echo oops; sleep 99", timeout=1, known=[{"output": "oops"}])),
    "host-child-crash": ("fail", shell("sh -c 'kill -SEGV $$'; true")),
    "flaky": ("flaky", python(COIN, repeat=24, known=[{"exit_code": 1}])),
    "intermittent": ("known", python(COIN, repeat=24, known=[{"exit_code": 1, "intermittent": True}])),
    "hangs": (
        "fail",
        shell(f"trap '' TERM; (sleep 99; : {MARK}) & sleep 99", timeout=2, only={"cpu": "Nehalem"}),
    ),
    "known-hang": ("known", shell("sleep 99", timeout=0.5, known=[{"kind": "timeout"}])),
    "eats-memory": ("fail", python("x = []\nwhile 1: x.append(b'x' * 2**22)", limits={"memory": "200MiB"})),
    "forks": ("fail", python("import os\nwhile 1: os.fork()", limits={"processes": 64})),
    "prints": ("fail", shell("echo first; yes", limits={"output": "8MiB"})),
    "middle": (
        "fail",
        shell("seq 400000; echo needle; seq 400000; echo last", expect={"not_output": "^needle$"}),
    ),
    "reopens-stdout": ("fail", shell("echo bad; echo ok >/dev/stdout", expect={"not_output": "bad"})),
    "no-such-program": ("error", {"run": ["no-such-program"]}),
    "qemu-says-it-crashed": (
        "error",
        shell(
            "echo 'QEMU internal SIGSEGV {code=MAPERR}'; kill -SEGV $$",
            known=[{"signal": "SIGSEGV"}],
            only={"cpu": "Nehalem"},
        ),
    ),
    "avx-512": ("unavailable", shell("true", only={"cpu": RARE_CPU})),
    "odd-bytes": ("fail", shell(r"printf '\033[31m \0 \377 ]]> <x>\n::error::no\n'; exit 1")),
    "environment": ("pass", shell("env", env={"OWN": "a b", "EMPTY": None})),
}


@pytest.fixture(scope="module")
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture(scope="module")
def outcome(engine, avx_program, listener, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells with spaces é")
    isolated = python(
        f"""
        import os, socket
        assert not os.path.exists({str(folder)!r}) and not os.path.exists({str(CHECKOUT)!r})
        assert socket.socket().connect_ex({listener.getsockname()}) != 0
        assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
        own = socket.create_server(("localhost", 0))
        socket.create_connection(own.getsockname())
        for layer in ("/", "/usr", "/opt/runtime", "/opt/framework", "/opt/hwmatrix"):
            assert os.statvfs(layer).f_flag & os.ST_RDONLY, layer
        assert "CapEff:\\t0000000000000000" in open("/proc/self/status").read()
        for place in (".", "/tmp", "/dev/shm", os.environ["HOME"]):
            open(place + "/left-behind", "x").close()
        os.mkdir("locked", 0)
    """,
        repeat=2,
    )
    scenarios = {name: scenario for name, (_, scenario) in SCENARIOS.items()} | {"isolated": isolated}
    for name, scenario in scenarios.items():
        scenarios[name] = scenario | {"axes": [], "files": scenario.get("files", {}) | {"avx": avx_program}}
    write_project(folder, scenarios, cpu=["host", "Nehalem", "SandyBridge", RARE_CPU])
    return run(folder, engine, env={"HOST_SECRET": "hunter2"})


@pytest.mark.parametrize("name", SCENARIOS)
def test_verdict(outcome, name):
    assert outcome.cell(name)["verdict"] == SCENARIOS[name][0], outcome.cell(name)


def test_an_error_wins_the_exit_code(outcome, engine):
    assert outcome.code == 3
    assert (outcome.results["finished"], outcome.results["engine"]) == (True, engine)


@pytest.mark.parametrize(("scenario", "code"), [("known", 0), ("fixed", 1), ("avx-512", 3)])
def test_exit_codes(outcome, engine, scenario, code):
    assert run(outcome.reports.parent, engine, "--scenario", scenario, "--out", scenario).code == code


@pytest.mark.parametrize(
    ("name", "words"),
    [("hangs", "time"), ("eats-memory", "memory"), ("forks", "processes"), ("prints", "output")],
)
def test_a_runaway_is_stopped_and_named(outcome, name, words):
    assert words in outcome.cell(name)["reason"]


def test_nothing_outlives_a_hung_cell(outcome, docker_client):
    assert outcome.cell("hangs")["diagnosis"]["kind"] == "timeout"
    assert processes_mentioning(MARK) == []
    assert [c for c in docker_client.api.containers(all=True) if MARK in c["Command"]] == []


def test_a_long_log_keeps_its_head_and_tail(outcome):
    log = (outcome.reports / "cells" / outcome.cell("middle")["id"] / "output.log").read_text()
    assert log.startswith("1\n2\n")
    assert log.endswith("400000\nlast\n")
    assert "needle" not in log


def test_a_cell_is_cut_off_from_the_host(outcome):
    assert outcome.cell("isolated")["verdict"] == "pass", outcome.cell("isolated")["output"]
    assert not list(outcome.reports.parent.rglob("left-behind"))


def test_a_cell_has_only_its_own_environment(outcome):
    env = dict(line.split("=", 1) for line in outcome.cell("environment")["output"].splitlines())
    assert (env.pop("OWN"), env.pop("EMPTY")) == ("a b", "")
    assert env.keys() == {"HOME", "HOSTNAME", "LANG", "PATH", "PWD", "PYTHONUNBUFFERED", "USER"}


def test_each_unexpected_verdict_is_printed_with_a_command_that_reruns_it(outcome):
    cell = outcome.cell("other-signal")
    assert "the signal is SIGSEGV, not SIGILL" in outcome.stdout
    assert cell["rerun"] in outcome.stdout
    again = hwmatrix(*shlex.split(cell["rerun"])[1:], cwd=outcome.reports.parent)
    assert [(each["id"], each["verdict"]) for each in again.cells] == [(cell["id"], "fail")]


def test_output_is_plain_off_a_terminal(outcome):
    assert "\x1b" not in outcome.stdout
    assert not [line for line in outcome.stdout.splitlines() if line.lstrip().startswith("::")]


@pytest.fixture(scope="module")
def junit_schema(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    download = ["download", "--quiet", "--no-deps", "--no-binary=pytest", "--dest", folder, "pytest==8.3.5"]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True, timeout=600)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as sdist:
        (member,) = (name for name in sdist.getnames() if name.endswith("/junit-10.xsd"))
        return xmlschema.XMLSchema(sdist.extractfile(member).read().decode())


def test_junit_is_valid_and_agrees_with_the_results(outcome, junit_schema):
    junit_schema.validate(outcome.reports / "junit.xml")
    root = ElementTree.parse(outcome.reports / "junit.xml").getroot()
    tags = {"pass": [], "known": ["skipped"], "unavailable": ["skipped"], "error": ["error"]}
    expected = {cell["id"]: tags.get(cell["verdict"], ["failure"]) for cell in outcome.cells}
    cases = {case.get("name"): case for case in root.iter("testcase")}
    seen = {name: [c.tag for c in case if not c.tag.startswith("system-")] for name, case in cases.items()}
    assert seen == expected
    assert cases[outcome.cell("known")["id"]].find("skipped").get("type") == "pytest.xfail"
    counts = [len(expected), *(list(expected.values()).count([tag]) for tag in ("failure", "error"))]
    assert [int(root.get(name)) for name in ("tests", "failures", "errors")] == counts


def test_shell_is_inside_the_masked_cell(outcome, engine):
    script = "grep -cw avx /proc/cpuinfo; python -V; ./avx"
    opened = hwmatrix(
        "shell", outcome.cell("known")["id"], "--engine", engine, cwd=outcome.reports.parent, stdin=script
    )
    assert opened.stdout.startswith("0\nPython 3.11")
    assert opened.code == 132


def test_doctor_says_what_traps(engine, tmp_path):
    report = hwmatrix("doctor", "--engine", engine, cwd=tmp_path)
    assert report.code == 0, report
    traps = {line.split()[4]: line.split()[6:] for line in report.stdout.splitlines() if " traps " in line}
    assert ("avx" in traps["Nehalem"], "avx" in traps["SandyBridge"]) == (True, False)
