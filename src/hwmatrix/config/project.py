"""A matrix file together with the scenarios beside it."""

import glob
import os
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from hwmatrix.axes.framework import parse_framework
from hwmatrix.axes.machine import NO_MACHINE
from hwmatrix.axes.own import declaring_axes, mentioned_axes
from hwmatrix.base.document import Document
from hwmatrix.base.files import files_under
from hwmatrix.base.text import unknown_name
from hwmatrix.config.cpu_file import CpuFiles
from hwmatrix.config.matrix import Declaration, Matrix
from hwmatrix.config.named_machines import built_in_names
from hwmatrix.config.scenario import ScenarioFile
from hwmatrix.config.suite_layout import SuiteLayout
from hwmatrix.errors import InputError
from hwmatrix.layers import paths
from hwmatrix.runtimes.registry import FREE_RUNNERS, RUNTIMES, suite_runners
from hwmatrix.runtimes.reproducer import Reproducer, SuiteFilter
from hwmatrix.runtimes.runtime import Runtime

_SHELL_SCRIPT = ".sh"


@dataclass(frozen=True, eq=False)
class Scenario:
    name: str
    folder: Path
    spec: ScenarioFile
    document: Document
    matrix_file: Path
    own_axes: tuple[str, ...] = ()
    """The user's own axes that its file mentions."""
    _variants: dict[tuple[str, ...], "Scenario"] = field(default_factory=dict, init=False, repr=False)

    def with_own_values(self, values: Mapping[str, str]) -> "Scenario":
        """Return the scenario as a cell with these values runs it."""
        own = {name: values[name] for name in self.own_axes if name in values}
        if (key := tuple(own.values())) not in self._variants:
            self._variants[key] = replace(self, spec=self.spec.with_own_values(own))
        return self._variants[key]

    @cached_property
    def layout(self) -> SuiteLayout | None:
        """Where the files of its suite come from and go to. It is None if the scenario is not a suite."""
        if (suite := self.spec.suite) is None:
            return None
        runner = suite_runners()[suite.runner]
        return SuiteLayout(suite, runner, Path(os.path.normpath(self.folder)), self.matrix_file)

    @property
    def suite_paths(self) -> dict[str, Path]:
        """Return the files and folders that the suite names, keyed by the name that each gets in the cell."""
        return self.layout.whole_paths if self.layout else {}

    @property
    def reproducer(self) -> Reproducer:
        run = self.spec.run
        file = run if isinstance(run, str) else None
        plain = Reproducer(self.name, self.folder, file, [], [], self.spec.limits.memory, self.spec.env)
        if (layout := self.layout) is None:
            return plain

        def in_cell(path: Path) -> str:
            return str(PurePosixPath(paths.WORKING_FOLDER, layout.name_in_cell(path)))

        start = in_cell(layout.working_folder) if layout.working_folder else paths.WORKING_FOLDER
        return replace(
            plain,
            suite_paths=[in_cell(layout.on_host(path)) for path in layout.suite.paths],
            suite_files=[in_cell(layout.on_host(path)) for path in layout.suite.files],
            suite_arguments=layout.suite.args,
            working_folder=start,
            suite_command=layout.suite.command,
            result_files=[
                posixpath.normpath(posixpath.join(glob.escape(start), each)) for each in layout.suite.results
            ],
            suite_filter=SuiteFilter(*(getattr(layout.suite, key) for key in SuiteFilter._fields)),
            has_project=layout.project is not None,
        )

    def is_run_by(self, runtime: Runtime) -> bool:
        """Say whether the runtime starts the reproducer. It starts only files with its suffix."""
        run = self.spec.run
        return isinstance(run, str) and Path(run).suffix in runtime.suffixes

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
    def debug_files(self) -> dict[str, list[Path]]:
        """Map each entry of the key `debug_files` to the files that it names, or that lie in its folders."""

        def files_of(pattern: str) -> list[Path]:
            found = sorted(glob.glob(pattern, root_dir=self.folder, recursive=True))  # noqa: PTH207
            paths = (self.folder / name for name in found)
            return [file for path in paths for file in (files_under(path) if path.is_dir() else [path])]

        return {pattern: list(filter(Path.is_file, files_of(pattern))) for pattern in self.matrix.debug_files}

    @cached_property
    def frameworks(self) -> dict[str, Runtime]:
        """Return every value of the `framework` axis, those under `include` too, with its runtime."""
        blocks = (self.matrix.matrix, *self.matrix.matrix.include)
        return {name: self.matrix.recipe(name).runtime for block in blocks for name in block.framework}

    @property
    def unused_axes(self) -> list[str]:
        """List the own axes that no recipe and no scenario mentions."""
        used = {name for framework in self.frameworks for name in self.matrix.own_axes_of(framework)}
        used.update(name for scenario in self.scenarios.values() for name in scenario.own_axes)
        return [name for name in self.matrix.axes if name not in used]

    def check_can_run(self) -> None:
        """Refuse a suite that would lose its settings. Stored results can be read and signed off anyway."""
        for scenario in self.scenarios.values():
            if scenario.layout and (reason := scenario.layout.reason_not_to_run()):
                raise scenario.document.error(["suite"], reason)


