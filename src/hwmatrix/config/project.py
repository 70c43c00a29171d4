"""A matrix file together with the scenarios beside it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hwmatrix.axes import Runtime
from hwmatrix.base.document import Document
from hwmatrix.base.text import unknown_name
from hwmatrix.config.cpu_file import CpuFiles
from hwmatrix.config.matrix import Matrix
from hwmatrix.config.scenario import ScenarioFile
from hwmatrix.errors import InputError

_RUNTIME_OF_SUFFIX: dict[str, Runtime | None] = {".java": "jdk", ".py": "python", ".sh": None}
_RUNNERS = {
    "pytest": ("python", "pytest"),
    "junit": ("jdk", "org.junit.platform:junit-platform-console-standalone"),
}


@dataclass(frozen=True, eq=False)
class Scenario:
    name: str
    folder: Path
    spec: ScenarioFile
    document: Document

    @property
    def suite_paths(self) -> dict[str, Path]:
        """What is copied in beside the scenario's own files, by its name there."""
        written = self.spec.suite.paths if self.spec.suite else []
        paths = (Path(os.path.normpath(self.folder / path)) for path in written)
        return {path.name: path for path in paths}

    def tests(self, framework: str) -> bool:
        return any(condition.holds(framework) for condition in self.spec.frameworks)


@dataclass(frozen=True, eq=False)
class Project:
    matrix: Matrix
    document: Document
    scenarios: Mapping[str, Scenario]
    cpu_files: CpuFiles

    @cached_property
    def folder(self) -> Path:
        return self.document.path.absolute().parent

    @cached_property
    def frameworks(self) -> dict[str, Runtime]:
        """Every value of the `framework` axis, included ones too, with the runtime that it needs."""
        blocks = (self.matrix.matrix, *self.matrix.matrix.include)
        return {name: self.matrix.recipe(name).runtime for block in blocks for name in block.framework or ()}


def load_project(path: Path) -> Project:
    document = Document(path)
    folders = _scenario_folders(path.parent / "scenarios")
    declared = document.data.get("frameworks") if isinstance(document.data, dict) else None
    cpu_files = CpuFiles(path.parent)
    context = {
        "cpu_files": cpu_files,
        "framework": list(declared) if isinstance(declared, dict) else None,
        "scenario": [folder.name for folder in folders],
    }
    matrix = document.validate(Matrix, context)
    if not folders:
        raise InputError(f"{path}: there is no scenario; add one as scenarios/NAME/scenario.yaml beside it")
    scenarios = {folder.name: _load_scenario(folder, context) for folder in folders}
    project = Project(matrix, document, scenarios, cpu_files)
    for scenario in project.scenarios.values():
        _check_reproducer(scenario, project)
        _check_suite(scenario, project)
    return project


def _scenario_folders(parent: Path) -> list[Path]:
    """Every folder counts, so that a misnamed scenario.yaml is an error and not a silent gap."""
    folders = (path for path in parent.glob("*") if path.is_dir() and not path.name.startswith((".", "_")))
    return sorted(folders, key=lambda folder: folder.name)


def _load_scenario(folder: Path, context: Mapping[str, object]) -> Scenario:
    path = folder / "scenario.yaml"
    if not path.exists():
        others = [other.name for other in folder.iterdir() if "scenario" in other.name.lower()]
        advice = f"rename {others[0]}" if others else "add one, or start the folder's name with '_'"
        raise InputError(f"{folder}: no scenario.yaml; {advice}")
    document = Document(path)
    return Scenario(folder.name, folder.absolute(), document.validate(ScenarioFile, context), document)


def _check_reproducer(scenario: Scenario, project: Project) -> None:
    run = scenario.spec.run
    if isinstance(run, list):
        return

    def mistake(message: str) -> InputError:
        return scenario.document.error(["run"], message)

    path = scenario.folder / run
    if Path(run).is_absolute() or ".." in Path(run).parts:
        raise mistake(f"the reproducer '{run}' must be inside the scenario's folder")
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
        present = [file.name for file in scenario.folder.iterdir() if file.suffix in _RUNTIME_OF_SUFFIX]
        advice = (
            unknown_name("reproducer", run, present) if present else f"the reproducer '{run}' does not exist."
        )
        raise mistake(advice + (" Write a command as a list: [python, -c, pass]" if " " in run else ""))
    if path.suffix not in _RUNTIME_OF_SUFFIX:
        raise mistake(f"'{run}' is not a .java, .py or .sh file; write a command as a list: [./{run}]")
    if path.suffix == ".sh" and b"\r\n" in path.read_bytes():
        raise mistake(f"'{run}' has Windows line ends, which a shell misreads; save it with LF")
    for framework, runtime in project.frameworks.items():
        if scenario.tests(framework) and _RUNTIME_OF_SUFFIX[path.suffix] not in (None, runtime):
            raise mistake(f"'{run}' cannot run on {framework}, whose cells have only a {runtime}")


def _check_suite(scenario: Scenario, project: Project) -> None:
    suite = scenario.spec.suite
    if suite is None:
        return
    if len(scenario.suite_paths) < len(suite.paths):
        raise scenario.document.error(["suite", "paths"], "two of these paths end in the same name")
    if any(project.folder.is_relative_to(path) for path in scenario.suite_paths.values()):
        raise scenario.document.error(
            ["suite", "paths"], "name the folder of the tests, not the whole project"
        )
    runtime, package = _RUNNERS[suite.runner]
    for framework in filter(scenario.tests, project.frameworks):
        recipe = project.matrix.recipe(framework)
        if recipe.runtime != runtime or not (recipe.jars or recipe.uses(suite.runner)):
            raise scenario.document.error(
                ["suite", "runner"], f"add {package} to the packages of {framework}"
            )
