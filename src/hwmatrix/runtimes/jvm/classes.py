"""Compiles a scenario's Java reproducer, or the program that runs and records its JUnit suite.

Java is compiled natively, since an emulated javac takes ten times as long.
"""

import re
from pathlib import Path

from hwmatrix.base.files import file_hash, files_under
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.runtime import Reproducer

_JUNIT_RECORDER = Path(__file__).with_name("HwmatrixJUnit.java")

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

    def fill(build: Build) -> None:
        copy = build.scratch / "source"
        for source in sources:
            (copy / source).parent.mkdir(parents=True, exist_ok=True)
            (copy / source).write_text(_read(folder / source), encoding="utf-8")
        jars = [
            framework.files / Path(jar).relative_to(paths.FRAMEWORK) for jar in framework.manifest.class_path
        ]
        build.run(
            "javac",
            [
                *(jdk.files / "bin" / "javac", "-J-XX:TieredStopAtLevel=1", "-encoding", "UTF-8", "-nowarn"),
                "-proc:none",  # Otherwise code from the framework could run on the host.
                *("-cp", ":".join(map(str, [copy, *jars])), "-sourcepath", copy, "-d", build.files),
                copy / main.relative_to(folder),
            ],
            _NO_HOST_OPTIONS,
        )
        build.manifest.class_path.append(paths.REPRODUCER)

    hashes = {str(source): file_hash(folder / source) for source in sources}
    name = f"{reproducer.name}/{main.name} for {framework.name} on {jdk.name}"
    return layers.layer("classes", name, [hashes, jdk.digest, framework.digest], fill)


def _read(source: Path) -> str:
    return source.read_text(encoding="utf-8-sig", errors="replace")
