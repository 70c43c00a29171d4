"""A cached layer is reused only while it is whole, and while the code that built it is the same."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from staging import pip_project, rerun
from support import hwmatrix, link_cache, make_wheel, python, run, shell, write_project

import hwmatrix as package
from hwmatrix.base.workspace import Workspace


@pytest.fixture
def project(tmp_path):
    make_wheel(tmp_path, "mine", {"mine/__init__.py": "", "mine/fast.py": "WORD = 'fast'"})
    code = "try: from mine.fast import WORD\nexcept ImportError: WORD = 'slow'\nprint(WORD)"
    return pip_project(tmp_path, "*.whl", scenario=python(code, frameworks="mine"))


@pytest.mark.engine
def test_a_damaged_layer_is_rebuilt_and_left_in_place_for_a_run_that_uses_it(project, cache):
    assert rerun(project)["output"] == "fast\n"
    (first,) = cache.glob("layers/wheels-*")
    next(first.rglob("fast.py")).unlink()
    with Workspace() as other_run:
        other_run.claim(first.name.rpartition("-")[0])
        repaired = rerun(project)
        assert (repaired["output"], repaired["cached"], first.exists()) == ("fast\n", False, True)
        assert rerun(project)["cached"]

    for name in ("fast.py", "manifest.json"):
        (layer,) = set(cache.glob("layers/wheels-*")) - {first}
        next(layer.rglob(name)).write_text("")
        assert run(project, "sandbox").cell("s")["output"] == "fast\n"
        assert (first.exists(), layer.exists()) == (False, False)


@pytest.mark.engine
@pytest.mark.slow
def test_a_docker_image_is_not_made_from_a_damaged_layer(common_layers, tmp_path):
    cache = link_cache(tmp_path / "cache", without="jdk-* classes-*")
    write_project(
        tmp_path, {"s": shell("test -x /opt/runtime/bin/jar", frameworks="jvm")}, framework="jvm", jdk=8
    )
    env = {"HWMATRIX_CACHE": str(cache)}
    assert hwmatrix("build", "--engine", "sandbox", cwd=tmp_path, env=env).code == 0
    next(cache.glob("layers/jdk-*/files/bin/jar")).unlink()
    outcome = run(tmp_path, "docker", env=env)
    assert (outcome.code, "Built openjdk 8" in outcome.stdout, "Built the image" in outcome.stdout) == (
        0,
        1,
        1,
    )


@pytest.mark.engine
def test_changing_a_builder_rebuilds_its_layers_alone(project, cache):
    copy = shutil.copytree(Path(package.__file__).parent, project / "src" / "hwmatrix")

    def built_after_adding(line):
        with next(copy.rglob("wheels.py")).open("a") as module:
            module.write(f"{line}\n")
        outcome = hwmatrix("build", "--engine", "sandbox", cwd=project, env={"PYTHONPATH": str(copy.parent)})
        assert outcome.code == 0, outcome
        return [line.split()[1] for line in outcome.stdout.splitlines() if line.startswith("Built ")]

    assert "mine" in built_after_adding("")
    assert built_after_adding("# A comment.") == []
    assert [name for name in built_after_adding("CHANGED = True") if name != "the"] == ["mine"]


releases = st.lists(st.integers(0, 12), min_size=1, max_size=3)


@given(releases, releases, st.sampled_from(["", "+cpu", ".post1", "-jre", ".Final"]))
def test_a_label_fits_the_versions_that_start_with_its_numbers(label, version, suffix):
    from hwmatrix.runtimes.label import is_version_of

    fits = is_version_of(".".join(map(str, label)), ".".join(map(str, version)) + suffix)
    if version[: len(label)] == label:
        assert fits
    elif [*version, 0, 0][: len(label)] != label:
        assert not fits
