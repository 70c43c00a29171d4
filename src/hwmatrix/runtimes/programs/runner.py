"""The `SuiteRunner` of a language whose tests are compiled into programs."""

import os
import re
import shutil
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hwmatrix.base.files import file_hash
from hwmatrix.isa.arch import Arch
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, LayerStore, digest, for_arch
from hwmatrix.runtimes.programs.plan import COMMAND, TestProgram, driver_for, write_plan
from hwmatrix.runtimes.programs.site import Captured, Site, open_site
from hwmatrix.runtimes.reproducer import Reproducer
from hwmatrix.runtimes.suite_runner import SuiteOrder, SuiteRunner


class Tools(NamedTuple):
    """A toolchain, set up to build for one architecture."""

    version: str
    environment: Mapping[str, str]
    """The variables to add to the host's."""
    settings: object = None
    """All else on the host that changes what it builds, such as the user's own configuration."""


class ProgramRunner(SuiteRunner):
    """Builds the programs once for each architecture, on the host. Its name is that of the build tool."""

    build_variables: re.Pattern[str]
    """The names of the variables that change a build. It gets those of the scenario's `env` too."""

    @abstractmethod
    def tools(
        self, layers: LayerStore, folder: Path, arch: Arch, arguments: Sequence[str], env: Mapping[str, str]
    ) -> Tools:
        """Set up the toolchain for a command with these arguments and variables, which starts in a folder."""

    @abstractmethod
    def build_programs(
        self, build: Build, site: Site, order: SuiteOrder, env: Mapping[str, str]
    ) -> Sequence[TestProgram]:
        """Build the test programs, and put them into the layer."""

    def links(self, site: Site) -> dict[str, str]:
        """Return the symbolic links that a cell needs."""
        return site.links

    def layer(self, layers: LayerStore, order: SuiteOrder) -> Layer:
        reproducer, arch = order.reproducer, order.arch
        own = self._for_the_build(reproducer.env)
        folder = order.files.top / PurePosixPath(reproducer.working_folder).relative_to(paths.WORKING_FOLDER)
        asked = [reproducer.suite_paths, reproducer.working_folder, reproducer.suite_arguments, own]
        tools = layers.once(
            (self.name, folder, arch.name, digest(asked)),
            lambda: self.tools(layers, folder, arch, reproducer.suite_arguments, {**os.environ, **own}),
        )

        def fill(build: Build) -> None:
            with open_site(layers, order) as site:
                programs = self.build_programs(build, site, order, {**own, **tools.environment})
            write_plan(build.files, arch, programs, self.links(site))
            build.record(self.name, tools.version, digest([self.name, tools.version]))

        local = [order.files.digest(), tools, self._for_the_build(os.environ), file_hash(driver_for(arch))]
        name = for_arch(f"the test programs of {reproducer.name}", arch)
        return layers.layer("test-programs", name, asked, fill, local=local, builders=[self.build_programs])

    def command(self, reproducer: Reproducer, arch: Arch) -> list[str]:
        return list(COMMAND)

    def build_environment(
        self, layers: LayerStore, folder: Path, arch: Arch, arguments: Sequence[str]
    ) -> dict[str, str]:
        return dict(self.tools(layers, folder, arch, arguments, os.environ).environment)

    def _for_the_build(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in env.items() if self.build_variables.fullmatch(name)}


def keep_program(build: Build, captured: Captured, number: int) -> str:
    """Move a program into the layer, under its own name, and return its path in a cell."""
    place = PurePosixPath("programs", str(number), PurePosixPath(captured.command[0]).name)
    (build.files / place).parent.mkdir(parents=True)
    shutil.move(captured.file, build.files / place)
    return f"{paths.REPRODUCER}/{place}"
