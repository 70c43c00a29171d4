"""Stored results, the lock file, `--failed`, `--fail-fast` and `clean`."""

import json

import pytest
from support import BARE, hwmatrix, link_cache, make_wheel, python, run, shell, write_files, write_project

pytestmark = pytest.mark.engine


def really_run(folder, *arguments, engine="sandbox"):
    outcome = hwmatrix("run", "--engine", engine, *arguments, cwd=folder)
    return sorted(f"{c['scenario']} {c['axes']['framework']}" for c in outcome.cells if not c["cached"])


def test_a_change_reruns_exactly_the_cells_that_it_touches(tmp_path, cache):
    both = {"frameworks": ["py", "mine"]}
    scenarios = {"a": python("print(1)", **both), "b": python("print(2)", **both)}
    write_project(tmp_path, scenarios, BARE | {"mine": {"pip": "*.whl"}}, framework=["py", "mine"])
    make_wheel(tmp_path, "mine", {"mine.py": "one"})
    everything = ["a mine", "a py", "b mine", "b py"]
    assert really_run(tmp_path) == everything
    assert really_run(tmp_path, "--out", "elsewhere") == []
    assert (tmp_path / "elsewhere" / "cells" / "b__py__host__py3.11" / "output.log").read_text() == "2\n"

    write_files(tmp_path, {"scenarios/a/repro.py": "print(3)"})
    assert really_run(tmp_path) == ["a mine", "a py"]
    make_wheel(tmp_path, "mine", {"mine.py": "two"})
    assert really_run(tmp_path) == ["a mine", "b mine"]
    assert really_run(tmp_path, "--no-cache") == everything
    assert really_run(tmp_path, "--scenario", "a", engine="docker") == ["a mine", "a py"]


def test_unexpected_verdicts_are_never_stored_and_failed_reruns_them(tmp_path, cache):
    scenarios = {
        "bad": shell("exit 1"),
        "good": shell("true"),
        "known": shell("exit 4", known={"exit_code": 4}),
    }
    write_project(tmp_path, scenarios)
    assert len(really_run(tmp_path)) == 3
    assert really_run(tmp_path) == ["bad py"]
    assert [cell["scenario"] for cell in run(tmp_path, "sandbox", "--failed").cells] == ["bad"]
    write_project(tmp_path, {"bad": shell("true")})
    assert run(tmp_path, "sandbox", "--failed").code == 0
    assert "no unexpected verdict" in run(tmp_path, "sandbox", "--failed").stdout


@pytest.mark.parametrize("stage", ["building a layer", "running"])
def test_an_error_withdraws_the_stored_pass(tmp_path, cache, stage):
    scenarios = {"s": shell("true", frameworks="mine"), "other": shell("true")}
    write_project(tmp_path, scenarios, BARE | {"mine": {"pip": "*.whl"}}, framework=["py", "mine"])
    wheel = make_wheel(tmp_path, "mine", {"mine.py": ""})
    assert really_run(tmp_path) == ["other py", "s mine"]

    if stage == "running":  # A file stands where the cell's folder belongs.
        write_files(tmp_path, {"blocked/cells/s__mine__host__py3.11": ""})
    else:
        wheel.unlink()
    assert run(tmp_path, "sandbox", "--scenario", "s", "--out", "blocked").cell("s")["verdict"] == "error"
    make_wheel(tmp_path, "mine", {"mine.py": ""})
    assert really_run(tmp_path) == ["s mine"]


def test_fail_fast_stops_the_others_and_says_so(tmp_path):
    write_project(tmp_path, {"bad": shell("exit 1"), "slow": shell("sleep 200")})
    outcome = run(tmp_path, "sandbox", "--fail-fast", "--jobs", "2")
    assert (outcome.code, outcome.results["finished"], len(outcome.cells)) == (1, False, 1)
    assert "incomplete" in outcome.stdout


