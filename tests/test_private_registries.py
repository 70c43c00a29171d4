"""A registry that refuses is reported as that, and credentials reach no log, report or lock file."""

import random

import pytest
from staging import jvm_project, own_maven_repository, pip_project, publish_jar, serving
from support import hwmatrix, make_wheel, write_files

from hwmatrix.credentials import argument_without_credentials, without_credentials

SECRET = "s3cr3t"


@pytest.fixture
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    wheel = make_wheel(folder / "mine", "mine", {"mine.py": "WORD = 'one'"})
    return write_files(folder, {"mine/index.html": f'<a href="{wheel.name}?sig={SECRET}">{wheel.name}</a>'})


def verbosely(folder, *arguments, **env):
    """Run a command, and check that neither its output nor its results or lock hold the secret."""
    outcome = hwmatrix("--verbose", *arguments, cwd=folder, env=env)
    files = {*folder.glob("matrix.lock"), *folder.glob("reports/**/*"), *folder.glob("cache/results/**/*")}
    written = [path.read_text() for path in files if path.is_file()]
    assert [line for text in (repr(outcome), *written) for line in text.splitlines() if SECRET in line] == []
    return outcome


def run(folder, **env):
    return verbosely(folder, "run", "--engine", "sandbox", **env)


@pytest.mark.engine
@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize(("status", "place"), [(401, "index"), (403, "index"), (403, "direct URL")])
def test_a_refusal_is_not_a_missing_package(tmp_path, index, status, place):
    with serving(index, login="user:right", refusal=status) as url:
        url = url.replace("right", SECRET)
        direct = f"mine @ {url}/mine/mine-1.0-py3-none-any.whl?token={SECRET}"
        pip_project(tmp_path, "mine==1.0" if place == "index" else direct)
        outcome = run(tmp_path, UV_DEFAULT_INDEX=url)
    reason = outcome.cell("s")["reason"]
    assert outcome.code == 3
    assert f"refused access with HTTP {status}" in reason
    assert "127.0.0.1" in reason
    assert "exclude" not in reason


@pytest.mark.engine
@pytest.mark.usefixtures("cache")
def test_an_expired_password_does_not_leave_the_old_candidate_green(tmp_path, index):
    pip_project(tmp_path, "mine==1.0")
    with serving(index, login=f"user:{SECRET}") as url:
        assert verbosely(tmp_path, "lock", UV_DEFAULT_INDEX=url).code == 0
        assert "pypi:mine" in (tmp_path / "matrix.lock").read_text()
        assert run(tmp_path, UV_DEFAULT_INDEX=url).cell("s")["verdict"] == "pass"
        expired = run(tmp_path, UV_DEFAULT_INDEX=url.replace(SECRET, "old")).cell("s")
    assert expired["verdict"] == "error"
    assert "HTTP 401" in expired["reason"]


@pytest.mark.engine
@pytest.mark.usefixtures("cache")
def test_check_reports_a_refusal(tmp_path, index):
    with serving(index, login="user:right") as url:
        outcome = verbosely(tmp_path, "check", "mine", UV_DEFAULT_INDEX=url.replace("right", SECRET))
    assert outcome.code == 3
    assert "HTTP 401" in repr(outcome)


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.usefixtures("cache")
def test_maven_reports_a_refusal_without_the_password(tmp_path):
    jvm_project(tmp_path, {"maven": "staged.example:mine:1.0"})
    publish_jar(tmp_path / "staging", "mine")
    with serving(tmp_path / "staging", login="user:right") as url:
        settings = f"""<settings>
          <servers><server><id>own</id><username>user</username><password>${{word}}</password></server></servers>
          <profiles><profile><id>own</id><repositories>
            <repository><id>own</id><url>{url.replace("right", SECRET)}</url></repository>
          </repositories></profile></profiles>
        </settings>"""
        options = f"-s own.xml\n-Pown\n-Dword={SECRET}\n-Dhttps.proxyPassword={SECRET}"
        write_files(tmp_path, {"own.xml": settings, ".mvn/maven.config": options})
        repository = own_maven_repository(tmp_path.with_name(f"{tmp_path.name}-m2"))
        outcome = run(tmp_path, MAVEN_OPTS=f"-Dmaven.repo.local={repository}")
    assert "refused access with HTTP 401" in outcome.cell("s")["reason"]


def test_no_spelling_of_a_url_keeps_its_secret():
    choose = random.Random(0).choice
    for _ in range(500):
        login = choose(["", f"{SECRET}@", f"me:{SECRET}@", f"me@corp:a%2F{SECRET}@", f"me:a@{SECRET}@"])
        path = choose(["/simple", f"/t/{SECRET}/channel", f"/a.whl?x=1&sig={SECRET}#sha256=00"])
        frame = choose(["{}", "for url ({})", "`a @ {}`", "--index={}", "from/to own ({}): failed"])
        text = without_credentials(frame.format(f"{choose(['https', 'socks5'])}://{login}host.example{path}"))
        assert SECRET not in text
        assert "host.example" in text


@pytest.mark.parametrize(
    "text", ["numpy@2.3", "file:///t/x/a.whl", "https://host.example/a@1/b#sha256=00", "-Dkey=value"]
)
def test_other_text_is_left_alone(text):
    assert argument_without_credentials(text) == text
