"""Works out how a project runs cibuildwheel, which wheels that gives, and how a pipeline builds them."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hwmatrix.errors import CellError, InputError
from hwmatrix.isa.registry import ARCHES, HOST_ARCH
from hwmatrix.layers.fetch.uv import uv
from hwmatrix.layers.store import own_store
from hwmatrix.runtimes.ci_jobs import CiJob, as_table, filled_in, find_release_jobs, step_commands
from hwmatrix.runtimes.package import uncached_build
from hwmatrix.runtimes.python.project.cibuildwheel import Cibuildwheel
from hwmatrix.runtimes.python.project.metadata import PythonProject
from hwmatrix.runtimes.python.project.settings import Setting, read_settings
from hwmatrix.runtimes.python.project.wheelhouse import newest_libc_tag

_CIBUILDWHEEL = re.compile(r"cibuildwheel")
_BUILDS_WHEELS = re.compile(r"cibuildwheel|maturin-action|maturin build")
_PINS = (
    r"cibuildwheel(?:\[\w+\])?\s*[=~]=\s*(\d+(?:\.\d+)*)",
    r"pypa/cibuildwheel@(?:[0-9a-f]{40}\s*#\s*)?v?(\d+(?:\.\d+)*)\b",
)
_SERIES = ("cibuildwheel", "cibuildwheel<4", "cibuildwheel<3")
"""Each major release refuses some settings that the one before it took."""
_SELECTS_BUILDS = re.compile(r"CIBW_(BUILD|ARCHS.*|PLATFORM|.*_(MACOS|WINDOWS))")
_DECIDES_WHEELS = re.compile(r"CIBW_(BUILD|SKIP|ENABLE|ARCHS(_LINUX)?|M\w+_IMAGE)")
_ENVIRONMENT_LINE = re.compile(r"""echo +["']?(CIBW_\w+)=([^$"'\n]*)["']? *>> *"?\$\{?GITHUB_ENV""")
_OTHER_PLATFORMS = {"macos": "macosx_11_0_arm64", "windows": "win_amd64"}
_TIMEOUT = 120


class Run(NamedTuple):
    """One start of cibuildwheel in the project's pipeline."""

    system: str
    native_arch: str
    variables: Mapping[str, str]
    config_file: str = ""
    is_certain: bool = True
    """Whether its files state all that decides which wheels it builds."""


class Releases:
    """What a project's files say of how its releases are built."""

    def __init__(self, project: PythonProject, notes: list[str]) -> None:
        self._project = project
        self.jobs = find_release_jobs(project.folder, _BUILDS_WHEELS, notes)
        self._runs = [run for job in self.jobs for run in _runs_of(job)]
        self._linux_runs = [run for run in self._runs if run.system == "linux"]
        pins = (found[1] for job in self.jobs for pin in _PINS if (found := re.search(pin, job.source)))
        pin = next(pins, None)
        self.requirement = pin and f"cibuildwheel=={pin}{'' if pin.count('.') == 2 else '.*'}"
        """The version of cibuildwheel that the project uses, if that is known."""

    @property
    def config_file(self) -> str:
        names = (run.config_file for run in self._linux_runs)
        return next((name for name in names if (self._project.folder / name).is_file()), "")

    @cached_property
    def _config(self) -> Setting:
        project = self._project
        return read_settings(project.folder / self.config_file) if self.config_file else project.pyproject

    @property
    def uses_cibuildwheel(self) -> bool:
        return bool(self._runs or self._config["tool"]["cibuildwheel"])

    @property
    def is_predictable(self) -> bool:
        """Whether the project's files state which wheels its pipeline builds."""
        return not self.jobs or (bool(self._runs) and all(run.is_certain for run in self._linux_runs))

    @cached_property
    def variables(self) -> dict[str, str]:
        """The settings that the pipeline gives to every build for Linux, apart from which builds to make."""
        first, *rest = [run.variables for run in self._linux_runs] or [{}]
        return {
            name: value
            for name, value in first.items()
            if all(other.get(name) == value for other in rest) and not _SELECTS_BUILDS.fullmatch(name)
        }

    def settings(self, build: str) -> Cibuildwheel:
        source = self._project.folder / self.jobs[0].file if self.jobs else self._config.file
        return Cibuildwheel(self._config, build, Setting(source, value=self.variables))

    def expected_wheels(self) -> list[str]:
        """Ask cibuildwheel what it would build, and name those wheels. None of the project's code runs."""
        failures = []
        for requirement in [self.requirement] if self.requirement else _SERIES:
            try:
                tags = self._ask(requirement)
            except CellError as error:
                failures.append(error)
                continue
            self.requirement = requirement
            tags += self._tags_for_other_systems()
            return [f"{re.sub(r'[^A-Za-z0-9.]+', '_', self._project.name)}-0-{each}.whl" for each in tags]
        raise InputError(
            f"cannot learn which wheels cibuildwheel builds: {failures[0]}\n"
            "Correct that, or put the wheels into wheelhouse/ and try again."
        )

    def _ask(self, requirement: str) -> list[str]:
        folder = self._project.folder.resolve()
        runs = self._linux_runs or [Run("linux", HOST_ARCH.name, {})]
        own = {name: value for name, value in os.environ.items() if not name.startswith("CIBW_")}
        tags: set[str] = set()
        with own_store() as layers:
            build = uncached_build(layers)
            tool = build.scratch / "tool"
            uv(build, "pip", "install", "--python", sys.executable, "--target", tool, requirement)
            command = [sys.executable, "-P", "-m", "cibuildwheel", "--print-build-identifiers"]
            command += ["--platform=linux", "--allow-empty", str(folder)]
            command += [f"--config-file={folder / self.config_file}"] if self.config_file else []
            own |= {"PYTHONPATH": str(tool), "PYTHONDONTWRITEBYTECODE": ""}
            for variables in {frozenset(self._as_asked(run).items()) for run in runs}:
                printed = build.run("cibuildwheel", command, dict(variables), own, _TIMEOUT)
                builds = re.findall(r"(?m)^\w+-(?:many|musl)linux_\w+$", printed)
                tags.update(self._tags_of(each, dict(variables), requirement) for each in builds)
        return sorted(tags)

    def _as_asked(self, run: Run) -> dict[str, str]:
        """Return the variables with which cibuildwheel chooses here as it does on the run's machine."""
        if run.native_arch == HOST_ARCH.name:
            return dict(run.variables)
        settings = Cibuildwheel(self._config, "", Setting(Path(), value=run.variables))
        archs = " ".join(name for _, name in settings.names("archs")) or "auto"
        return {
            **run.variables,
            "CIBW_ARCHS_LINUX": re.sub(r"\b(auto(64)?|native)\b", run.native_arch, archs),
        }

    def image_tag(self, build: str, variables: Mapping[str, str], requirement: str) -> str | None:
        """Return the tag that a build's image gives, such as `manylinux_2_28`, if its name tells."""
        family, _, arch = build.partition("-")[2].partition("_")
        settings = Cibuildwheel(self._config, build, Setting(Path(), value=variables))
        if image := " ".join(each.text() for each in settings.settings(f"{family}-{arch}-image")):
            return newest_libc_tag(image)
        return _usual_tag(family, requirement)

    def _tags_of(self, build: str, variables: Mapping[str, str], requirement: str) -> str:
        """Return the tags of a build's wheel. The image decides how old a system it is sure to run on."""
        python, _, platform = build.partition("-")
        family, _, arch = platform.partition("_")
        libc = self.image_tag(build, variables, requirement) or _usual_tag(family, requirement)
        abi = f"{python}m" if python in ("cp36", "cp37") else python
        python = re.sub(r"^gp", "graalpy", python).removesuffix("t")
        return f"{python}-{abi}-{libc}_{arch}"

    def _tags_for_other_systems(self) -> Iterator[str]:
        """Name a wheel for each other system that the pipeline builds on, or else the settings name."""
        for system, platform in _OTHER_PLATFORMS.items():
            is_built = any(run.system == system for run in self._runs)
            if is_built or (not self._runs and self._config["tool"]["cibuildwheel"][system]):
                yield f"py3-none-{platform}"


