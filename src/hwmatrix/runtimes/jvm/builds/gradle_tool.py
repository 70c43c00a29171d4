"""Gradle as a `BuildTool`."""

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hwmatrix.errors import NotPublishedError
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch import conda
from hwmatrix.runtimes.jvm.builds.module import (
    ClassPathEntry,
    Module,
    UnfollowedError,
    java_release,
    require_known_runner,
)
from hwmatrix.runtimes.jvm.builds.testng import RunSettings, follow_suite_files
from hwmatrix.runtimes.jvm.builds.tool import BuildTool, Launcher
from hwmatrix.runtimes.jvm.jdk import LONG_TERM_JDKS, java_home, jdk_layer, major_version
from hwmatrix.runtimes.jvm.selection import Selection, ant_pattern
from hwmatrix.runtimes.jvm.trust_store import trust_options

_SCRIPT = Path(__file__).with_name("describe.gradle")
_OWN_JDK = 17
"""Gradle 7.3 to 9 all run on it, and Gradle 9 runs on nothing older."""
_JDKS_OF_IMAGES = {7: (17,), 8: (17, 21), 9: (17, 21, 25, 26)}
"""The JDKs with which each major version of Gradle has an official image of Ubuntu 24.04."""
_TOOLCHAINS_PROPERTY = "org.gradle.java.installations.fromEnv"
"""Gradle 8 takes it only with -P, and Gradle 9 wants it with -D."""
_TOOLCHAIN_VARIABLE = "SUPPLIED_JDK_"
_MISSING_TOOLCHAIN = re.compile(r"\{languageVersion=(\d+)")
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
        command = [str(gradle.files / "bin" / "gradle")]
        if _host_can_run(gradle.files):
            return command, {}
        jdk = jdk_layer(self.layers, str(_OWN_JDK))
        return [*command, *trust_options(self.layers, jdk)], {"JAVA_HOME": str(java_home(jdk))}

    @property
    def images(self) -> Mapping[int, str]:
        if self.uses_wrapper:
            jdks = (each for each in (*LONG_TERM_JDKS, 26) if each <= self._newest_jdk)
            return {jdk: f"eclipse-temurin:{jdk}-jdk-noble" for jdk in jdks}
        major = min(_JDKS_OF_IMAGES, key=lambda each: abs(each - self.major_version))
        return {jdk: f"gradle:{major}-jdk{jdk}-noble" for jdk in _JDKS_OF_IMAGES[major]}

    @property
    def _newest_jdk(self) -> int:
        """The newest JDK that this version of Gradle is known to run on."""
        release = tuple(map(int, re.findall(r"\d+", self.version)[:2]))
        first_releases = {11: (5, 0), 17: (7, 3), 21: (8, 5), 25: (9, 1)}
        return max([self.jdk, *(jdk for jdk, first in first_releases.items() if release >= first)])

    @property
    def actions(self) -> dict[str, dict[str, str]]:
        return (
            {} if self.uses_wrapper else {"gradle/actions/setup-gradle@v5": {"gradle-version": self.version}}
        )

    def _wrapper_version(self) -> str:
        settings = self.folder / "gradle" / "wrapper" / "gradle-wrapper.properties"
        text = settings.read_text(errors="replace") if settings.is_file() else ""
        found = re.search(r"/gradle-(\d+\.\d+)", text)
        return found[1] if found else ""

    def build(self) -> None:
        self.run([*_PLAIN_RUN, *self.build_arguments, *self.arguments])

    def describe(self, scratch: Path) -> list[Module]:
        tasks = self._describe_tasks(scratch)
        while self._supply_toolchains(tasks):
            tasks = self._describe_tasks(scratch)
        self.version, jdk = (scratch / "gradle").read_text().split()
        self.jdk = int(jdk)
        needed = {
            name for each in tasks if each["task"].endswith(":test") for name in each.get("builtBy", ())
        }
        further = sorted(name for name in needed if not _BUILT_ANYWAY.fullmatch(name))
        self.build_arguments = (*GradleTool.build_arguments, *further)
        return sorted(map(read_task, tasks), key=lambda module: module.address)

    def _describe_tasks(self, scratch: Path) -> list[dict[str, Any]]:
        for earlier in scratch.glob("*.json"):
            earlier.unlink()
        self.ask([*_PLAIN_RUN, "--init-script", str(_SCRIPT), *self.arguments, "hwmatrixDescribe"], scratch)
        return [json.loads(path.read_bytes()) for path in scratch.glob("*.json")]

    def _supply_toolchains(self, tasks: Sequence[dict[str, Any]]) -> bool:
        """Give Gradle the JDKs that `gradle test` lacks, and say whether any is new to it."""
        command, env = self.launcher
        problems = (each.get("problem", "") for each in tasks if each["task"].endswith(":test"))
        homes = {}
        for version in {each for problem in problems for each in _MISSING_TOOLCHAIN.findall(problem)}:
            with suppress(NotPublishedError):
                homes[f"{_TOOLCHAIN_VARIABLE}{version}"] = str(java_home(jdk_layer(self.layers, version)))
        if homes.keys() <= env.keys():
            return False
        env = env | homes
        names = ",".join(name for name in env if name.startswith(_TOOLCHAIN_VARIABLE))
        command = [word for word in command if _TOOLCHAINS_PROPERTY not in word]
        self.launcher = [*command, *(f"-{flag}{_TOOLCHAINS_PROPERTY}={names}" for flag in "DP")], env
        return True


