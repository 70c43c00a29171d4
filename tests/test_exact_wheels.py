"""A cell runs exactly the wheels that the matrix names, whatever the host's settings and the cache hold."""

import hashlib
import json
import os
import tempfile
from pathlib import Path

import pytest
from staging import pip_project, rerun, serving, sha256
from support import hwmatrix, make_wheel, python, write_files

pytestmark = [pytest.mark.engine, pytest.mark.usefixtures("cache")]


def stage(folder, word, version="1.0", **options):
    """Publish a wheel. Its time is always the same, as after a reproducible build."""
    wheel = make_wheel(folder, "mine", {"mine.py": f"WORD = {word!r}"}, version, **options)
    os.utime(wheel, (1e9, 1e9))
    return wheel


REACHES_LINKS = 'no-index = true\nfind-links = ["links"]\n'
OVERRIDES = 'override-dependencies = ["mine==1.0"]\n'
AMBIENT = {
    "pyproject": ({"pyproject.toml": f"[tool.uv]\n{REACHES_LINKS}{OVERRIDES}"}, {}),
    "pip table": ({"uv.toml": f'[pip]\n{REACHES_LINKS}resolution = "lowest"'}, {}),
    "user's file": ({"uv/uv.toml": REACHES_LINKS.replace('"links', '"../links') + OVERRIDES}, {}),
    "named file": ({"own.toml": REACHES_LINKS + OVERRIDES}, {"UV_CONFIG_FILE": "own.toml"}),
    "variables": (
        {"uv.toml": "no-index = true", "old.txt": "mine==1.0"},
        {"UV_FIND_LINKS": "links", "UV_OVERRIDE": "old.txt", "UV_VENV_SEED": "1", "PYTHONOPTIMIZE": "2"},
    ),
}


@pytest.mark.parametrize("place", AMBIENT)
def test_settings_reach_the_registry_and_change_nothing_else(tmp_path, place):
    files, env = AMBIENT[place]
    stage(tmp_path / "links", "old", "1.0")
    stage(tmp_path / "links", "new", "2.0")
    write_files(pip_project(tmp_path, "mine>=1", "mine@2.0"), files)
    cell = rerun(tmp_path, XDG_CONFIG_HOME=str(tmp_path), **env)
    assert (cell["verdict"], cell["output"]) == ("pass", "new\n"), cell["reason"]


def test_the_installed_version_must_be_that_of_the_label(tmp_path):
    stage(tmp_path / "dist", "one", "1.2.3")
    pip_project(tmp_path, "dist/*.whl", ["mine@1.2.3", "mine@1.2", "mine@candidate", "mine@1.3"])
    cells = hwmatrix("run", "--engine", "sandbox", cwd=tmp_path).cells
    assert [cell["axes"]["framework"] for cell in cells if cell["verdict"] != "pass"] == ["mine@1.3"]
    assert "labelled mine@1.3, but its recipe installs mine 1.2.3" in str(cells)


def test_several_fitting_wheels_are_an_error_and_one_with_several_tags_is_not(tmp_path):
    pip_project(tmp_path, "dist/**/*.whl")
    repaired = stage(tmp_path / "dist", "one", tag="py3-none-manylinux_2_17_x86_64.manylinux2014_x86_64")
    stage(tmp_path / "dist", "arm", tag="py3-none-manylinux2014_aarch64")
    assert rerun(tmp_path)["output"] == "one\n"
    for folder, tag in (("dist", "py3-none-linux_x86_64"), ("dist/old", repaired.stem.split("-", 2)[2])):
        rival = stage(tmp_path / folder, "two", tag=tag)
        cell = rerun(tmp_path)
        assert cell["verdict"] == "error"
        assert f"dist/{repaired.name}" in cell["reason"]
        assert f"{folder}/{rival.name}" in cell["reason"]
        rival.unlink()


@pytest.mark.parametrize("place", ["file URL", "direct URL", "find-links", "local index", "index"])
def test_a_candidate_staged_again_is_installed_again(tmp_path, place):
    index = tmp_path / "index"
    wheel = stage(index / "mine", "one")
    write_files(index, {"mine/index.html": f'<a href="{wheel.name}">{wheel.name}</a>'})
    with serving(index, login="user:secret") as url:
        requirement, settings = {
            "file URL": (f"mine @ {wheel.as_uri()}", ""),
            "direct URL": (f"mine @ {url}/mine/{wheel.name}", ""),
            "find-links": ("mine==1.0", 'no-index = true\nfind-links = ["index/mine"]'),
            "local index": ("mine==1.0", 'index = [{url = "index", default = true}]'),
            "index": ("mine==1.0", f'index-url = "{url}"'),
        }[place]
        write_files(pip_project(tmp_path, requirement), {"uv.toml": settings})
        for word in ("one", "two"):
            stage(index / "mine", word)
            cell = rerun(tmp_path)
            assert cell["output"] == f"{word}\n", cell["reason"]
            assert cell["resolved"]["mine"]["sha256"] == sha256(wheel)
        assert cell["resolved"]["mine"]["file"] == wheel.name
        unchanged = hwmatrix("run", "--engine", "sandbox", cwd=tmp_path)
        assert (unchanged.cell("s")["cached"], unchanged.cell("s")["notes"]) == (True, [])
        assert "Built" not in unchanged.stdout
        assert "secret" not in json.dumps(unchanged.results)


