"""Damage in a download cache never reaches a layer."""

import shutil
import zipfile

import pytest
from staging import jvm_project, own_maven_repository, pip_project, publish_jar, rerun, serving, sha256
from support import make_wheel, python, write_files, write_project
from test_exact_jars import MINE, settings

pytestmark = pytest.mark.engine

SHOWS_SIX = python("import six; print(six.__author__[:8])", frameworks="mine")


def test_a_layer_is_not_repaired_from_a_cache_with_the_same_damage(tmp_path, cache):
    make_wheel(tmp_path, "mine", {"mine/__init__.py": "", "mine/fast.py": "WORD = 'fast'"})
    code = "try: from mine.fast import WORD\nexcept ImportError: WORD = 'slow'\nprint(WORD)"
    pip_project(tmp_path, "*.whl", scenario=python(code, frameworks="mine"))
    assert rerun(tmp_path)["output"] == "fast\n"
    copies = [*cache.glob("layers/wheels-*/**/fast.py"), *cache.glob("downloads/uv/archive*/*/mine/fast.py")]
    assert len(copies) == 2
    for copy in copies:
        copy.write_text("")
    assert rerun(tmp_path)["output"] == "fast\n"


@pytest.mark.parametrize("recipe", [{"pip": "six==1.16.0"}, {"conda": "six"}], ids=["uv", "conda"])
def test_a_damaged_download_is_fetched_again_even_for_a_new_layer(tmp_path, cache, recipe):
    write_project(tmp_path, {"s": SHOWS_SIX}, {"mine": recipe}, framework="mine")
    assert rerun(tmp_path)["output"] == "Benjamin\n"
    (download,) = cache.glob("downloads/*/[ap]*/*/**/six.py")
    download.write_text(download.read_text().replace("Benjamin", "Somebody"))
    shutil.rmtree(next(cache.glob("layers/wheels-*")))
    cell = rerun(tmp_path)
    assert cell["output"] == "Benjamin\n", cell


def test_a_wheel_whose_own_record_is_wrong_still_installs(tmp_path, cache):
    plain = make_wheel(tmp_path / "plain", "mine", {"mine.py": "WORD = 'edited'"})
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(tmp_path / plain.name, "w") as wheel:
        for name in source.namelist():
            wheel.writestr(name, f"mine.py,sha256={'A' * 43},15\n" if "RECORD" in name else source.read(name))
    cell = rerun(pip_project(tmp_path, "*.whl"))
    assert cell["output"] == "edited\n", cell


@pytest.mark.slow
def test_a_jar_that_is_damaged_in_mavens_repository_is_fetched_again(tmp_path, cache):
    local, jar = own_maven_repository(tmp_path / "m2"), publish_jar(tmp_path / "central", "mine")
    copy = publish_jar(local, "mine")
    copy.write_bytes(copy.read_bytes()[:40])
    jvm_project(tmp_path, {"maven": f"{MINE}:1.0"})
    with serving(tmp_path / "central") as url:
        write_files(tmp_path, {".mvn/maven.config": "-s own.xml -Pcandidate", "own.xml": settings(url)})
        cell = rerun(tmp_path, MAVEN_OPTS=f"-Dmaven.repo.local={local}")
    assert cell["resolved"].get(MINE, {}).get("sha256") == sha256(jar), cell["reason"]
    assert copy.stat().st_size == 40
