"""A leak check cannot run in a cell. That is an error which names the cure, and it hides no real finding."""

import subprocess
from pathlib import Path

import pytest
from support import run, shell, write_project

pytestmark = pytest.mark.engine

SOURCE = "#include <stdlib.h>\nint main(int n, char **_) { char *volatile p = malloc(2); p[n] = 1; free(p); }"


def build(folder, sanitizer, library):
    command = ["gcc", f"-fsanitize={sanitizer}", "-no-pie", "-Wl,-rpath,$ORIGIN", "-xc", "-", "-o", sanitizer]
    subprocess.run(command, input=SOURCE, text=True, cwd=folder, check=True, timeout=120)
    linked = Path(
        subprocess.check_output(["gcc", f"-print-file-name={library}"], text=True).strip()
    ).resolve()
    return {"it": folder / sanitizer, ".".join(linked.name.split(".")[:3]): linked}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitizers")
    address, leak = build(folder, "address", "libasan.so"), build(folder, "leak", "liblsan.so")
    cure = {"ASAN_OPTIONS": "detect_leaks=0"}
    scenarios = {
        "address": shell("./it", files=address),
        "leak": shell("./it", files=leak),
        "ignored": shell("./it; true", files=address),
        "taken-for-known": shell("./it", files=address, known={"exit_code": 1}),
        "address-cured": shell("./it", files=address, env=cure),
        "leak-cured": shell("./it", files=leak, env={"LSAN_OPTIONS": "detect_leaks=0"}),
        "overflow": shell("./it; ./it beyond", files=address),
        "overflow-cured": shell("./it beyond", files=address, env=cure),
    }
    return run(write_project(folder, scenarios, cpu=["host", "Nehalem"]), "sandbox")


@pytest.fixture(params=["host", "Nehalem"])
def cell(outcome, request):
    return lambda name: outcome.cell(name, cpu=request.param)


@pytest.mark.parametrize("name", ["address", "leak", "ignored", "taken-for-known"])
def test_a_leak_check_that_could_not_run_is_an_error_with_the_cure(cell, name):
    assert (cell(name)["verdict"], cell(name)["mask_reason"]) == ("error", None), cell(name)
    assert "ptrace" in cell(name)["reason"]
    assert "env: {ASAN_OPTIONS: detect_leaks=0}" in cell(name)["reason"]


@pytest.mark.parametrize("name", ["address-cured", "leak-cured"])
def test_the_cure_works(cell, name):
    assert (cell(name)["verdict"], cell(name)["mask_reason"]) == ("pass", None), cell(name)


@pytest.mark.parametrize("name", ["overflow", "overflow-cured"])
def test_a_real_finding_is_a_failure(cell, name):
    assert (cell(name)["verdict"], cell(name)["diagnosis"]["kind"]) == ("fail", "heap-corruption"), cell(name)