def test_the_digest_is_true_where_the_index_publishes_only_an_md5(tmp_path):
    wheel = stage(tmp_path / "index" / "mine", "one")
    link = f'<a href="{wheel.name}#md5={hashlib.md5(wheel.read_bytes()).hexdigest()}">{wheel.name}</a>'
    write_files(pip_project(tmp_path, "mine"), {"index/mine/index.html": link})
    with serving(tmp_path / "index") as url:
        cell = rerun(tmp_path, UV_DEFAULT_INDEX=url)
    assert (cell["output"], cell["resolved"]["mine"]["sha256"]) == ("one\n", sha256(wheel))


def test_another_staging_folder_or_a_later_build_of_the_version_is_noticed(tmp_path):
    write_files(pip_project(tmp_path, "mine==1.0"), {"uv.toml": "no-index = true"})
    for word in ("one", "two"):
        stage(tmp_path / word, word)
        assert rerun(tmp_path, UV_FIND_LINKS=word)["output"] == f"{word}\n"
    stage(tmp_path / "two", "three", tag="py3-none-manylinux2014_x86_64")
    assert rerun(tmp_path, UV_FIND_LINKS="two")["output"] == "three\n"


def test_a_lock_refuses_a_candidate_that_was_staged_again(tmp_path):
    write_files(pip_project(tmp_path, "mine==1.0"), {"uv.toml": REACHES_LINKS})
    stage(tmp_path / "links", "one")
    assert hwmatrix("lock", cwd=tmp_path).code == 0
    stage(tmp_path / "links", "two")
    assert "mine is not what the lock file holds" in rerun(tmp_path)["reason"]


def test_a_fallback_is_noted_in_each_run_that_it_happens_in_and_in_no_other(tmp_path):
    pip_project(tmp_path, "mine=={version}", "mine@latest")
    stage(tmp_path / "index" / "mine", "one")
    with serving(tmp_path / "index") as gone:
        assert rerun(tmp_path, UV_DEFAULT_INDEX=gone)["output"] == "one\n"
    offline = {"UV_DEFAULT_INDEX": gone, "UV_HTTP_RETRIES": "0"}
    restored = rerun(tmp_path, **offline)
    assert (restored["cached"], restored["verdict"]) == (True, "unavailable")
    assert "stays as last resolved" in restored["reason"]

    pip_project(tmp_path, "mine=={version}", "mine@latest", python("pass", frameworks="mine"))
    stored = rerun(tmp_path, **offline)
    assert (stored["cached"], len(stored["notes"])) == (False, 1)
    with serving(tmp_path / "index") as back:
        restored = rerun(tmp_path, UV_DEFAULT_INDEX=back)
    assert (restored["cached"], restored["verdict"], restored["notes"]) == (True, "pass", [])


def test_a_new_release_that_will_not_install_is_no_reason_to_fall_back(tmp_path):
    write_files(pip_project(tmp_path, "mine=={version}", "mine@latest"), {"uv.toml": REACHES_LINKS})
    stage(tmp_path / "links", "one")
    assert rerun(tmp_path)["verdict"] == "pass"
    make_wheel(tmp_path / "links", "mine", {"mine-2.0.data/nowhere/x": ""}, "2.0")
    assert rerun(tmp_path)["verdict"] == "error"


def test_a_wheel_that_changes_during_the_build_is_an_error(tmp_path):
    """The index is asked after the wheel was hashed, and answers by replacing the wheel."""
    pip_project(tmp_path, ["dist/*.whl", "other"])
    wheel = stage(tmp_path / "dist", "one")
    make_wheel(tmp_path / "index" / "other", "other", {"other.py": ""})

    def replace_wheel():
        # uv may be reading the wheel just now, and must not find half of one.
        stage(Path(tempfile.mkdtemp(dir=tmp_path)), "two").replace(wheel)

    with serving(tmp_path / "index", on_request=replace_wheel) as url:
        cell = rerun(tmp_path, UV_DEFAULT_INDEX=url)
    assert cell["verdict"] == "error", cell
    assert "changed while it was being installed" in cell["reason"] or "Hash mismatch" in cell["reason"]
