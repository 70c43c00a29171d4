"""What is bisected: a package, or a scenario of a matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from hwmatrix.axes.framework import parse_framework
from hwmatrix.commands.ad_hoc.harness import CellTemplate, Harness
from hwmatrix.commands.ad_hoc.packages import parse_package, prepare, prepare_inspection, runtime_for
from hwmatrix.config.project import Project, Scenario, load_project
from hwmatrix.errors import InputError
from hwmatrix.plan.cell import Cell
from hwmatrix.plan.machine import parse_machine
from hwmatrix.plan.planner import select_cells
from hwmatrix.results import Selection
from hwmatrix.runtimes.package import NamedPackage, Platform


class Target(Protocol):
    @property
    def name(self) -> str:
        """The name of the package."""

    def template(self, version: str | None, values: Mapping[str, str]) -> CellTemplate:
        """Prepare a version for a machine's values. With no version, take the one that the user named."""

    def versions(self, known: str) -> set[str]:
        """List the versions that exist, given one of them."""


@dataclass
class PackageTarget:
    harness: Harness
    package: NamedPackage
    code: str | None
    is_inspected: bool = False

    @property
    def name(self) -> str:
        return self.package.name

    def template(self, version: str | None, values: Mapping[str, str]) -> CellTemplate:
        package = self.package.support.at_version(self.package, version) if version else self.package
        runtime = runtime_for(package)
        machine = parse_machine(runtime, values)
        platform = Platform(machine.cpu.arch, machine.system, values.get(runtime.name))
        if self.is_inspected:
            return prepare_inspection(self.harness, package, platform)
        return prepare(self.harness, package, self.code, platform).template

    def versions(self, known: str) -> set[str]:
        return self.package.support.published_versions(self.harness.layers, self.package, known)


@dataclass
class ScenarioTarget:
    harness: Harness
    project: Project
    start: Cell
    """It gives the scenario, and the values that are neither fixed nor bisected."""

    @property
    def name(self) -> str:
        return parse_framework(self.start.framework).name

    def template(self, version: str | None, values: Mapping[str, str]) -> CellTemplate:
        framework = self._framework(version)
        try:
            runtime = self.project.matrix.recipe(framework).runtime
        except ValueError as error:
            raise InputError(str(error)) from None
        # Known failures are what is being looked for, and an agreement needs the whole matrix.
        scenario = self.project.scenarios[self.start.scenario.name]
        spec = scenario.spec.model_copy(update={"known": [], "agree": None})
        axes = {**self.start.axes, "framework": framework}
        return CellTemplate(self.harness, self.project, replace(scenario, spec=spec), runtime, axes)

    def _framework(self, version: str | None) -> str:
        return f"{self.name}@{version}" if version else self.start.framework

    def versions(self, known: str) -> set[str]:
        """List the published versions of the first package in the recipe that has `{version}` in it."""
        listed = {v for n, v in map(parse_framework, self.project.frameworks) if n == self.name and v}
        for recipe in self.project.matrix.frameworks[self.name]:
            for entry in (e for source in recipe.sources if source.selects_runtime for e in source.entries()):
                if recipe.serves(known) and "{version}" in entry and entry not in recipe.local_patterns:
                    support = recipe.runtime.package_support
                    prefix = support.name_prefix if support else ""
                    package = parse_package(prefix + entry.replace("{version}", known))
                    return package.support.published_versions(self.harness.layers, package, known)
        return listed


def find_scenario(name: str, matrix: Path) -> tuple[Project, Scenario] | None:
    """Load the scenario of this name, if there is a matrix file that has one."""
    if not (matrix.is_file() and name in {path.name for path in matrix.parent.glob("scenarios/*")}):
        return None
    project = load_project(matrix)
    project.check_can_run()
    return project, project.scenarios[name]


def starting_cell(project: Project, scenario: Scenario, framework: str | None, ends: set[str]) -> Cell:
    """Return the scenario's first cell, preferring one whose version is one of the `ends`."""
    only = (f"framework={parse_framework(framework).name}",) if framework else ()
    cells = select_cells(project, Selection(scenarios=(scenario.name,), only=only))
    cell = next((cell for cell in cells if parse_framework(cell.framework).version in ends), cells[0])
    return replace(cell, framework=framework) if framework and "@" in framework else cell