def load_project(path: Path) -> Project:
    document = Document(path)
    folders = _scenario_folders(path.parent / "scenarios")
    cpu_files = CpuFiles(path.parent)
    context = {
        "cpu_files": cpu_files,
        "framework": _names_under("frameworks", document),
        "machine": [*(_names_under("machines", document) or ()), *built_in_names(), NO_MACHINE],
        "scenario": [folder.name for folder in folders],
    }
    own_axes = document.validate(Declaration).axes if isinstance(document.data, dict) else None
    with declaring_axes(own_axes or ()):
        matrix = document.validate(Matrix, context)
        scenarios = {folder.name: _load_scenario(folder, context, matrix, path) for folder in folders}
    if not folders:
        raise InputError(f"{path}: there is no scenario; add one as scenarios/NAME/scenario.yaml beside it")
    project = Project(matrix, document, scenarios, cpu_files)
    _check_recipes(project)
    for scenario in project.scenarios.values():
        if isinstance(run := scenario.spec.run, str):
            for values in matrix.own_combinations(mentioned_axes(matrix.axes, [run])):
                _check_reproducer(replace(scenario, spec=scenario.spec.with_own_values(values)), project)
        _check_suite(scenario, project)
        _check_inspection(scenario, matrix)
    return project


def _names_under(key: str, document: Document) -> list[str] | None:
    """List the names that a key of the file defines, before the file has been checked."""
    section = document.data.get(key) if isinstance(document.data, dict) else None
    return list(section) if isinstance(section, dict) else None


def _scenario_folders(parent: Path) -> list[Path]:
    """List every folder, so that a misnamed scenario.yaml is an error instead of a silent gap."""
    folders = (path for path in parent.glob("*") if path.is_dir() and not path.name.startswith((".", "_")))
    return sorted(folders, key=lambda folder: folder.name)


def _load_scenario(
    folder: Path, context: Mapping[str, object], matrix: Matrix, matrix_file: Path
) -> Scenario:
    path = folder / "scenario.yaml"
    if not path.exists():
        others = [other.name for other in folder.iterdir() if "scenario" in other.name.lower()]
        advice = f"rename {others[0]}" if others else "add one, or start the folder's name with '_'"
        raise InputError(f"{folder}: no scenario.yaml; {advice}")
    document = Document(path)
    spec = document.validate(ScenarioFile, context)
    own_axes = mentioned_axes(matrix.axes, spec.templates)
    matrix_file = Path(os.path.normpath(matrix_file.absolute()))
    return Scenario(folder.name, folder.absolute(), spec, document, matrix_file, own_axes)


def _check_recipes(project: Project) -> None:
    """Check the files that the recipes in use refer to. An entry with a placeholder is left to its cells."""
    for name in dict.fromkeys(parse_framework(framework).name for framework in project.frameworks):
        for position, recipe in enumerate(project.matrix.frameworks[name]):
            entries = ((s, *each) for s in recipe.sources for each in enumerate(s.entries()))
            for source, number, entry in entries:
                try:
                    if "{" not in entry:
                        source.check_entry(entry, project.folder)
                except ValueError as error:
                    place: list[str | int] = ["frameworks", name, position, source.key(), number]
                    raise project.document.error(place, str(error)) from None


def _check_reproducer(scenario: Scenario, project: Project) -> None:
    run = scenario.spec.run
    if isinstance(run, list):
        return

    def mistake(message: str) -> InputError:
        return scenario.document.error(["run"], message)

    path = scenario.folder / run
    suffixes = [*(suffix for runtime in RUNTIMES.values() for suffix in runtime.suffixes), _SHELL_SCRIPT]
    if Path(run).is_absolute() or ".." in Path(run).parts:
        raise mistake(f"the reproducer '{run}' must be inside the scenario's folder")
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
        present = [file.name for file in scenario.folder.iterdir() if file.suffix in suffixes]
        advice = (
            unknown_name("reproducer", run, present) if present else f"the reproducer '{run}' does not exist."
        )
        raise mistake(advice + (" Write a command as a list: [python, -c, pass]" if " " in run else ""))
    if path.suffix not in suffixes:
        kinds = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise mistake(f"'{run}' is not a {kinds} file; write a command as a list: [./{run}]")
    if path.suffix == _SHELL_SCRIPT and b"\r\n" in path.read_bytes():
        raise mistake(f"'{run}' has Windows line ends, which a shell misreads; save it with LF")
    for framework, runtime in project.frameworks.items():
        if scenario.tests(framework) and path.suffix not in (_SHELL_SCRIPT, *runtime.suffixes):
            has = f"only a {runtime.name}" if runtime.has_versions else "no runtime"
            raise mistake(f"'{run}' cannot run on {framework}, whose cells have {has}")


def _check_inspection(scenario: Scenario, matrix: Matrix) -> None:
    if scenario.spec.inspect and "gpu" in matrix.axes:
        message = "`inspect` needs the built-in axis `gpu`; give your own axis of that name another one"
        raise scenario.document.error(["inspect"], message)
    if scenario.spec.inspect and not matrix.gpus:
        message = (
            "the matrix names no GPU to inspect for; add some under `matrix`, as in `gpu: [T4, H100@550]`"
        )
        raise scenario.document.error(["inspect"], message)


def _check_suite(scenario: Scenario, project: Project) -> None:
    if scenario.layout is None:
        return
    if mistake := scenario.layout.mistake():
        raise scenario.document.error(["suite", *mistake[0]], mistake[1])
    runner = scenario.layout.runner
    for framework in () if runner in FREE_RUNNERS else filter(scenario.tests, project.frameworks):
        recipe = project.matrix.recipe(framework)
        words = (runner.name, *runner.other_packages)
        lacks_package = runner.package and not any(e.may_provide(w) for e in recipe.sources for w in words)
        if lacks_package or recipe.runtime.suite_runner is not runner:
            keys = (each.sources[0].key() for each in RUNTIMES.values() if each.suite_runner is runner)
            wanted = (
                f"{runner.package} to the packages" if runner.package else f"`{next(keys)}` to the recipe"
            )
            raise scenario.document.error(["suite", "runner"], f"add {wanted} of {framework}")