@pytest.mark.slow
def test_latest_floats_until_it_is_locked(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "index"))
    write_files(tmp_path, {"uv.toml": "no-index = true"})
    scenarios = {"s": shell("true", frameworks="mine")}
    write_project(
        tmp_path, scenarios, {"mine": {"pip": "mine=={version}"}}, framework=["mine@latest", "mine@pre"]
    )

    def versions(*published):
        for version in published:
            make_wheel(tmp_path / "index", "mine", {"mine.py": ""}, version)
        return [cell["resolved"]["mine"]["version"] for cell in run(tmp_path, "sandbox").cells]

    assert versions("1.0") == ["1.0", "1.0"]
    assert versions("2.0", "3.0rc1") == ["2.0", "3.0rc1"]
    assert hwmatrix("lock", cwd=tmp_path).code == 0
    assert str(tmp_path) not in (tmp_path / "matrix.lock").read_text()
    assert "://" not in (tmp_path / "matrix.lock").read_text()

    monkeypatch.setenv("HWMATRIX_CACHE", str(link_cache(tmp_path / "another machine", without="wheels-*")))
    assert versions("4.0") == ["2.0", "3.0rc1"]
    hwmatrix("lock", "--upgrade", "--only", "framework=mine@latest", cwd=tmp_path)
    assert versions() == ["4.0", "3.0rc1"]


def test_a_package_that_differs_from_the_lock_is_an_error(tmp_path, cache):
    frameworks = {"gson": {"maven": "com.google.code.gson:gson:[2.10,2.10.1]"}}
    write_project(tmp_path, {"s": shell("true", frameworks="gson")}, frameworks, framework="gson", jdk=8)
    hwmatrix("lock", cwd=tmp_path)
    lock = json.loads((tmp_path / "matrix.lock").read_bytes())
    assert lock["layers"]["gson"]["pins"] == {"maven:com.google.code.gson:gson": "2.10.1"}
    assert "conda:openjdk" in lock["layers"]["openjdk 8"]["pins"]

    lock["layers"]["gson"]["pins"]["maven:com.google.code.gson:gson"] = "2.10"
    lock["layers"]["gson"]["hashes"]["com.google.code.gson:gson"] = "0" * 64
    (tmp_path / "matrix.lock").write_text(json.dumps(lock))
    assert "gson:gson is not what the lock file holds" in run(tmp_path, "sandbox").cell("s")["reason"]
    (tmp_path / "matrix.lock").write_text("<<<<<<< HEAD")
    assert run(tmp_path, "sandbox").code == 2


def test_with_its_layers_present_a_run_needs_no_network(tmp_path, cache):
    frameworks = {"six": {"pip": "six=={version}"}}
    scenarios = {"s": python("import six", frameworks="six")}
    write_project(tmp_path, scenarios, frameworks, framework=["six@1.16.0", "six@latest"], cpu="Nehalem")
    assert run(tmp_path, "sandbox").code == 0
    offline = ["unshare", "--map-root-user", "--net"]
    outcome = run(tmp_path, "sandbox", through=offline, env={"UV_HTTP_RETRIES": "0"})
    verdicts = {cell["axes"]["framework"]: cell["verdict"] for cell in outcome.cells}
    assert verdicts == {"six@1.16.0": "pass", "six@latest": "unavailable"}, outcome
    assert "stays as last resolved" in outcome.stdout


@pytest.mark.slow
def test_javacpps_unpacked_libraries_are_used_as_they_are(tmp_path):
    source = """
        public class Repro {
            public static void main(String[] args) throws Exception {
                org.tensorflow.TensorFlow.version();
                new ProcessBuilder("cat", "/proc/mounts").inheritIO().start().waitFor();
            }
        }
    """
    api = "org.tensorflow:tensorflow-core-api:0.3.2"
    maven = [api, f"{api}:linux-x86_64", "org.bytedeco:javacpp:1.5.4:linux-x86_64"]
    scenario = {"frameworks": "tf-java", "run": "Repro.java", "files": {"Repro.java": source}}
    frameworks = {"tf-java": {"maven": maven, "javacpp_cache": True}}
    write_project(
        tmp_path,
        {"s": scenario | {"expect": {"output": r"libtensorflow_cc\S+ \w+ ro"}}},
        frameworks,
        framework="tf-java@0.3.2",
        jdk=8,
    )
    assert run(tmp_path, "sandbox").cell("s")["verdict"] == "pass"