def _host_can_run(gradle_files: Path) -> bool:
    """Say whether the host has a JDK, and one that is new enough for the Gradle in this folder."""
    home = os.environ.get("JAVA_HOME")
    version = major_version(Path(home, "bin", "java") if home else "java")
    if version is None or not (home or shutil.which("javac")):
        return False
    return version >= _OWN_JDK or any(gradle_files.glob("**/gradle-launcher-[1-8].*jar"))


def read_task(facts: dict[str, Any]) -> Module:
    """Turn what describe.gradle says of a test task into a module."""
    task = facts["task"].rpartition(":")[2]
    name = facts["project"] if task == "test" else f"{facts['project']}-{task}"
    if problem := facts.get("problem"):
        return Module(facts["task"], name, problem, is_default=task == "test")
    if not facts["jar"] and any(map(os.path.exists, facts["mainOutput"])):
        return Module(facts["task"], name, "it builds no jar, and hwmatrix tests only jars", task == "test")
    paths = (facts["jar"] if path in facts["mainOutput"] else path for path in facts["classPath"])
    class_path = [_entry(path, facts["dependencies"].get(path)) for path in dict.fromkeys(paths) if path]
    selection, arguments, refusal = Selection(), list[str](), ""
    try:
        selection, arguments = _choose_tests(facts)
        require_known_runner(class_path, selection.engines)
    except UnfollowedError as error:
        refusal = str(error)
    return Module(
        facts["task"],
        name,
        refusal=refusal,
        is_default=task == "test" and facts["enabled"],
        version=facts["version"],
        jdk=facts["jdk"],
        releases=[release for each in facts["releases"] for release in java_release(each)],
        toolchains=sorted(set(facts["toolchains"])),
        jar=Path(facts["jar"]) if facts["jar"] else None,
        test_classes=list(map(Path, facts["testClasses"])),
        has_test_sources=facts["hasTestSources"],
        class_path=class_path,
        working_folder=Path(facts["workingFolder"]),
        jvm_arguments=[*facts["jvmArguments"], *arguments],
        environment=facts["environment"],
        selection=selection,
        differences=["its build runs TestNG in parallel, and a cell does not"] * facts["isParallel"],
    )


def _choose_tests(facts: dict[str, Any]) -> tuple[Selection, list[str]]:
    """Return the tests that a task selects, and the arguments for the JVM that tell an engine the rest."""
    selection = Selection(tags=facts["tags"], exclude_tags=facts["excludeTags"])
    if facts["framework"] == "ScalaTest":
        if facts["hasConfig"] or facts["includeTests"]:
            raise UnfollowedError("ScalaTest's engine cannot follow the task's `config` or `filter`")
        selection.engines, selection.named_classes = ["scalatest"], facts["suites"]
        selection.classes = [re.escape(f"{each.replace('.', '/')}.class") for each in facts["suites"]]
        return selection, []
    run = RunSettings(facts["groups"], facts["excludeGroups"], facts["listeners"])
    if facts["writesSuite"]:
        raise UnfollowedError("its suite for TestNG is written by `suiteXmlBuilder`")
    if facts["suiteFiles"]:
        if facts["includeTests"]:
            raise UnfollowedError("it has both suite files for TestNG and a `filter`")
        selection = follow_suite_files(list(map(Path, facts["suiteFiles"])), run)
    else:
        selection.classes = list(map(ant_pattern, facts["includes"]))
        selection.exclude_classes = list(map(ant_pattern, facts["excludes"]))
        selection.tests = list(map(_tests_pattern, facts["includeTests"]))
        other = "testng" if "TestNG" in facts["framework"] else "junit-vintage"
        selection.engines = facts["engines"] if "Platform" in facts["framework"] else [other]
        selection.exclude_engines, selection.fork_every = facts["excludeEngines"], facts["forkEvery"] or 0
    selection.exclude_tests += map(_tests_pattern, facts["excludeTests"])
    return selection, run.jvm_arguments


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
