"""Runs cells that no matrix file describes, through the same harness as all others."""

import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from hwmatrix.base.progress import Progress
from hwmatrix.config.known_axes import axes_for, default_values
from hwmatrix.config.project import Project, Scenario, load_project
from hwmatrix.engines.base import Engine
from hwmatrix.engines.choice import open_engine
from hwmatrix.layers.build import Build, Manifest
from hwmatrix.layers.fetch.uv import uv
from hwmatrix.layers.store import LayerStore
from hwmatrix.plan.cell import Cell
from hwmatrix.results import CellResult, Verdict
from hwmatrix.runner.cell_runner import CellRunner, open_store
from hwmatrix.runner.schedule import default_jobs
from hwmatrix.runtimes.registry import RUNTIMES

_TIMEOUT = 900


@dataclass(frozen=True)
class Lab:
    layers: LayerStore
    engine: Engine

    def folder(self) -> Path:
        """It goes with the workspace."""
        return Path(tempfile.mkdtemp(dir=self.layers.workspace.folder))

    def errand(self) -> Build:
        """For running a tool whose answer must be fresh, and so is no layer."""
        folder = self.folder()
        return Build("errand", folder, folder, Manifest(), self.layers.workspace, lambda detail: None)

    def pip_compile(self, requirements: str, *options: str) -> str:
        """What `uv pip compile` answers now."""
        build = self.errand()
        wanted, answer = build.scratch / "requirements.in", build.scratch / "answer.txt"
        wanted.write_text(requirements, encoding="utf-8")
        # With an interpreter at hand, uv does not set out to download the version that is asked about.
        common = ["--quiet", "--no-header", "--python", sys.executable]
        uv(build, "pip", "compile", *common, *options, wanted, "-o", answer)
        return answer.read_text(encoding="utf-8")

    def project(self, framework: str, recipe: object, reproducer: Path) -> Project:
        """`reproducer` is in a folder from `scenario_folder`."""
        name = framework.partition("@")[0]
        root = reproducer.parent.parent.parent
        documents = {
            root / "matrix.yaml": {"frameworks": {name: recipe}, "matrix": {"framework": framework}},
            reproducer.with_name("scenario.yaml"): {
                "frameworks": name,
                "run": reproducer.name,
                "timeout": _TIMEOUT,
            },
        }
        for path, document in documents.items():
            path.write_text(yaml.safe_dump(document), encoding="utf-8")
        return load_project(root / "matrix.yaml")

    def scenario_folder(self, name: str) -> Path:
        folder = self.folder() / "scenarios" / name
        folder.mkdir(parents=True)
        return folder


@dataclass(frozen=True)
class Experiment:
    """One reproducer on one framework version, to be run on any machine."""

    lab: Lab
    project: Project
    scenario: Scenario
    runtime: str
    axes: Mapping[str, str]
    """The framework, and whatever else differs from the defaults."""

    @property
    def runner(self) -> CellRunner:
        return CellRunner(self.project, self.lab.layers, self.lab.engine)

    def cell(self, changes: Mapping[str, str]) -> Cell:
        runtime = RUNTIMES[self.runtime]
        values = default_values(runtime) | dict(self.axes) | dict(changes)
        return Cell(self.scenario, {axis: values[axis] for axis in axes_for(runtime)})

    def run(self, changes: Mapping[str, str]) -> CellResult:
        result = self.runner.run(self.cell(changes), self.lab.folder())
        self.lab.layers.progress.finished(result)
        return result

    def run_all(self, machines: Sequence[Mapping[str, str]]) -> list[CellResult]:
        with ThreadPoolExecutor(default_jobs()) as pool:
            try:
                return list(pool.map(self.run, machines))
            except BaseException:
                pool.shutdown(wait=False, cancel_futures=True)
                self.lab.layers.workspace.cancel()
                raise


def passed(result: CellResult) -> bool:
    return result.verdict is Verdict.PASS


def ran(result: CellResult) -> bool:
    return result.verdict not in (Verdict.ERROR, Verdict.UNAVAILABLE)


@contextmanager
def open_lab(engine: str | None, progress: Progress) -> Iterator[Lab]:
    with open_store(progress) as layers, closing(open_engine(engine, layers, Path.cwd())) as opened:
        yield Lab(layers, opened)
