"""What is bisected: a package, or a scenario of a matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from hwmatrix.axes.framework import parse_framework
from hwmatrix.commands.bisect.versions import published_versions
from hwmatrix.commands.check.lab import Experiment, Lab
from hwmatrix.commands.check.preparation import prepare
from hwmatrix.commands.check.subject import Subject, parse_subject
from hwmatrix.config.project import Project, Scenario, load_project
from hwmatrix.errors import InputError
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.plan.planner import select_cells
from hwmatrix.results import Selection


class Target(Protocol):
    def experiment(self, version: str | None, machine: Mapping[str, str]) -> Experiment:
        """With no version, the one that the user named."""

    def versions(self, known: str) -> set[str]: ...


@dataclass
class PackageTarget:
    lab: Lab
    subject: Subject
    code: str | None

    def experiment(self, version: str | None, machine: Mapping[str, str]) -> Experiment:
        subject = self.subject.at(version) if version else self.subject
        arch = parse_cpu(machine.get("cpu", "host")).arch.name
        return prepare(self.lab, subject, self.code, arch, machine.get("python")).experiment

    def versions(self, known: str) -> set[str]:
        return published_versions(self.lab, self.subject, known)


@dataclass
class ScenarioTarget:
    lab: Lab
    project: Project
    scenario: Scenario
    axes: Mapping[str, str]
    """Those of its first cell with this framework."""

    def experiment(self, version: str | None, machine: Mapping[str, str]) -> Experiment:
        framework = self._framework(version)
        try:
            runtime = self.project.matrix.recipe(framework).runtime.name
        except ValueError as error:
            raise InputError(str(error)) from None
        # Known failures are what is being looked for, and an agreement needs the whole matrix.
        spec = self.scenario.spec.model_copy(update={"known": [], "agree": None})
        axes = {**self.axes, "framework": framework}
        return Experiment(self.lab, self.project, replace(self.scenario, spec=spec), runtime, axes)

    def _framework(self, version: str | None) -> str:
        return (
            f"{parse_framework(self.axes['framework']).name}@{version}" if version else self.axes["framework"]
        )

    def versions(self, known: str) -> set[str]:
        """Those of the first package of its recipe that carries the version."""
        name = parse_framework(self.axes["framework"]).name
        listed = {v for n, v in map(parse_framework, self.project.frameworks) if n == name and v}
        for recipe in self.project.matrix.frameworks[name]:
            for entry in (e for source in recipe.sources if source.selects_runtime for e in source.entries()):
                if recipe.serves(known) and "{version}" in entry and entry not in recipe.local_patterns:
                    return published_versions(
                        self.lab, parse_subject(entry.replace("{version}", known)), known
                    )
        return listed


def find_scenario(name: str, matrix: Path) -> tuple[Project, Scenario] | None:
    if not (matrix.is_file() and name in {path.name for path in matrix.parent.glob("scenarios/*")}):
        return None
    project = load_project(matrix)
    return project, project.scenarios[name]


def starting_axes(
    project: Project, scenario: Scenario, framework: str | None, ends: set[str]
) -> dict[str, str]:
    """Without --framework: the framework that has one of the two ends as a version, else the first."""
    only = (f"framework={parse_framework(framework).name}",) if framework else ()
    cells = select_cells(project, Selection(scenarios=(scenario.name,), only=only))
    axes = next((c.axes for c in cells if c.axes["framework"].partition("@")[2] in ends), cells[0].axes)
    return {**axes, "framework": framework} if framework and "@" in framework else axes
