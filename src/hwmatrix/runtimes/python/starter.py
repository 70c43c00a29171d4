"""Recognises a Python project, and says what its first matrix holds."""

import json
import keyword
import re
import sys
import tomllib
from pathlib import Path

from hwmatrix.errors import InputError
from hwmatrix.runtimes.starter import (
    Starter,
    StarterScenario,
    framework_name,
    loading_scenario,
    suite_scenario,
)

_NOT_THE_PACKAGE = {
    "tests",
    "test",
    "docs",
    "examples",
    "benchmarks",
    "scripts",
    "tools",
    "setup",
    "noxfile",
    "conftest",
}
_IMPORTING_PROGRAM = '''\
"""An import is weak evidence. Add calls that reach the native code."""

import importlib

module = importlib.import_module({module})
print("loaded", module.__name__)
'''


def example_starter() -> Starter:
    """Return a matrix that tests numpy, for a folder that holds no project."""
    return Starter(
        recipes={"numpy@2.3.5": {"pip": ["numpy=={version}"]}},
        runtime_versions=["3.11"],
        scenarios=[_importing_scenario("numpy", "numpy")],
        build_python="3.11",
    )


def python_starter(folder: Path) -> Starter | None:
    """Describe the Python project in a folder, or return None if there is none."""
    pyproject = folder / "pyproject.toml"
    if not (pyproject.exists() or (folder / "setup.py").exists()):
        return None
    try:
        text = pyproject.read_text(encoding="utf-8-sig", errors="replace") if pyproject.exists() else ""
        settings = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{pyproject}: {error}") from None
    declared_name = settings.get("project", {}).get("name") or _name_in_setup_files(folder)
    name = framework_name(str(declared_name or folder.resolve().name))
    tests = next((each for each in ("tests", "test") if (folder / each).is_dir()), None)
    built = re.search(r"-cp3(\d+)-cp", " ".join(wheel.name for wheel in folder.glob("dist/*.whl")))
    version = f"3.{built[1] if built else sys.version_info.minor}"
    scenarios = [_importing_scenario(name, _import_name(folder, re.sub(r"[-.]", "_", name.lower())))]
    if tests:
        scenarios.append(suite_scenario(name, {"runner": "pytest", "paths": [f"../../{tests}"]}))
    return Starter(
        recipes={name: {"pip": ["dist/*.whl", *(["pytest"] if tests else [])]}},
        runtime_versions=[version],
        scenarios=scenarios,
        build_commands=[["python", "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", "."]],
        build_python=version,
    )


def _importing_scenario(framework: str, module: str) -> StarterScenario:
    return loading_scenario(framework, "repro.py", _IMPORTING_PROGRAM.format(module=json.dumps(module)))


def _name_in_setup_files(folder: Path) -> str | None:
    texts = (path.read_text(errors="replace") for path in folder.glob("setup.[cp]*"))
    found = re.search(r"""\bname\s*=\s*["']?([\w.-]+)["']?\s*(?:[,)]|$)""", "\n".join(texts), re.MULTILINE)
    return found[1] if found else None


def _import_name(folder: Path, expected: str) -> str:
    """Return the name of the project's only top-level module, or else the expected name."""
    found = {
        path.parent.name
        for pattern in ("src/*", "python/*", "*")
        for path in folder.glob(f"{pattern}/__init__.py")
    }
    found |= {path.stem for pattern in ("src/*.py", "*.py") for path in folder.glob(pattern)}
    names = [name for name in found - _NOT_THE_PACKAGE if name.isidentifier() and not keyword.iskeyword(name)]
    return names[0] if len(names) == 1 else expected
