"""Without its registry, a cell whose files may be out of date is never green. All others still are."""

import pytest
from staging import jvm_project, own_maven_repository, pip_project, publish_jar, rerun, serving
from support import hwmatrix, make_wheel, python, shell, write_files, write_project
from test_exact_jars import MINE, settings

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("cache")]

NO_NETWORK = ["unshare", "--map-root-user", "--net"]


def verdicts(folder, **options):
    outcome = hwmatrix("run", "--engine", "sandbox", cwd=folder, **options)
    return {cell["scenario"]: cell["verdict"] for cell in outcome.cells}


def test_a_candidate_that_cannot_be_looked_up_is_unavailable_unless_it_fails_or_is_locked(tmp_path):
    make_wheel(tmp_path / "index" / "mine", "mine", {"mine.py": ""})
    scenarios = {"ok": shell("true"), "bad": shell("false"), "known": shell("exit 7", known={"exit_code": 7})}
    write_project(tmp_path, scenarios, {"py": {"pip": "mine==1.0"}})
    online = {"ok": "pass", "bad": "fail", "known": "known"}
    with serving(tmp_path / "index") as url:
        env = {"UV_DEFAULT_INDEX": url, "UV_HTTP_RETRIES": "0"}
        assert verdicts(tmp_path, env=env) == online
        assert hwmatrix("lock", cwd=tmp_path, env=env).code == 0
    assert verdicts(tmp_path, env=env) == online
    (tmp_path / "matrix.lock").unlink()
    for more in ({}, {"UV_OFFLINE": "1"}):
        assert verdicts(tmp_path, env=env | more) == {
            "ok": "unavailable",
            "bad": "fail",
            "known": "unavailable",
        }
    assert hwmatrix("signoff", cwd=tmp_path).code == 1


def test_pypi_is_not_asked_again_even_if_it_is_named(tmp_path):
    pip_project(tmp_path, "six==1.16.0", scenario=python("import six", frameworks="mine"))
    env = {"UV_DEFAULT_INDEX": "https://pypi.org/simple"}
    assert verdicts(tmp_path, env=env) == {"s": "pass"}
    assert verdicts(tmp_path, env=env, through=NO_NETWORK) == {"s": "pass"}


def test_check_does_not_pass_a_list_that_it_cannot_look_up(tmp_path):
    make_wheel(tmp_path / "index" / "mine", "mine", {"mine.py": ""})
    write_files(tmp_path, {"list.txt": "mine"})
    command = ("check", "-r", "list.txt", "--cpu", "host", "--engine", "sandbox")
    with serving(tmp_path / "index") as url:
        env = {"UV_DEFAULT_INDEX": url, "UV_HTTP_RETRIES": "0"}
        assert (outcome := hwmatrix(*command, cwd=tmp_path, env=env)).code == 0, outcome
    assert (outcome := hwmatrix(*command, cwd=tmp_path, env=env)).code == 3, outcome


def test_the_latest_conda_package_is_unavailable_and_a_pinned_one_passes(tmp_path):
    values, recipes = ["six@latest", "six@1.17.0"], {"six": {"conda": "six={version}"}}
    write_project(tmp_path, {"s": python("import six", frameworks="six")}, recipes, framework=values)
    assert hwmatrix("run", "--engine", "sandbox", cwd=tmp_path).code == 0
    outcome = hwmatrix("run", "--engine", "sandbox", cwd=tmp_path, through=NO_NETWORK)
    assert [outcome.cell("s", framework=value)["verdict"] for value in values] == ["unavailable", "pass"]


def test_a_snapshot_is_in_doubt_only_if_a_repository_may_have_a_newer_one(tmp_path):
    local = own_maven_repository(tmp_path / "m2")
    jar = publish_jar(local, "mine", "1.0-SNAPSHOT")
    write_files(jar.parent, {"_remote.repositories": f"{jar.name}>=\n{jar.stem}.pom>=\n"})
    jvm_project(tmp_path, {"maven": f"{MINE}:1.0-SNAPSHOT"})
    env = {"MAVEN_OPTS": f"-Dmaven.repo.local={local}"}
    assert rerun(tmp_path, MAVEN_ARGS="--offline", **env)["verdict"] == "pass"
    with serving(tmp_path) as gone:
        write_files(tmp_path, {".mvn/maven.config": "-s own.xml -Pcandidate", "own.xml": settings(gone)})
    assert rerun(tmp_path, **env)["verdict"] == "unavailable"
