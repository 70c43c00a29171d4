"""The pipelines that `init --ci` writes pass their linters, and their commands give a true verdict."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import CHECKOUT, hwmatrix, shell, write_files, write_project

from hwmatrix.commands.init.pipelines import PIPELINES, groovy_string
from hwmatrix.commands.init.writing import scaffold

SOURCE = "git+https://example.org/it's/$hwmatrix@v1"


def check_schema(schema, *files):
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", f"vendor.{schema}", *files]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


def written(folder, ci):
    list(scaffold(write_files(folder, {"pyproject.toml": '[project]\nname = "mine"\n'}), SOURCE, ci))
    return folder / PIPELINES[ci].path


def test_the_files_fit_their_schemas(tmp_path):
    check_schema("github-workflows", written(tmp_path, "github"))
    check_schema("gitlab-ci", written(tmp_path, "gitlab"))
    check_schema("github-actions", CHECKOUT / "action.yml")


@pytest.mark.engine
def test_actionlint_accepts_both_workflows(tmp_path, actionlint):
    list(scaffold(tmp_path / "plain", SOURCE))
    files = [written(tmp_path / "whole", "github"), tmp_path / "plain" / PIPELINES["github"].path]
    done = subprocess.run([actionlint, *files], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout


def test_the_source_stays_text(tmp_path):
    assert groovy_string("a'b\\${c}\n") == r"'a\'b\\${c}\n'"
    assert r"it\'s/$hwmatrix@v1'" in written(tmp_path, "jenkins").read_text()
    assert "it's/$$hwmatrix@v1" in written(tmp_path, "gitlab").read_text()


@pytest.mark.parametrize("ci", PIPELINES)
def test_a_pipeline_of_the_users_is_kept_and_the_next_step_named(ci, tmp_path):
    pipeline = PIPELINES[ci]
    write_files(tmp_path, {pipeline.path: "mine\n"})
    assert pipeline.how_to_attach in list(scaffold(tmp_path, SOURCE, ci))
    assert (tmp_path / pipeline.path).read_text() == "mine\n"
    assert not pipeline.other_path or "hwmatrix signoff" in (tmp_path / pipeline.other_path).read_text()


def test_a_second_init_writes_nothing(tmp_path):
    first, second = (hwmatrix("init", "--ci", "gitlab", "--source", SOURCE, cwd=tmp_path) for _ in range(2))
    assert ("wrote .gitlab-ci.yml" in first.stdout, "wrote" in second.stdout) == (True, False)
    assert not (tmp_path / ".github").exists()


def test_two_uses_of_the_action_get_two_names(tmp_path):
    steps = yaml.safe_load((CHECKOUT / "action.yml").read_bytes())["runs"]["steps"]
    (step,) = (step for step in steps if step.get("id") == "other")
    env = {**os.environ, "SHARD": "1/2", "GITHUB_OUTPUT": str(tmp_path / "output")}
    for _ in range(2):
        subprocess.run(["bash", "-ec", step["run"]], env=env, check=True, timeout=30)
    assert len(set(re.findall(r"^suffix=1-2-[0-9a-f]{8}$", (tmp_path / "output").read_text(), re.M))) == 2


class Jobs:
    """Runs each job's commands in a new clone of a project whose one scenario needs a file from the build."""

    BUILD = "mkdir out && printf '#!/bin/sh\\n# %s\\n' $RANDOM$RANDOM > out/tool && chmod +x out/tool"

    def __init__(self, folder, ci):
        self.folder, self.count = folder, 0
        project = folder / "project"
        self.text = written(folder / "template", ci).read_text()
        scenarios = {"s": shell("tool", frameworks=["tool"])}
        write_project(project, scenarios, {"tool": {"files": ["out/tool"]}}, framework="tool")
        write_files(project, {".gitignore": "out\n"})
        commit = "git init -q && git add . && git -c user.name=t -c user.email=t@example.org commit -qm t"
        subprocess.run(commit, shell=True, cwd=project, check=True, timeout=60)

    def new(self):
        self.count += 1
        (self.folder / f"temp-{self.count}").mkdir()
        checkout = shutil.copytree(self.folder / "project", self.folder / f"job-{self.count}")
        return checkout, self.folder / f"temp-{self.count}"

    def run(self, lines, checkout, **variables):
        lines = [self.BUILD if "pip wheel" in line else line for line in lines]
        script = "\n".join(line for line in lines if not re.search("apt-get|pipx|-m venv", line))
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = {**os.environ, "PATH": path, "HWMATRIX_ENGINE": "sandbox", **variables}
        command = ["bash", "-eo", "pipefail", "-c", script]
        done = subprocess.run(command, cwd=checkout, env=env, capture_output=True, text=True, timeout=900)
        return done.returncode, done.stdout + done.stderr


def decision(checkout):
    return json.loads((checkout / "reports" / "signoff.json").read_bytes())["decision"]


@pytest.mark.engine
def test_the_github_jobs_end_in_a_go(tmp_path, cache):
    jobs = Jobs(tmp_path, "github")

    def run_job(name, given, **variables):
        checkout, temp = jobs.new()
        given(checkout, temp)
        steps = yaml.safe_load(jobs.text)["jobs"][name]["steps"]
        variables |= {"RUNNER_TEMP": str(temp), "GITHUB_OUTPUT": str(temp / "output"), "HWMATRIX": ""}
        code, log = jobs.run([step["run"] for step in steps if "run" in step], checkout, **variables)
        assert code == 0, log
        return checkout, temp

    _, built = run_job("build", lambda *_: None)
    assert 'shards=["1/1"]' in (built / "output").read_text()
    archive = built / "hwmatrix-built.tar"
    shard, _ = run_job("shard", lambda checkout, _: shutil.copy(archive, checkout), SHARD="1/1")

    def download(checkout, temp):
        shutil.copy(archive, checkout)
        shutil.copytree(shard / "reports", temp / "shards" / "hwmatrix-shard-0")

    assert decision(run_job("report", download)[0]) == "GO"


@pytest.mark.engine
@pytest.mark.slow
def test_the_gitlab_jobs_end_in_a_go_unless_a_shard_is_lost(tmp_path, cache):
    jobs = Jobs(tmp_path, "gitlab")
    pipeline = yaml.safe_load(jobs.text)

    def run_job(name, artifacts, **variables):
        checkout, temp = jobs.new()
        for artifact in artifacts:
            subprocess.run(["cp", "-a", artifact, checkout], check=True, timeout=60)
        if name != "report":
            shutil.copytree(cache / "layers", checkout / ".hwmatrix-layers", symlinks=True)
        lines = pipeline[".hwmatrix"]["before_script"] + pipeline[f"hwmatrix-{name}"]["script"]
        return checkout, *jobs.run(lines, checkout, HWMATRIX_CACHE=str(temp), **variables)

    built, code, log = run_job("build", [])
    assert code == 0, log
    archive = built / "hwmatrix-built.tar"
    shards = [
        run_job("shard", [archive], CI_NODE_INDEX=index, CI_NODE_TOTAL="2")[0] / "hwmatrix-shards"
        for index in "12"
    ]
    checkout, code, log = run_job("report", [archive, *shards])
    assert (code, decision(checkout)) == (0, "GO"), log
    assert (checkout / pipeline["hwmatrix-report"]["artifacts"]["reports"]["junit"]).exists()
    checkout, code, log = run_job("report", [archive, shards[1]])
    assert (code, decision(checkout)) == (1, "NO-GO"), log
