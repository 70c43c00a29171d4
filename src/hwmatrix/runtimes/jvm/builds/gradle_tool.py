"""Gradle as a `BuildTool`."""

import json
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hwmatrix.errors import NotPublishedError
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch import conda
from hwmatrix.runtimes.jvm.builds.module import NO_TESTNG, ONE_JVM, ClassPathEntry, Module
from hwmatrix.runtimes.jvm.builds.tool import BuildTool, Launcher
from hwmatrix.runtimes.jvm.jdk import java_home, jdk_layer
from hwmatrix.runtimes.jvm.selection import Selection, ant_pattern

_SCRIPT = Path(__file__).with_name("describe.gradle")
_OWN_JDK = "17"
"""Gradle 7.3 to 9 all run on it."""
_BUILT_ANYWAY = re.compile(
    r"jar|classes|testClasses|(compile|process)(Test)?(Java|Kotlin|Groovy|Scala|Resources)"
)
_PLAIN_RUN = (
    *("--no-daemon", "--console=plain", "-Dorg.gradle.configuration-cache=false"),
    *("-Dorg.gradle.unsafe.configuration-cache=false", "-Dorg.gradle.unsafe.isolated-projects=false"),
)


class GradleTool(BuildTool):
    key = "gradle"
    title = "Gradle"
    project_files = ("settings.gradle", "settings.gradle.kts", "build.gradle", "build.gradle.kts")
    program = "gradle"
    wrapper = "gradlew"
    image = "gradle:jdk{jdk}-noble"
    build_arguments: Sequence[str] = ("jar", "testClasses")
    complaint = re.compile(r"(?ms)^\* (Where|What went wrong):.*?(?=^\* Try:|\Z)")

    def installed_launcher(self) -> Launcher:
        if shutil.which(self.program):
            return [self.program], {}
        wanted = self._wrapper_version()

        def fill(build: Build) -> None:
            for version in filter(None, [wanted, wanted.partition(".")[0]]):
                with suppress(NotPublishedError):
                    conda.install(build, [f"gradle={version}"], build.files, "/opt/gradle", keep=["gradle"])
                    return
            conda.install(build, ["gradle"], build.files, "/opt/gradle", keep=["gradle"])

        gradle = self.layers.layer("gradle", f"Gradle {wanted}".strip(), [wanted], fill)
        has_java = os.environ.get("JAVA_HOME") or shutil.which("javac")
        env = {} if has_java else {"JAVA_HOME": str(java_home(jdk_layer(self.layers, _OWN_JDK)))}
        return [str(gradle.files / "bin" / "gradle")], env

    def _wrapper_version(self) -> str:
        settings = self.folder / "gradle" / "wrapper" / "gradle-wrapper.properties"
        text = settings.read_text(errors="replace") if settings.is_file() else ""
        found = re.search(r"/gradle-(\d+\.\d+)", text)
        return found[1] if found else ""

    def build(self) -> None:
        self.run([*_PLAIN_RUN, *self.build_arguments, *self.arguments])

    def describe(self, scratch: Path) -> list[Module]:
        arguments = [*_PLAIN_RUN, "--init-script", str(_SCRIPT), *self.arguments, "hwmatrixDescribe"]
        self.ask(arguments, scratch)
        tasks = [json.loads(path.read_bytes()) for path in scratch.glob("*.json")]
        needed = {
            name for each in tasks if each["task"].endswith(":test") for name in each.get("builtBy", ())
        }
        further = sorted(name for name in needed if not _BUILT_ANYWAY.fullmatch(name))
        self.build_arguments = (*GradleTool.build_arguments, *further)
        return sorted(map(read_task, tasks), key=lambda module: module.address)


def read_task(facts: dict[str, Any]) -> Module:
    """Turn what describe.gradle says of a test task into a module."""
    task = facts["task"].rpartition(":")[2]
    name = facts["project"] if task == "test" else f"{facts['project']}-{task}"
    if problem := facts.get("problem") or (NO_TESTNG if "TestNG" in facts["framework"] else ""):
        return Module(facts["task"], name, problem, is_default=task == "test")
    if not facts["jar"] and any(map(os.path.exists, facts["mainOutput"])):
        return Module(facts["task"], name, "it builds no jar, and hwmatrix tests only jars", task == "test")
    paths = (facts["jar"] if path in facts["mainOutput"] else path for path in facts["classPath"])
    return Module(
        facts["task"],
        name,
        is_default=task == "test" and facts["enabled"],
        jdk=facts["jdk"],
        jar=Path(facts["jar"]) if facts["jar"] else None,
        test_classes=list(map(Path, facts["testClasses"])),
        has_test_sources=facts["hasTestSources"],
        class_path=[_entry(path, facts["dependencies"].get(path)) for path in dict.fromkeys(paths) if path],
        working_folder=Path(facts["workingFolder"]),
        jvm_arguments=facts["jvmArguments"],
        environment=facts["environment"],
        selection=Selection(
            classes=list(map(ant_pattern, facts["includes"])),
            exclude_classes=list(map(ant_pattern, facts["excludes"])),
            tests=list(map(_tests_pattern, facts["includeTests"])),
            exclude_tests=list(map(_tests_pattern, facts["excludeTests"])),
            tags=facts["tags"],
            exclude_tags=facts["excludeTags"],
            engines=facts["engines"] if "Platform" in facts["framework"] else ["junit-vintage"],
            exclude_engines=facts["excludeEngines"],
        ),
        differences=[ONE_JVM] if facts["forkEvery"] else [],
    )


def _entry(path: str, coordinate: list[str] | None) -> ClassPathEntry:
    if coordinate is None:
        return ClassPathEntry(Path(path))
    group, artifact, version = coordinate
    classifier = Path(path).stem.removeprefix(f"{artifact}-{version}").lstrip("-")
    return ClassPathEntry(Path(path), ":".join(filter(None, [group, artifact, classifier])), version)


def _tests_pattern(pattern: str) -> str:
    """Translate a pattern of a test task's `filter`. If it starts with a capital, it has no package."""
    wildcards = {"*": ".*", ".": "[/#]"}
    package = "(?:.*/)?" if pattern[:1].isupper() else ""
    return package + "".join(wildcards.get(each) or re.escape(each) for each in pattern) + "(?:#.*)?"
