"""What a scenario needs built: its Java reproducer, or the recorder of its test suite.

Java is compiled natively, since an emulated javac takes ten times as long.
"""

import re
import shutil
from pathlib import Path

from hwmatrix.base.files import file_hash, files_under
from hwmatrix.config.project import Scenario
from hwmatrix.layers import store
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, LayerStore

JUNIT_RECORDER = Path(__file__).with_name("HwmatrixJUnit.java")
PYTEST_RECORDER = Path(__file__).parent.parent / "python" / "hwmatrix_recorder.py"

_NO_HOST_OPTIONS = dict.fromkeys(("JAVA_TOOL_OPTIONS", "JDK_JAVAC_OPTIONS", "_JAVA_OPTIONS"), "")


def java_source(scenario: Scenario) -> Path | None:
    """The file with the main class, if the scenario starts one."""
    run, suite = scenario.spec.run, scenario.spec.suite
    if suite and suite.runner == "junit":
        return JUNIT_RECORDER
    return scenario.folder / run if isinstance(run, str) and run.endswith(".java") else None


def main_class(source: Path) -> str:
    package = re.search(r"^\s*package\s+([\w.]+)\s*;", _read(source), re.MULTILINE)
    return f"{package[1]}.{source.stem}" if package else source.stem


def pytest_recorder_layer(layers: LayerStore) -> Layer:
    def fill(build: Build) -> None:
        shutil.copyfile(PYTEST_RECORDER, build.files / PYTEST_RECORDER.name)

    return layers.layer("recorder", "the pytest recorder", file_hash(PYTEST_RECORDER), fill)


def classes_layer(layers: LayerStore, scenario: Scenario, main: Path, jdk: Layer, framework: Layer) -> Layer:
    """Other .java files beside the main one are compiled where it uses them."""
    folder = main.parent if scenario.spec.suite else scenario.folder
    sources = [path.relative_to(folder) for path in files_under(folder) if path.suffix == ".java"]

    def fill(build: Build) -> None:
        copy = build.scratch / "source"
        for source in sources:
            (copy / source).parent.mkdir(parents=True, exist_ok=True)
            (copy / source).write_text(_read(folder / source), encoding="utf-8")
        jars = [
            framework.files / Path(jar).relative_to(store.FRAMEWORK) for jar in framework.manifest.class_path
        ]
        build.run(
            "javac",
            [
                *(jdk.files / "bin" / "javac", "-J-XX:TieredStopAtLevel=1", "-encoding", "UTF-8", "-nowarn"),
                "-proc:none",  # Else code from the framework could run on the host.
                *("-cp", ":".join(map(str, [copy, *jars])), "-sourcepath", copy, "-d", build.files),
                copy / main.relative_to(folder),
            ],
            _NO_HOST_OPTIONS,
        )
        build.manifest.class_path.append(store.REPRODUCER)

    hashes = {str(source): file_hash(folder / source) for source in sources}
    name = f"{scenario.name}/{main.name} for {framework.name} on {jdk.name}"
    return layers.layer("classes", name, [hashes, jdk.digest, framework.digest], fill)


def _read(source: Path) -> str:
    return source.read_text(encoding="utf-8-sig", errors="replace")
