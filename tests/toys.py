"""A toy runtime, architecture and engine, written outside the package. Run this file as hwmatrix itself."""

from dataclasses import replace

from hwmatrix.axes.axis import Axis
from hwmatrix.base.document import OneOrMany
from hwmatrix.base.files import file_hash
from hwmatrix.engines.registry import ENGINES
from hwmatrix.engines.sandbox import SandboxEngine
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import ARCHES, HOST_ARCH
from hwmatrix.layers import paths
from hwmatrix.runtimes.framework_layer import layer_from_requests
from hwmatrix.runtimes.registry import RUNTIMES
from hwmatrix.runtimes.runtime import Runtime
from hwmatrix.runtimes.source import PathPattern, Request, Source


class AwkLibraries(Source, frozen=True):
    """The recipe key `awk_libraries`: files of functions, which every reproducer may call."""

    awk_libraries: OneOrMany[PathPattern] = []

    def local_patterns(self):
        return self.awk_libraries

    def request(self, layers, target):
        files = {name: target.folder / name for name in self.awk_libraries}

        def fill(build):
            (build.files / "all.awk").write_text("".join(file.read_text() for file in files.values()))
            for name, file in files.items():
                build.record(name, "local", file_hash(file), file.name, name)

        return Request(fill, local=[file_hash(file) for file in files.values()])


class Awk(Runtime):
    """Runs `.awk` reproducers with the system's mawk, through a launcher in the runtime's layer."""

    axis = Axis("awk", title="Awk", noun="the Awk version", default="1.3", id_prefix="awk", version_of=str)
    suffix = ".awk"
    sources = (AwkLibraries,)
    version_command = ("sh", "-c", "toy-awk -W version 2>&1 | sed 's/^mawk/awk version/'")

    def layer(self, layers, version, arch):
        def fill(build):
            launcher = build.files / "bin" / "toy-awk"
            launcher.parent.mkdir()
            launcher.write_text('#!/bin/sh\nexec mawk "$@"\n')
            launcher.chmod(0o755)

        return layers.layer("awk", f"awk {version}", [], fill)

    def framework_layer(self, layers, sources, target):
        requests = [source.request(layers, target) for source in sources]
        return layer_from_requests(layers, "libraries", target.framework, requests)

    def command(self, reproducer):
        return ["toy-awk", "-f", f"{paths.FRAMEWORK}/all.awk", "-f", reproducer.file]


class Toy64(Arch):
    """Has a name and a model of its own. It borrows x86-64's programs, which QEMU and Debian really have."""

    name = "toy64"
    is_host = True
    qemu_name = "x86_64"
    debian_name = "amd64"
    debian_image = "debian"
    conda_platform = "linux-64"
    javacpp_platform = maven_classifier = "linux-toy64"
    elf_machine = "EM_TOY"
    features = ()

    def model_names(self):
        return ["toy-one"]

    def cpu(self, model, switches):
        return replace(HOST_ARCH.cpu("Nehalem", switches), name=model, arch=self)

    def identify(self, probe):
        return HOST_ARCH.identify(probe)

    def cpuinfo(self, cpu, processors):
        return HOST_ARCH.cpu("Nehalem", {}).cpuinfo(processors) + "architecture\t: toy64\n"


class MarkingEngine(SandboxEngine):
    """Starts cells as the sandbox does, and leaves its mark in their environment."""

    name = "marking"

    def run(self, launch):
        super().run(replace(launch, env={**launch.env, "STARTED_BY": self.name}))


RUNTIMES["awk"] = Awk()
ARCHES["toy64"] = Toy64()
ENGINES["marking"] = lambda layers, project_folder: MarkingEngine(layers.workspace)

if __name__ == "__main__":
    from hwmatrix.cli import main

    main()
