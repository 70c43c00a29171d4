"""What a runtime tells `hwmatrix init` about a project that it recognises."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.specifiers import SpecifierSet

from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.systems.registry import DEFAULT_SYSTEM
from hwmatrix.runtimes.ci_jobs import CiJob

Commands = Sequence[Sequence[str]]


@dataclass(frozen=True)
class StarterScenario:
    """One folder under scenarios/."""

    name: str
    title: str
    frameworks: Sequence[str]
    """The names of the frameworks that it tests."""
    settings: Mapping[str, object]
    """The rest of its scenario.yaml, such as `run` or `suite`. The values must fit in JSON."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The text of the other files in its folder, by name."""


@dataclass(frozen=True)
class FurtherCells:
    """Cells for the matrix's `include`. They have the oldest CPU that their dependencies allow."""

    remark: str
    framework: str
    arch: Arch
    system: str
    runtime_version: str
    dependencies: Mapping[str, SpecifierSet]
    cpus_for: Path | None = None
    """With this file, they also have each CPU that its code makes worth testing."""


class Untestable(NamedTuple):
    """Files of a release that no cell can run."""

    globs: Sequence[str]
    reason: str


class BuildJob(NamedTuple):
    """A part of the release that is built on a machine of its own."""

    system: Literal["linux", "macos", "windows"]
    arch: str
    """An architecture of cells, or several others with spaces between them. It is empty outside Linux."""
    commands: Commands


@dataclass(frozen=True)
class Starter:
    """The content of a project's first matrix, and how to build what that matrix tests."""

    recipes: Mapping[str, Mapping[str, object] | Sequence[Mapping[str, object]]]
    """The recipe, or the recipes, for each value of the `framework` axis. The values must fit in JSON."""
    runtime_versions: Sequence[str]
    scenarios: Sequence[StarterScenario]
    arch: Arch = HOST_ARCH
    system: str = DEFAULT_SYSTEM.name
    further_cells: Sequence[FurtherCells] = ()
    further_frameworks: Sequence[str] = ()
    """The recipes that only `further_cells` use."""
    unbuilt_frameworks: Sequence[str] = ()
    """The recipes whose files only the project's own release builds. The nights leave them out."""
    untestable: Sequence[Untestable] = ()
    build_commands: Commands = ()
    """The commands that make the files which the recipes name. They run in the project's folder."""
    build_jobs: Sequence[BuildJob] = ()
    """What a pipeline runs in their place, if one machine cannot build everything."""
    quick_commands: Commands = ()
    """What it runs in their place for the profile `quick`, if that needs less."""
    build_folder: str | None = None
    """The folder of the files, if the cells need nothing else of the build. Any job may then supply them."""
    release_jobs: Sequence[CiJob] = ()
    """The project's own jobs that build the files of its releases."""
    is_built: bool = False
    """Whether those files are there already."""
    artifacts: Sequence[Path] = ()
    """The wheels and jars among them that are there, and that the cells will test."""
    shipped: Sequence[str] = ()
    """Globs of the files that a release uploads, in any version, relative to the project."""
    not_shipped: Sequence[str] = ()
    """Globs of the names among those that hold no code to test, such as `*-javadoc.jar`."""
    dependencies: Mapping[str, SpecifierSet] = field(default_factory=dict)
    """The versions that the cells may have of other people's packages, as far as that is known."""
    build_python: str | None = None
    """The version that `python` must be in those commands, if they use it."""
    setup_actions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The GitHub actions that install the other build tools, each with its inputs."""
    build_image: str | None = None
    """A Debian or Ubuntu image that has those tools, for GitLab. By default, it is Python's."""
    build_packages: Sequence[str] = ()
    """The Debian or Ubuntu packages that the build needs in that image."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The text of further files, by their path in the project."""
    notes: Sequence[str] = ()
    """Sentences for the user, such as which of the project's settings could not be carried over."""


def framework_name(project_name: str) -> str:
    """Turn a project's name into one that a matrix accepts for a framework."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", project_name).strip("-_.") or "project"


def loading_scenario(framework: str, file: str, program: str) -> StarterScenario:
    """Return the scenario that runs a program which loads the project and then prints "loaded"."""
    settings = {"run": file, "expect": {"output": "^loaded"}}
    return StarterScenario("loads", "It loads", [framework], settings, {file: program})


def suite_scenario(framework: str, suite: Mapping[str, object], **other_settings: object) -> StarterScenario:
    """Return the scenario that runs the project's own tests."""
    settings = {"suite": suite, "timeout": 1800, **other_settings}
    return StarterScenario("tests", "The project's own tests pass", [framework], settings)
