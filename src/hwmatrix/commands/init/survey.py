"""Finds out what kind of project a folder holds."""

import keyword
import re
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from hwmatrix.errors import InputError

_JUNIT = "org.junit.platform:junit-platform-console-standalone:1.11.4"
_JDKS = (8, 11, 17, 21, 25)
_NOT_THE_PACKAGE = {
    "tests",
    "test",
    "docs",
    "examples",
    "benchmarks",
    "scripts",
    "tools",
    "setup",
    "noxfile",
    "conftest",
}


@dataclass(frozen=True)
class Survey:
    framework: str
    runtime: Literal["python", "jdk"]
    versions: list[str]
    """Of the runtime."""
    recipe: dict[str, list[str]]
    build: list[str] = field(default_factory=list)
    """The command that makes the wheel or jar."""
    module: str = ""
    tests: str | None = None


def survey(folder: Path) -> Survey:
    try:
        if (folder / "pyproject.toml").exists() or (folder / "setup.py").exists():
            return _python_project(folder)
        if (folder / "pom.xml").exists():
            return _maven_project(folder)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{folder / 'pyproject.toml'}: {error}") from None
    except ElementTree.ParseError as error:
        raise InputError(f"{folder / 'pom.xml'}: {error}") from None
    return Survey("numpy@2.3.5", "python", ["3.11"], {"pip": ["numpy=={version}"]}, module="numpy")


def _framework_name(name: object) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", str(name)).strip("-_.") or "project"


def _python_project(folder: Path) -> Survey:
    pyproject = folder / "pyproject.toml"
    settings = (
        tomllib.loads(pyproject.read_text(encoding="utf-8-sig", errors="replace"))
        if pyproject.exists()
        else {}
    )
    name = _framework_name(
        settings.get("project", {}).get("name") or _setup_name(folder) or folder.resolve().name
    )
    tests = next((each for each in ("tests", "test") if (folder / each).is_dir()), None)
    built = re.search(r"-cp3(\d+)-cp", " ".join(wheel.name for wheel in folder.glob("dist/*.whl")))
    return Survey(
        framework=name,
        runtime="python",
        versions=[f"3.{built[1] if built else sys.version_info.minor}"],
        recipe={"pip": ["dist/*.whl", *(["pytest"] if tests else [])]},
        build=["python", "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", "."],
        module=_module(folder, re.sub(r"[-.]", "_", name.lower())),
        tests=tests,
    )


def _setup_name(folder: Path) -> str | None:
    texts = (path.read_text(errors="replace") for path in folder.glob("setup.[cp]*"))
    found = re.search(r"""\bname\s*=\s*["']?([\w.-]+)["']?\s*(?:[,)]|$)""", "\n".join(texts), re.MULTILINE)
    return found[1] if found else None


def _module(folder: Path, expected: str) -> str:
    """The project's name, unless its sources have no such module and only one other."""
    found = {
        path.parent.name
        for pattern in ("src/*", "python/*", "*")
        for path in folder.glob(f"{pattern}/__init__.py")
    }
    found |= {path.stem for pattern in ("src/*.py", "*.py") for path in folder.glob(pattern)}
    names = [name for name in found - _NOT_THE_PACKAGE if name.isidentifier() and not keyword.iskeyword(name)]
    return names[0] if len(names) == 1 else expected


def _maven_project(folder: Path) -> Survey:
    pom = ElementTree.parse(folder / "pom.xml").getroot()
    if pom.findtext("{*}packaging", "").strip() == "pom":
        raise InputError(f"{folder / 'pom.xml'} builds no jar; run `hwmatrix init` in the module to test")
    artifact = pom.findtext("{*}artifactId", "project").strip()
    groups = [group.text or "" for group in pom.findall("{*}dependencies/{*}dependency/{*}groupId")]
    has_junit = any("junit" in group for group in groups) and (folder / "src" / "test").is_dir()
    has_others = any(not group.strip().startswith("org.junit") for group in groups)
    named = pom.findtext("{*}build/{*}finalName", "$").strip()
    jars = [f"target/{artifact}-*.jar" if "$" in named else f"target/{named}.jar"]
    levels = [
        element.text or "" for element in pom.iter() if re.search(r"[.}](release|target)$", element.tag)
    ]
    oldest = max(
        (int(found[1]) for level in levels if (found := re.fullmatch(r"(?:1\.)?(\d+)", level.strip()))),
        default=17,
    )
    return Survey(
        framework=_framework_name(artifact),
        runtime="jdk",
        versions=list(
            dict.fromkeys(str(next((j for j in _JDKS if j >= at), at)) for at in (oldest, max(oldest, 21)))
        ),
        recipe={"jars": jars + ["target/dependency/*.jar"] * has_others}
        | ({"maven": [_JUNIT]} if has_junit else {}),
        build=["mvn", "-B", "-DskipTests", "package"]
        + ["dependency:copy-dependencies", "-DexcludeGroupIds=org.junit"] * has_others,
        tests="target/test-classes" if has_junit else None,
    )
