"""The `BuildTool` type: Maven or Gradle, as it is run in the user's project."""

import os
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.layers.build import TOOL_TIMEOUT
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.jvm.builds.module import Module
from hwmatrix.runtimes.jvm.jdk import LONG_TERM_JDKS, java_home, jdk_layer, long_term_jdk
from hwmatrix.runtimes.jvm.trust_store import trust_options

Launcher = tuple[list[str], dict[str, str]]
"""The words that start a tool, and the variables that it needs."""

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_LAST_JDK_FOR_RELEASE = {5: 8, 6: 11, 7: 19}


class BuildTool(ABC):
    key: ClassVar[str]
    """Its key under `java_build`."""
    title: ClassVar[str]
    project_files: ClassVar[Sequence[str]]
    """Any of these files makes a folder one of its projects."""
    program: ClassVar[str]
    wrapper: ClassVar[str]
    """The script with which a project fetches its own version of the tool."""
    version: str
    """Its own version. This and `jdk` are known once it has described the project."""
    jdk: int
    """The version of the JDK that it runs on."""
    supplied_jdk: Path | None = None
    """The home of the JDK that it was given, if the host's cannot compile the project."""
    build_arguments: Sequence[str]
    """These make it build the jars and compile the tests, without running them."""
    shortcuts: ClassVar[Sequence[str]] = ()
    """Further arguments for when `init` builds, which leave out what no cell needs."""
    complaint: ClassVar[re.Pattern[str]]
    """Finds the part of its output that says what went wrong."""

    def __init__(self, layers: LayerStore, folder: Path, arguments: Sequence[str] = ()) -> None:
        self.layers, self.folder, self.arguments = layers, folder.resolve(), arguments

    @abstractmethod
    def describe(self, scratch: Path) -> list[Module]:
        """Run the tool, have it write its answer into `scratch`, and read that."""

    @abstractmethod
    def installed_launcher(self) -> Launcher:
        """Return the tool on PATH, or else one from conda-forge."""

    @property
    @abstractmethod
    def images(self) -> Mapping[int, str]:
        """The official images that can run `build_command`, by their JDK.

        All are of Ubuntu 24.04. The Python of 22.04 is too old for hwmatrix.
        """

    @property
    def actions(self) -> dict[str, dict[str, str]]:
        """The GitHub actions that install the tool itself, each with its inputs."""
        return {}

    def notes_on_ci(self, modules: Sequence[Module]) -> Iterator[str]:
        """Yield what the user must add to a pipeline before it can build these modules."""
        return iter(())

    @property
    def major_version(self) -> int:
        return int(self.version.partition(".")[0])

    @property
    def uses_wrapper(self) -> bool:
        return self.wrapper in self.launcher[0]

    def modules(self) -> list[Module]:
        """Ask the tool about the project. This builds nothing, so the jars that ship stay as they are."""
        step = self.layers.progress.building(f"{self.title}'s description of the project")
        with step, self.layers.workspace.scratch() as scratch:
            modules = self.describe(scratch)
            if (jdk := _jdk_for(modules, self.jdk)) != self.jdk:
                self._move_to(jdk)
                modules = self.describe(scratch)  # Another JDK may turn on other profiles.
            return modules

    def _move_to(self, version: int) -> None:
        try:
            jdk = jdk_layer(self.layers, str(version))
        except NotPublishedError as error:
            raise CellError(f"the build needs JDK {version}; set JAVA_HOME to one, since {error}") from None
        self.supplied_jdk = java_home(jdk)
        trust = trust_options(self.layers, jdk if version >= 11 else jdk_layer(self.layers, "17"))
        command, env = self.launcher
        self.launcher = [*command, *trust], env | {"JAVA_HOME": str(self.supplied_jdk)}

    def build(self) -> None:
        self.run([*self.build_arguments, *self.arguments, *self.shortcuts])

    @property
    def build_command(self) -> list[str]:
        """The command with which a user builds the project."""
        program = f"./{self.wrapper}" if self.uses_wrapper else self.program
        shell = ["sh"] if program != self.program and not os.access(self.folder / program, os.X_OK) else []
        return [*shell, program, *self.build_arguments, *self.arguments]

    @property
    def local_build_command(self) -> str:
        """That command as a line for this machine's shell."""
        variable = f"JAVA_HOME={shlex.quote(str(self.supplied_jdk))} " if self.supplied_jdk else ""
        return variable + shlex.join(self.build_command)

    @cached_property
    def launcher(self) -> Launcher:
        """The project's wrapper if it works, which it cannot where its download is out of reach."""
        if (self.folder / self.wrapper).is_file():
            with suppress(CellError):
                self.execute(["bash", self.wrapper, "--version"], {})
                return ["bash", self.wrapper], {}
        return self.installed_launcher()

    def ask(self, arguments: Sequence[str], scratch: Path) -> None:
        """Run the tool to describe the project. The run is too short for the optimising compiler to pay."""
        options = f"-XX:TieredStopAtLevel=1 {os.environ.get('JAVA_TOOL_OPTIONS', '')}"
        self.run(arguments, {"HWMATRIX_DESCRIPTION": str(scratch), "JAVA_TOOL_OPTIONS": options})

    def run(self, arguments: Sequence[str], env: Mapping[str, str] | None = None) -> str:
        command, own_env = self.launcher
        return self.execute([*command, *arguments], {**own_env, **(env or {})})

    def execute(self, command: Sequence[str | Path], env: Mapping[str, str]) -> str:
        """Run a command in the project's folder, and return its output."""
        with self.layers.workspace.scratch() as scratch:
            try:
                with (scratch / "log").open("wb") as log:
                    status = self.layers.workspace.run(
                        command, log, TOOL_TIMEOUT, {**os.environ, **env}, self.folder
                    )
            except OSError as error:
                raise CellError(f"cannot run {self.title} in {self.folder}: {error}") from None
            output = _COLOUR.sub("", (scratch / "log").read_text(errors="replace"))
        if status:
            found = self.complaint.search(output)
            lines = found[0].splitlines()[:12] if found else output.splitlines()[-12:]
            raise CellError(
                f"{self.title} failed in {self.folder}:\n" + "\n".join(filter(None, lines))[:3000]
            )
        return output


def _jdk_for(modules: Sequence[Module], present: int) -> int:
    """Return a JDK that can compile these modules: the present one, if it can."""
    releases = [release for each in modules for release in each.releases]
    newest, oldest = max(releases, default=present), min(releases, default=present)
    if releases and any(each.uses_preview for each in modules):
        return newest
    fitting = present if newest <= present else long_term_jdk(newest)
    limits = [last for each in modules for last in each.last_releases]
    last = min(_LAST_JDK_FOR_RELEASE.get(oldest, fitting), fitting, *limits)
    if last == fitting or last < max([8, *releases]):
        return fitting
    return max((each for each in LONG_TERM_JDKS if max(releases, default=0) <= each <= last), default=last)
