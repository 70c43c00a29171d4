"""A suite's copy of the project never supplies what the wheel or the jar leaves out."""

import shutil
import subprocess
import zipfile

import pytest
from support import make_wheel, run, write_files, write_project

from hwmatrix.base.progress import Progress
from hwmatrix.runner.cell_runner import open_store
from hwmatrix.runtimes.jvm.jdk import jdk_layer
from hwmatrix.runtimes.jvm.maven import MavenArtifact, resolve_jars
from hwmatrix.runtimes.package import uncached_build

pytestmark = pytest.mark.engine

SHIPPED = """
import importlib, importlib.util
def by_statement():
    from extra import ANSWER
def by_name():
    importlib.import_module("extra")
def load(name):
    return importlib.import_module(name)
def optional():
    try:
        import extra
    except ImportError:
        return "without"
def has_extra():
    return importlib.util.find_spec("extra") is not None
def configure():
    import local_settings
"""
EXTRA = {"extra/__init__.py": "ANSWER = 42"}
CHILD = "subprocess.run([sys.executable, '-c', 'import mylib; mylib.by_statement()'], check=True, env={})"

# Each case has the project's files, the body of its test, and more keys of its suite.
STAND_INS = {
    "loaded-first": (EXTRA, "import extra; mylib.by_statement()", {}),
    "by-name": (EXTRA, "mylib.by_name()", {}),
    "by-name-loaded-first": (EXTRA, "import extra; mylib.by_name()", {}),
    "bare-child": (EXTRA, CHILD, {}),
    "namespace": ({"extra/part.py": ""}, "mylib.by_name()", {}),
    "listed": (EXTRA, "mylib.by_statement()", {"files": "../../listed/extra"}),
    "other-folder": (
        {"code/extra/__init__.py": "ANSWER = 42"},
        "sys.path.append('code'); mylib.by_statement()",
        {},
    ),
}
SOUND = """
import mylib, sys, pytest
def test_an_optional_module_is_missing():
    assert (mylib.has_extra(), mylib.optional()) == (False, "without")
def test_the_tests_have_it():
    import extra, helpers.data
    assert (extra.ANSWER, mylib.optional()) == (42, "without")
def test_a_plugin_of_the_tests_loads():
    assert mylib.load("plugin") and mylib.load("helpers.data")
def test_the_tests_supply_a_module():
    mylib.configure()
def test_a_warning_still_points_at_the_import():
    with pytest.warns(UserWarning) as caught:
        import warns
    assert caught[0].filename == __file__
"""


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("projects")
    make_wheel(folder / "dist", "mylib", {"mylib/__init__.py": SHIPPED})
    projects = {
        name: (files | {"tests/test_it.py": f"import mylib, subprocess, sys\ndef test_it(): {body}"}, keys)
        for name, (files, body, keys) in STAND_INS.items()
    }
    helpers = dict.fromkeys(["plugin.py", "helpers/data.py", "tests/local_settings.py"], "")
    helpers["warns.py"] = "import warnings; warnings.warn('old', stacklevel=2)"
    projects["sound"] = (EXTRA | helpers | {"tests/test_it.py": SOUND}, {})
    scenarios = {}
    for name, (files, keys) in projects.items():
        write_files(folder / name, files | {"mylib/__init__.py": SHIPPED})
        places = {"project": f"../../{name}", "paths": f"../../{name}/tests"}
        scenarios[name] = {"suite": {"runner": "pytest", **places, **keys}}
    return run(write_project(folder, scenarios, {"py": {"pip": ["dist/*.whl", "pytest"]}}), "sandbox")


@pytest.mark.parametrize("name", STAND_INS)
def test_the_wheel_cannot_import_a_package_that_it_leaves_out(outcome, name):
    cell = outcome.cell(name)
    output = (outcome.reports / "cells" / cell["id"] / "output.log").read_text()
    assert (cell["verdict"], "It is only in the source tree" in output) == ("fail", True), output


def test_the_tests_keep_their_own_helpers(outcome):
    cell = outcome.cell("sound")
    assert (cell["verdict"], len(cell["tests"])) == ("pass", 5), cell["output"]


JAVA = {
    "app/Core.java": """package app; public class Core {
        public static String origin() { return "ORIGIN"; }
        public static int extra() { return extra.Part.answer(); }
    }""",
    "extra/Part.java": "package extra; public class Part { public static int answer() { return 42; } }",
    "app/Helper.java": 'package app; class Helper { static String expected() { return "jar"; } }',
    "app/CoreTest.java": """package app; import org.junit.jupiter.api.*; class CoreTest {
        @Test void origin() { Assertions.assertEquals(Helper.expected(), Core.origin()); }
        @Test void extra() { Core.extra(); }
    }""",
}


def test_the_class_folders_of_a_suite_neither_hide_nor_complete_the_jar(tmp_path):
    junit = "org.junit.platform:junit-platform-console-standalone:1.10.2"
    with open_store(Progress()) as layers:
        javac = jdk_layer(layers, "8").files / "bin" / "javac"
        (listed,) = resolve_jars(layers, uncached_build(layers), [MavenArtifact(artifact=junit)])
    for origin in ("jar", "mixed"):
        folder = write_files(
            tmp_path / origin, {n: text.replace("ORIGIN", origin) for n, text in JAVA.items()}
        )
        subprocess.run([javac, "-cp", listed["file"], *JAVA], cwd=folder, check=True, timeout=300)
    for name, members in {"whole": ["app/Core", "extra/Part"], "lacking": ["app/Core"]}.items():
        with zipfile.ZipFile(tmp_path / f"{name}.jar", "w") as jar:
            for member in members:
                jar.write(tmp_path / "jar" / f"{member}.class", f"{member}.class")
    shutil.copytree(tmp_path / "mixed", tmp_path / "main", ignore=shutil.ignore_patterns("*Test*", "Helper*"))
    shutil.copytree(tmp_path / "mixed", tmp_path / "test", ignore=shutil.ignore_patterns("Core.*", "extra"))
    scenarios = {
        name: {"frameworks": "*", "suite": {"runner": "junit", "paths": [f"../../{each}" for each in paths]}}
        for name, paths in {"mixed": ["mixed"], "apart": ["main", "test"]}.items()
    }
    recipes = {name: {"jars": f"{name}.jar", "maven": junit} for name in ("whole", "lacking")}
    cells = run(write_project(tmp_path, scenarios, recipes, framework=list(recipes), jdk=8), "sandbox").cells
    assert len(cells) == 4
    for cell in cells:
        failed = [test["message"] for test in cell["tests"] if test["outcome"] != "passed"]
        is_whole = cell["axes"]["framework"] == "whole"
        assert (cell["verdict"], len(cell["tests"])) == ("pass" if is_whole else "fail", 2), cell
        assert ["extra/Part" in message for message in failed] == [True] * (not is_whole)
