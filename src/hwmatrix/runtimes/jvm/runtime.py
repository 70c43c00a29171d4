"""The JVM as a `Runtime`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hwmatrix.axes.axis import Axis
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers import paths
from hwmatrix.layers.store import Layer, LayerStore, for_arch
from hwmatrix.results import Frame
from hwmatrix.runtimes.files import Files
from hwmatrix.runtimes.framework_layer import layer_from_requests
from hwmatrix.runtimes.jvm import classes
from hwmatrix.runtimes.jvm.builds.source import JavaBuild
from hwmatrix.runtimes.jvm.jars import LocalJars, find_packed_library, installed_jars
from hwmatrix.runtimes.jvm.jdk import java_home, jdk_layer, require_glibc_for, system_jdk
from hwmatrix.runtimes.jvm.junit_suite import JUnit, java_command
from hwmatrix.runtimes.jvm.maven import Maven
from hwmatrix.runtimes.jvm.package_support import JvmPackages
from hwmatrix.runtimes.jvm.starter import java_starter
from hwmatrix.runtimes.jvm.tracebacks import crash_stacks, find_tracebacks
from hwmatrix.runtimes.jvm.unpacked_libraries import LIBRARY_PATH, UnpackedLibraries, javacpp_files
from hwmatrix.runtimes.reproducer import Reproducer
from hwmatrix.runtimes.runtime import PackedLibrary, Runtime
from hwmatrix.runtimes.source import Source, Target
from hwmatrix.runtimes.starter import Starter
from hwmatrix.runtimes.system_runtime import SYSTEM, SystemRuntime
from hwmatrix.runtimes.tracebacks import Traceback


def _parse_version(text: str) -> str:
    if text.lower() == SYSTEM:
        return SYSTEM
    if text == "1.8":
        return "8"
    if not re.fullmatch(r"([6-9]|[1-9][0-9])(\.[0-9]+){0,2}", text):
        raise ValueError(f"'{text}' is not a JDK version; write it like 8, 21 or 21.0.10, or write system")
    return text


class Jvm(Runtime):
    axis = Axis(
        name="jdk",
        title="JDK",
        noun="the JDK",
        canonical=_parse_version,
        default="21",
        id_prefix="jdk",
        version_of=str,
    )
    suffix = ".java"
    sources = (LocalJars, Maven, JavaBuild, UnpackedLibraries, Files)
    suite_runner = JUnit()
    unpacked_ahead = (f"{paths.FRAMEWORK}/{LIBRARY_PATH}",)
    version_command = ("java", "-Xint", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-version")
    needs_glibc = True
    package_support = JvmPackages()

    def layer(self, layers: LayerStore, version: str, arch: Arch) -> Layer:
        return jdk_layer(layers, version, arch)

    def layer_on(self, layers: LayerStore, version: str, system: Layer, arch: Arch) -> Layer:
        jdk = self.layer(layers, version, arch)
        require_glibc_for(jdk, version, system)
        return jdk

    def find_in(self, layers: LayerStore, system: Layer, arch: Arch) -> SystemRuntime:
        return system_jdk(layers, system, arch)

    def framework_layer(self, layers: LayerStore, sources: Sequence[Source], target: Target) -> Layer:
        """Return the layer with the jars. Architectures share it unless the recipe is for one of them."""
        name = for_arch(target.label, target.recipe_arch or HOST_ARCH)
        return layer_from_requests(layers, "jars", name, [each.request(layers, target) for each in sources])

    def reproducer_layer(
        self, layers: LayerStore, reproducer: Reproducer, version: str, framework: Layer
    ) -> Layer:
        return classes.classes_layer(layers, reproducer, jdk_layer(layers, version), framework)

    def command(self, reproducer: Reproducer) -> list[str]:
        return [*java_command(reproducer), classes.main_class(reproducer)]

    def environment(self, runtime: Layer, layers: Sequence[Layer]) -> dict[str, str]:
        class_path = [entry for layer in layers for entry in layer.manifest.class_path]
        home = runtime.manifest.env.get("JAVA_HOME") or str(
            paths.RUNTIME / java_home(runtime).relative_to(runtime.files.resolve())
        )
        return {"JAVA_HOME": home, "CLASSPATH": ":".join([*class_path, "."])}

    def home_files(self, framework: Layer, reproducer: Reproducer) -> Mapping[str, Path]:
        # JavaCPP compares file times, and in another time zone it would find them wrong.
        return {} if "TZ" in reproducer.env else javacpp_files(framework)

    def installed_files(self, framework: Layer) -> Iterator[tuple[str, list[Path]]]:
        return ((name, [jar]) for name, jar in installed_jars(framework))

    def packed_library(self, framework: Layer, name: str) -> PackedLibrary | None:
        return find_packed_library(framework, name)

    def recognise_project(self, folder: Path) -> Starter | None:
        return java_starter(folder)

    def crash_stacks(self, text: str) -> list[tuple[Frame, ...]]:
        return crash_stacks(text)

    def find_tracebacks(self, output: str) -> Iterator[Traceback]:
        return find_tracebacks(output)
