"""The runtimes and test runners that hwmatrix knows. To add one, add its folder and list it here."""

from hwmatrix.runtimes.go.runner import GoTest
from hwmatrix.runtimes.junit_xml.runner import JUnitXml
from hwmatrix.runtimes.jvm.runtime import Jvm
from hwmatrix.runtimes.node.runtime import Node
from hwmatrix.runtimes.plain.runtime import Plain
from hwmatrix.runtimes.python.runtime import Python
from hwmatrix.runtimes.runtime import Runtime
from hwmatrix.runtimes.rust.runner import CargoTest
from hwmatrix.runtimes.suite_runner import SuiteRunner

RUNTIMES: dict[str, Runtime] = {runtime.name: runtime for runtime in (Jvm(), Python(), Node(), Plain())}

DEFAULT_RUNTIME = RUNTIMES[Python.axis.name]
"""The runtime of cells that test only the machine, as those of `doctor` do."""

PLAIN_RUNTIME = RUNTIMES[Plain.axis.name]
"""The runtime of a recipe whose keys select no other."""

FREE_RUNNERS: list[SuiteRunner] = [GoTest(), CargoTest(), JUnitXml()]
"""The test runners that need no runtime, and so work with any recipe."""


def suite_runners() -> dict[str, SuiteRunner]:
    bound = (runtime.suite_runner for runtime in RUNTIMES.values() if runtime.suite_runner)
    return {runner.name: runner for runner in (*bound, *FREE_RUNNERS)}
