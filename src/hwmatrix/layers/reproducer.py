"""A Java reproducer, compiled natively: an emulated javac takes ten times as long."""

import re
from pathlib import Path

from hwmatrix.config.project import Scenario
from hwmatrix.files import file_hash, files_under
from hwmatrix.layers import store
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, Store

_NO_HOST_OPTIONS = dict.fromkeys(("JAVA_TOOL_OPTIONS", "JDK_JAVAC_OPTIONS", "_JAVA_OPTIONS"), "")


def java_source(scenario: Scenario) -> Path | None:
    run = scenario.spec.run
    return scenario.folder / run if isinstance(run, str) and run.endswith(".java") else None


def main_class(source: Path) -> str:
    package = re.search(r"^\s*package\s+([\w.]+)\s*;", _read(source), re.MULTILINE)
    return f"{package[1]}.{source.stem}" if package else source.stem


def reproducer_layer(layers: Store, scenario: Scenario, main: Path, jdk: Layer, framework: Layer) -> Layer:
    sources = [
        path.relative_to(scenario.folder) for path in files_under(scenario.folder) if path.suffix == ".java"
    ]

    def fill(build: Build) -> None:
        copy = build.scratch / "source"
        for source in sources:
            (copy / source).parent.mkdir(parents=True, exist_ok=True)
            (copy / source).write_text(_read(scenario.folder / source), encoding="utf-8")
        jars = [
            framework.files / Path(jar).relative_to(store.FRAMEWORK) for jar in framework.manifest.class_path
        ]
        build.run(
            "javac",
            [
                *(jdk.files / "bin" / "javac", "-J-XX:TieredStopAtLevel=1", "-encoding", "UTF-8", "-nowarn"),
                "-proc:none",  # Else code from the framework could run on the host.
                *("-cp", ":".join(map(str, [copy, *jars])), "-sourcepath", copy, "-d", build.files),
                copy / main.relative_to(scenario.folder),
            ],
            _NO_HOST_OPTIONS,
        )
        build.manifest.class_path.append(store.REPRODUCER)

    hashes = {str(source): file_hash(scenario.folder / source) for source in sources}
    name = f"{scenario.name}/{scenario.spec.run} for {framework.name} on {jdk.name}"
    return layers.layer("classes", name, [hashes, jdk.digest, framework.digest], fill)


def _read(source: Path) -> str:
    return source.read_text(encoding="utf-8-sig", errors="replace")
