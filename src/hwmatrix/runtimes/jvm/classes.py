"""Compiles a scenario's Java reproducer, or the program that runs and records its JUnit suite.

Java is compiled natively, since an emulated javac takes ten times as long.
"""

import re
import shutil
from pathlib import Path

from hwmatrix.base.files import file_hash, files_under
from hwmatrix.errors import CellError
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.jvm.junit_jars import hooks_for, runner_layer
from hwmatrix.runtimes.jvm.suite_settings import read_suite_settings
from hwmatrix.runtimes.reproducer import Reproducer

_JUNIT_RECORDER = Path(__file__).with_name("HwmatrixJUnit.java")
_RUNNER_FOLDER = "junit-runner"
_NO_HOST_OPTIONS = dict.fromkeys(("JAVA_TOOL_OPTIONS", "JDK_JAVAC_OPTIONS", "_JAVA_OPTIONS"), "")


def _main_source(reproducer: Reproducer) -> Path:
    return _JUNIT_RECORDER if reproducer.suite_paths else reproducer.folder / str(reproducer.file)


def main_class(reproducer: Reproducer) -> str:
    source = _main_source(reproducer)
    package = re.search(r"^\s*package\s+([\w.]+)\s*;", _read(source), re.MULTILINE)
    return f"{package[1]}.{source.stem}" if package else source.stem


def classes_layer(layers: LayerStore, reproducer: Reproducer, jdk: Layer, framework: Layer) -> Layer:
    """Compile the main class, and those of the other .java files beside it that it uses."""
    main = _main_source(reproducer)
    folder = main.parent if reproducer.suite_paths else reproducer.folder
    sources = [path.relative_to(folder) for path in files_under(folder) if path.suffix == ".java"]

    jars = _jars_of(framework)
    runner = None
    if reproducer.suite_paths:
        settings = read_suite_settings(framework)
        if settings and settings.refusal:
            raise CellError(f"cannot run the tests of {framework.name}: {settings.refusal}")
        added = [*settings.runner_artifacts, *settings.selection.engines] if settings else None
        runner = layers.once(("runner", framework.digest), lambda: runner_layer(layers, jars, added))

    def fill(build: Build) -> None:
        build.manifest.class_path.append(paths.REPRODUCER)
        runner_jars = _take_jars(build, runner) if runner else []
        hooks = hooks_for([*runner_jars, *jars]) if reproducer.suite_paths else []
        copy = build.scratch / "source"
        for source in sources:
            (copy / source).parent.mkdir(parents=True, exist_ok=True)
            (copy / source).write_text(_read(folder / source), encoding="utf-8")
        build.run(
            "javac",
            [
                *(jdk.files / "bin" / "javac", "-J-XX:TieredStopAtLevel=1", "-encoding", "UTF-8", "-nowarn"),
                "-proc:none",  # Otherwise code from the framework could run on the host.
                *(
                    "-cp",
                    ":".join(map(str, [copy, *runner_jars, *jars])),
                    "-sourcepath",
                    copy,
                    "-d",
                    build.files,
                ),
                copy / main.relative_to(folder),
                *(copy / name for name in hooks),
            ],
            _NO_HOST_OPTIONS,
        )

    hashes = {str(source): file_hash(folder / source) for source in sources}
    name = f"{reproducer.name}/{main.name} for {framework.name} on {jdk.name}"
    return layers.layer(
        "classes", name, [hashes, jdk.digest, framework.digest, runner and runner.digest], fill
    )


def _jars_of(layer: Layer) -> list[Path]:
    return [layer.files / Path(jar).relative_to(paths.FRAMEWORK) for jar in layer.manifest.class_path]


def _take_jars(build: Build, runner: Layer) -> list[Path]:
    """Copy the jars of JUnit's runner into the layer, and return the copies."""
    (build.files / _RUNNER_FOLDER).mkdir()
    copies = [Path(shutil.copy(jar, build.files / _RUNNER_FOLDER)) for jar in _jars_of(runner)]
    build.manifest.class_path += [f"{paths.REPRODUCER}/{_RUNNER_FOLDER}/{jar.name}" for jar in copies]
    build.manifest.packages |= runner.manifest.packages
    return copies


def _read(source: Path) -> str:
    return source.read_text(encoding="utf-8-sig", errors="replace")