def _usual_tag(family: str, requirement: str) -> str:
    if family == "musllinux":
        return "musllinux_1_2"
    return "manylinux_2_17" if re.search(r"==2\.|<3", requirement) else "manylinux_2_28"


def _runs_of(job: CiJob) -> Iterator[Run]:
    if not _CIBUILDWHEEL.search(job.commands):
        return
    if job.ci != "github":
        tables = [as_table(each.get("variables")) for each in (job.pipeline, job.settings)]
        yield _run(str(job.settings.get("tags")), tables, job.commands, {}, {})
        return
    step = [step for step in job.steps if _CIBUILDWHEEL.search(step_commands(step))][-1]
    exported = dict(_ENVIRONMENT_LINE.findall(job.commands))
    tables = [as_table(job.pipeline.get("env")), as_table(job.settings.get("env")), exported]
    tables.append(as_table(step.get("env")))
    for matrix in job.combinations():
        machine = filled_in(job.settings.get("runs-on"), matrix) or f"{job.settings.get('runs-on')} {matrix}"
        command = filled_in(step_commands(step), matrix) or ""
        run = _run(machine, tables, command, as_table(step.get("with")), matrix)
        yield run._replace(is_certain=False) if "${{" in machine else run


def _run(
    machine: str,
    tables: Sequence[Mapping[str, Any]],
    command: str,
    inputs: Mapping[str, Any],
    matrix: Mapping[str, Any],
) -> Run:
    """Read one start, from its machine's name, its tables of variables, and its options or inputs."""
    written = {name: value for table in tables for name, value in table.items() if name.startswith("CIBW_")}
    variables = {name: text for name, value in written.items() if (text := filled_in(value, matrix))}
    computed = [name for name, value in written.items() if filled_in(value, matrix) is None and value]
    is_certain = bool(command) and not any(map(_DECIDES_WHEELS.fullmatch, computed))
    is_certain &= "only" not in inputs or bool(filled_in(inputs["only"], matrix))
    options = dict(re.findall(r"""--(only|archs|config-file|enable)[= ]+["']?([^\s"'$]+)""", command))
    options |= {name: text for name, value in inputs.items() if (text := filled_in(value, matrix))}
    if "only" in options:
        variables |= {"CIBW_BUILD": options["only"], "CIBW_ARCHS_LINUX": "all"}
    for option, name in (("archs", "CIBW_ARCHS_LINUX"), ("enable", "CIBW_ENABLE")):
        if option in options:
            variables[name] = options[option]
    system = next((name for name in _OTHER_PLATFORMS if name in machine.lower()), "linux")
    if variables.pop("CIBW_PLATFORM", system) not in (system, "auto"):
        system = "other"
    arch = ARCHES["aarch64"] if re.search(r"\barm(64)?\b|aarch64", machine) else HOST_ARCH
    config_file = re.sub(r"^\{package\}/", "", options.get("config-file", ""))
    return Run(system, arch.name, variables, config_file, is_certain)
