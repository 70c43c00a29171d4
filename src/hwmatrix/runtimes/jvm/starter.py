"""Recognises a Maven project, and says what its first matrix holds."""

import re
from pathlib import Path
from xml.etree import ElementTree

from hwmatrix.errors import InputError
from hwmatrix.runtimes.starter import Starter, framework_name, loading_scenario, suite_scenario

_JUNIT = "org.junit.platform:junit-platform-console-standalone:1.11.4"
_LONG_TERM_JDKS = (8, 11, 17, 21, 25)
_LOADING_PROGRAM = Path(__file__).with_name("Repro.java")


def maven_starter(folder: Path) -> Starter | None:
    """Describe the Maven project in a folder, or return None if there is none."""
    path = folder / "pom.xml"
    if not path.exists():
        return None
    try:
        pom = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: {error}") from None
    if pom.findtext("{*}packaging", "").strip() == "pom":
        raise InputError(f"{path} builds no jar; run `hwmatrix init` in the module to test")
    artifact = pom.findtext("{*}artifactId", "project").strip()
    name = framework_name(artifact)
    groups = [group.text or "" for group in pom.findall("{*}dependencies/{*}dependency/{*}groupId")]
    final_name = pom.findtext("{*}build/{*}finalName", "$").strip()

    recipe = {"jars": [f"target/{artifact}-*.jar" if "$" in final_name else f"target/{final_name}.jar"]}
    build = ["mvn", "-B", "-DskipTests", "package"]
    scenarios = [loading_scenario(name, _LOADING_PROGRAM.name, _LOADING_PROGRAM.read_text(encoding="utf-8"))]
    if any(not group.strip().startswith("org.junit") for group in groups):
        recipe["jars"].append("target/dependency/*.jar")
        build += ["dependency:copy-dependencies", "-DexcludeGroupIds=org.junit"]
    if any("junit" in group for group in groups) and (folder / "src" / "test").is_dir():
        recipe["maven"] = [_JUNIT]
        scenarios.append(suite_scenario(name, {"runner": "junit", "paths": ["../../target/test-classes"]}))
    versions = _jdk_versions(pom)
    return Starter(
        recipes={name: recipe},
        runtime_versions=versions,
        scenarios=scenarios,
        build_commands=[build],
        setup_actions={"actions/setup-java@v4": {"distribution": "temurin", "java-version": versions[0]}},
    )


def _jdk_versions(pom: ElementTree.Element) -> list[str]:
    """Return the oldest long-term JDK that can run the project's classes, and JDK 21 if that is newer."""
    levels = [each.text or "" for each in pom.iter() if re.search(r"[.}](release|target)$", each.tag)]
    numbers = (re.fullmatch(r"(?:1\.)?(\d+)", level.strip()) for level in levels)
    oldest = max((int(number[1]) for number in numbers if number), default=17)
    jdks = (next((jdk for jdk in _LONG_TERM_JDKS if jdk >= low), low) for low in (oldest, max(oldest, 21)))
    return list(dict.fromkeys(map(str, jdks)))
