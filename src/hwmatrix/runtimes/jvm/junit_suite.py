"""The JUnit Platform as a `SuiteRunner`."""

from hwmatrix.isa.arch import Arch
from hwmatrix.layers import paths
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.jvm import classes, suite_start
from hwmatrix.runtimes.jvm.jdk import jdk_layer
from hwmatrix.runtimes.reproducer import Reproducer, SuiteFilter
from hwmatrix.runtimes.suite_runner import SuiteCell, SuiteOrder, SuiteRunner


def java_command(reproducer: Reproducer) -> list[str]:
    # Without MaxRAM, the JVM would size its heap differently on each engine.
    return [f"{paths.RUNTIME}/bin/java", f"-XX:MaxRAM={reproducer.memory_limit:d}"]


class JUnit(SuiteRunner):
    name = "junit"
    package = "org.junit.jupiter:junit-jupiter or junit:junit"
    other_packages = ("testng", "scalatest", "spock", "kotest")
    needed_keys = ("paths",)
    optional_keys = SuiteFilter._fields

    def layer(self, layers: LayerStore, order: SuiteOrder) -> Layer:
        jdk = jdk_layer(layers, order.runtime_version)
        return classes.classes_layer(layers, order.reproducer, jdk, order.framework)

    def command(self, reproducer: Reproducer, arch: Arch) -> list[str]:
        java = java_command(reproducer)
        if reproducer.has_project:
            java = ["/bin/sh", suite_start.START_SCRIPT, *java]
        return [*java, *reproducer.suite_arguments, classes.main_class(reproducer), *reproducer.suite_paths]

    def environment(self, reproducer: Reproducer) -> dict[str, str]:
        return {
            "CLASSPATH": ":".join(reproducer.suite_paths),
            "HWMATRIX_TEST_SELECTION": suite_start.SELECTION,
        }

    def prepare(self, cell: SuiteCell) -> None:
        files, support = cell.on_host(paths.WORKING_FOLDER), cell.on_host(paths.SUITE_SUPPORT)
        suite_start.write_start_files(files, support, cell.framework, cell.reproducer)
