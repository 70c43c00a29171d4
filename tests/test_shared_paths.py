"""One package never silently replaces or hides the code of another."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from staging import make_jar, own_maven_repository, publish_jar
from support import make_wheel, run, shell, write_files, write_project

from hwmatrix.errors import CellError

PKGUTIL = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n"
SETUPTOOLS = '''"""A namespace."""
try:
    import pkg_resources  # The older way.
    pkg_resources.declare_namespace(__name__)
except ImportError:
    import pkgutil
    __path__ = pkgutil.extend_path(__path__, __name__)
'''
LEFTOVERS = ("tests/__init__.py", "tests/test_a.py", "LICENSE", "README.md", "space/py.typed", "__init__.py")

# Each case has the files of the user's wheel, those of its dependency, and what the error says.
WHEELS = {
    "module": ({"six.py": "A = 1"}, {"six.py": "A = 2"}, "write different bytes to six.py"),
    "init": ({"space/__init__.py": "A = 1"}, {"space/__init__.py": PKGUTIL}, "bytes to space/__init__.py"),
    "script": (
        {"script-1.0.dist-info/entry_points.txt": "[console_scripts]\nnews = one:main"},
        {"under_script-1.0.data/scripts/news": "#!/bin/sh\n"},
        "write different bytes to bin/news",
    ),
    "package": ({"six.py": ""}, {"six/__init__.py": ""}, "both have the module six"),
    "extension": ({"a/b.py": ""}, {"a/b.abi3.so": ""}, "both have the module a.b"),
    "sound": (
        {"space/__init__.py": PKGUTIL, "space/a.py": "", "same.py": "A = 1", "bare/a.py": ""}
        | dict.fromkeys(LEFTOVERS, "A = 1"),
        {"space/__init__.py": SETUPTOOLS, "space/b.py": "", "same.py": "A = 1", "bare/b.py": ""}
        | dict.fromkeys(LEFTOVERS, "A = 2"),
        None,
    ),
}


def cells_of(folder, recipes, **options):
    write_project(folder, {"s": shell("true", frameworks="*")}, recipes, framework=list(recipes), jdk=8)
    return {cell["axes"]["framework"]: cell for cell in run(folder, "sandbox", **options).cells}


@pytest.fixture(scope="module")
def wheel_cells(common_layers, tmp_path_factory):
    folder = write_files(
        tmp_path_factory.mktemp("wheels"), {"uv.toml": 'no-index = true\nfind-links = ["x"]'}
    )
    for name, (own, other, _) in WHEELS.items():
        make_wheel(folder, name, own, fields=f"Requires-Dist: under_{name}\n")
        make_wheel(folder / "x", f"under_{name}", other)
    return cells_of(folder, {name: {"pip": f"{name}-*.whl"} for name in WHEELS})


@pytest.mark.engine
@pytest.mark.parametrize("name", WHEELS)
def test_two_wheels_in_each_others_way_are_an_error_that_names_both(wheel_cells, name):
    cell, words = wheel_cells[name], WHEELS[name][-1]
    assert cell["verdict"] == ("error" if words else "pass"), cell["reason"]
    for text in (words, f" {name}-1.0-", f" under_{name}-1.0-") if words else ():
        assert text in cell["reason"]


@pytest.mark.engine
def test_published_packages_are_held_to_the_same_rule(tmp_path):
    make_wheel(tmp_path, "mine", {"six.py": "MINE = True"})
    recipes = {
        "by-pip": {"pip": ["*.whl", "six"]},
        "by-conda": {"pip": "*.whl", "conda": "six"},
        "sound": {"pip": ["pytest", "py", "backports.tarfile", "backports.weakref", "jaraco.classes"]},
    }
    cells = cells_of(tmp_path, recipes)
    assert cells.pop("sound")["verdict"] == "pass"
    for cell in cells.values():
        assert cell["verdict"] == "error"
        assert all(text in cell["reason"] for text in ("mine-1.0", "six-1.", "different bytes to six.py"))


@pytest.mark.engine
def test_a_jar_that_hides_the_code_of_your_jar_is_an_error(tmp_path):
    common = ("module-info.class", "javax/inject/Named.class", "META-INF/LICENSE", "log4j.properties")
    for folder, members in {"class": ["a/A.class"], "library": ["linux/liba.so"], "sound": common}.items():
        for name in ("first", "second"):
            make_jar(tmp_path / folder / f"{name}.jar", *members)
    for name in ("copy", "original"):
        make_jar(tmp_path / "sound" / f"{name}.jar", "a/A.class", word="the same")
    cells = cells_of(tmp_path, {name: {"jars": f"{name}/*.jar"} for name in ("class", "library", "sound")})
    assert cells.pop("sound")["verdict"] == "pass"
    for name, cell in cells.items():
        assert f"{name}/first.jar and {name}/second.jar have different bytes" in str(cell["reason"])


@pytest.mark.engine
def test_a_native_library_of_a_named_artifact_may_not_be_hidden(tmp_path, cache):
    local = own_maven_repository(tmp_path / "m2")
    for name in ("cpu", "gpu"):
        jar = make_jar(publish_jar(local, name), "linux/liba.so")
        jar.with_suffix(".jar.sha1").unlink()
    recipes = {"both": {"maven": ["staged.example:cpu:1.0", "staged.example:gpu:1.0"]}}
    cell = cells_of(tmp_path, recipes, env={"MAVEN_OPTS": f"-Dmaven.repo.local={local}"})["both"]
    assert "cpu-1.0.jar and gpu-1.0.jar have different bytes for linux/liba.so" in str(cell["reason"])


@given(
    st.lists(st.dictionaries(st.sampled_from(["a.py", "b/c.py", "d.so"]), st.sampled_from("xy")), max_size=3)
)
def test_packages_conflict_exactly_if_a_path_has_two_contents(tmp_path_factory, packages):
    from hwmatrix.runtimes.python.shared_paths import Writer, require_separate

    folder, site = (
        write_files(tmp_path_factory.getbasetemp(), {"x": "x", "y": "y"}),
        "lib/python3/site-packages",
    )
    places = [{f"{site}/{path}": folder / text for path, text in files.items()} for files in packages]
    writers = [Writer(str(n), str(n), list(each), each.get) for n, each in enumerate(places)]
    written = {item for files in packages for item in files.items()}
    if len(written) > len(dict(written)):
        with pytest.raises(CellError, match="write different bytes"):
            require_separate(writers)
    else:
        require_separate(writers)
