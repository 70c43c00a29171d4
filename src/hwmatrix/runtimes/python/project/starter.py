"""Recognises a Python project, and says what its first matrix holds."""

import json
import posixpath
import re
from dataclasses import replace
from pathlib import Path

from hwmatrix.runtimes.python.project.cibuildwheel import Cibuildwheel
from hwmatrix.runtimes.python.project.dependencies import dependencies
from hwmatrix.runtimes.python.project.invocations import Invocation, find_invocations
from hwmatrix.runtimes.python.project.metadata import PythonProject
from hwmatrix.runtimes.python.project.pytest_config import find_pytest_config, needed_plugins
from hwmatrix.runtimes.python.project.requirements import TestRequirements
from hwmatrix.runtimes.python.project.settings import read_settings
from hwmatrix.runtimes.starter import (
    Starter,
    StarterScenario,
    framework_name,
    loading_scenario,
    suite_scenario,
)

_BUILD = ["python", "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", "."]
_DISCOVERY_FILE = "scenarios/_build/setuptools.cfg"
_DISCOVERY_NOTE = (
    "setuptools would take scenarios/ and reports/ for packages, so the recipe's `build` names yours in"
    f" {_DISCOVERY_FILE}. For your own builds, list them under [tool.setuptools] in pyproject.toml."
)
_LAYOUT_KEYS = ("packages", "py_modules", "package_dir")
_IMPORTS_A_MODULE = '''\
"""An import is weak evidence. Add calls that reach the native code."""

import importlib

module = importlib.import_module({})
print("loaded", module.__name__)
'''
_IMPORTS_A_WHEEL = '''\
"""An import is weak evidence. Add calls that reach the native code."""

import importlib.metadata

files = importlib.metadata.files({})
names = {{file.parts[0].partition(".")[0] for file in files if file.suffix in (".py", ".so")}}
for name in sorted(filter(str.isidentifier, names - {{"test", "tests"}})):
    print("loaded", importlib.import_module(name).__name__)
'''


def example_starter() -> Starter:
    """Return a matrix that tests numpy, for a folder that holds no project."""
    return Starter(
        recipes={"numpy@2.3.5": {"pip": ["numpy=={version}"]}},
        runtime_versions=["3.11"],
        scenarios=[loading_scenario("numpy", "repro.py", _IMPORTS_A_MODULE.format('"numpy"'))],
        build_python="3.11",
    )


def python_starter(folder: Path) -> Starter | None:
    """Describe the Python project in a folder, or return None if there is none."""
    if not any((folder / name).exists() for name in ("pyproject.toml", "setup.py")):
        return None
    project, notes = PythonProject(folder), list[str]()
    name, cibuildwheel = framework_name(project.name), Cibuildwheel(project.pyproject, project.python_version)
    invocations = find_invocations(project, cibuildwheel, notes)
    requirements = TestRequirements(project, notes)
    if invocations:
        requirements.gather(cibuildwheel)
    else:
        notes.append("No tests were found, so the only scenario is one that imports the project.")
    runner = [package for each in invocations for package in ("pytest", *_plugins(folder, each))]

    build, files = _BUILD, {}
    if config := _discovery_config(project):
        build = ["env", f"DIST_EXTRA_CONFIG={_DISCOVERY_FILE}", *_BUILD]
        files[_DISCOVERY_FILE] = config
        notes.append(_DISCOVERY_NOTE)

    for invocation in invocations:
        # Coverage of the source tree is nil when the wheel runs, and a threshold on it would fail the suite.
        if any(plugin.startswith("pytest-cov") for plugin in _plugins(folder, invocation)):
            invocation.arguments.append("--no-cov")

    program = _IMPORTS_A_MODULE if project.import_name else _IMPORTS_A_WHEEL
    loads = loading_scenario(
        name, "repro.py", program.format(json.dumps(project.import_name or project.name))
    )
    return Starter(
        recipes={name: {"pip": requirements.entries(also=runner), "build": build}},
        runtime_versions=[project.python_version],
        scenarios=[loads, *(_suite(name, each, number) for number, each in enumerate(invocations, 1))],
        build_commands=[build],
        artifacts=project.wheels,
        dependencies=dependencies(requirements.requirements(), project.python_version),
        files=files,
        build_python=project.python_version,
        notes=notes,
    )


def _plugins(folder: Path, invocation: Invocation) -> list[str]:
    """List the plugins that a run needs. pytest looks for its configuration from the tests upwards."""
    start = Path(posixpath.commonpath(invocation.paths) if invocation.paths else invocation.folder)
    configs = (find_pytest_config(folder / each) for each in (start, *start.parents))
    return list(needed_plugins(next(filter(None, configs), find_pytest_config(folder)), invocation.arguments))


def _suite(framework: str, invocation: Invocation, number: int) -> StarterScenario:
    def from_scenario(path: str) -> str:
        return posixpath.normpath(f"../../{path}")

    suite: dict[str, object] = {"runner": "pytest", "project": from_scenario(".")}
    if invocation.folder != ".":
        suite["working_folder"] = from_scenario(invocation.folder)
    suite["paths"] = list(map(from_scenario, invocation.paths or [invocation.folder]))
    if invocation.arguments:
        suite["args"] = invocation.arguments
    scenario = suite_scenario(framework, suite, **({"env": invocation.env} if invocation.env else {}))
    return scenario if number == 1 else replace(scenario, name=f"{scenario.name}-{number}")


def _discovery_config(project: PythonProject) -> str | None:
    """Return a configuration that names what setuptools finds today, or None if it does not search.

    Its automatic discovery would take scenarios/ and reports/ for packages, and it refuses to build a flat
    project that has several top-level folders. See "flat-layout" in its user guide.
    """
    if not _is_discovered(project):
        return None
    name = project.import_name or re.sub(r"[-.]", "_", project.name.lower())
    if (project.folder / name).is_dir():
        return (
            f"[options]\npackages = find_namespace:\n\n[options.packages.find]\ninclude = {name}, {name}.*\n"
        )
    modules = {path.stem for path in project.folder.glob("*.py")} - {"setup", "conftest", "noxfile"}
    return f"[options]\npy_modules = {name if name in modules else ', '.join(sorted(modules))}\n"


def _is_discovered(project: PythonProject) -> bool:
    back_end = project.pyproject["build-system"]["build-backend"].text() or "setuptools"
    if not back_end.startswith("setuptools") or (project.folder / "src").is_dir():
        return False
    stated = {key.replace("-", "_") for key in project.pyproject["tool"]["setuptools"].table()}
    stated.update(read_settings(project.folder / "setup.cfg")["options"].table())
    setup_py = project.folder / "setup.py"
    if setup_py.is_file():
        source = setup_py.read_text(encoding="utf-8", errors="replace")
        stated.update(re.findall(r"""(\w+)["'\]\s]*[=:]""", source))
    if not project.pyproject["project"] and (
        stated & {"ext_modules", "configuration"} or not project.import_name
    ):
        return False
    return not stated.intersection(_LAYOUT_KEYS)
