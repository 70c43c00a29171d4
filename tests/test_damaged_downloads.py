"""Damage in a download cache never reaches a layer."""

import base64
import hashlib
import shutil
import zipfile

import pytest
from staging import jvm_project, own_maven_repository, pip_project, publish_jar, rerun, serving, sha256
from support import make_wheel, python, run, write_files, write_project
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


def wheel_with_record(folder, code, recorded):
    """Make a wheel with one module, whose RECORD gives the hash of the `recorded` text."""
    digest = base64.urlsafe_b64encode(hashlib.sha256(recorded.encode()).digest()).decode().rstrip("=")
    plain = make_wheel(folder / "plain", "mine", {"mine.py": code})
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(folder / plain.name, "w") as wheel:
        for name in source.namelist():
            wheel.writestr(name, f"mine.py,sha256={digest},\n" if "RECORD" in name else source.read(name))


def output_after_damage(folder, cache, download, word):
    """Change a word in a cached download but not its size, and have the layer built as if it were new."""
    assert word in rerun(folder)["output"]
    (file,) = cache.glob(download)
    file.write_text(file.read_text().replace(word, word.upper()))
    shutil.rmtree(next(cache.glob("layers/wheels-*")))
    return run(folder, "sandbox").cell("s")["output"]


def test_a_damaged_wheel_is_unpacked_again_even_for_a_new_layer(tmp_path, cache):
    wheel_with_record(pip_project(tmp_path, "*.whl"), "WORD = 'whole'", "WORD = 'whole'")
    assert output_after_damage(tmp_path, cache, "downloads/uv/archive*/*/mine.py", "whole") == "whole\n"


def test_a_damaged_conda_package_is_fetched_again_even_for_a_new_layer(tmp_path, cache):
    write_project(tmp_path, {"s": SHOWS_SIX}, {"mine": {"conda": "six"}}, framework="mine")
    download = "downloads/conda/packages/six-*/**/six.py"
    assert output_after_damage(tmp_path, cache, download, "Benjamin") == "Benjamin\n"


def test_a_wheel_whose_own_record_is_wrong_still_installs(tmp_path, cache):
    wheel_with_record(pip_project(tmp_path, "*.whl"), "WORD = 'edited'", "WORD = 'first'")
    cell = rerun(tmp_path)
    assert cell["output"] == "edited\n", cell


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
