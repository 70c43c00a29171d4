"""`go test` as a `SuiteRunner`. It builds each package's test program, and says how to start it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.go.starter import go_starter
from hwmatrix.runtimes.go.toolchain import all_packages, go, go_list, go_tools
from hwmatrix.runtimes.programs.plan import TestProgram
from hwmatrix.runtimes.programs.runner import ProgramRunner, Tools, keep_program
from hwmatrix.runtimes.programs.site import Site
from hwmatrix.runtimes.starter import Starter
from hwmatrix.runtimes.suite_runner import SuiteOrder

_LEFT_OUT = re.compile(r"-test\.(v|failfast|timeout|testlogfile|gocoverdir|outputdir|\w*profile|trace)(=.*)?")
"""Flags that would change the output, stop before the last test, or name files of the host."""


class GoTest(ProgramRunner):
    name = "go"
    optional_keys = ("paths",)
    settings_files = ("go.mod", "go.work")
    build_variables = re.compile(
        r"GO(FLAGS|AMD64|ARM64|EXPERIMENT|FIPS140|WORK)|CGO_\w+|CC|CXX|PKG_CONFIG\w*"
    )

    def tools(
        self, layers: LayerStore, folder: Path, arch: Arch, arguments: Sequence[str], env: Mapping[str, str]
    ) -> Tools:
        return go_tools(layers, folder, arch, arguments, env)

    def build_programs(
        self, build: Build, site: Site, order: SuiteOrder, env: Mapping[str, str]
    ) -> Sequence[TestProgram]:
        reproducer = order.reproducer
        folder = site.path_of(reproducer.working_folder)
        if not any(
            (each / "go.work").exists() for each in (folder, *folder.parents) if site.top in each.parents
        ):
            env = {**env, "GOWORK": "off"}  # Anyone may put one into /tmp.
        packages = [
            f"./{os.path.relpath(tests, folder)}/{pattern}"
            for tests in map(site.path_of, reproducer.suite_paths or [reproducer.working_folder])
            for pattern in all_packages(build, tests, env)
        ]
        options = ["-count=1", "-vet=off", f"-exec={' '.join(site.capturing_command)}"]
        if "ldflags" not in go(build, folder, env, "env", "GOFLAGS"):
            options.append("-ldflags=-s=false -w=false")  # A crash's stack needs what `go test` strips.
        go(build, folder, env, "test", *options, *packages, *reproducer.suite_arguments)

        starts = sorted(site.captured(), key=lambda each: each.folder)
        folders = [str(each.folder) for each in starts]
        named = go_list(build, folder, env, "{{.Dir}}\t{{.ImportPath}}", "-e", *folders) if starts else []
        labels = dict(line.split("\t") for line in named)
        return [
            TestProgram(
                "go",
                labels[str(each.folder)],
                str(each.folder),
                [
                    keep_program(build, each, number),
                    *(w for w in each.command[1:] if not _LEFT_OUT.fullmatch(w)),
                ],
            )
            for number, each in enumerate(starts)
        ]

    def recognise_project(self, folder: Path) -> Starter | None:
        return go_starter(folder, self.name)
