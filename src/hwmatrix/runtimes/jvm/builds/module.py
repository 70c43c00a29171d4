"""What a build tool says about the tests of one module."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hwmatrix.errors import CellError
from hwmatrix.runtimes.jvm.selection import Selection


@dataclass(frozen=True)
class ClassPathEntry:
    path: Path
    package: str = ""
    """`group:artifact[:classifier]` for a jar from a repository. It is empty for all else."""
    version: str = ""


@dataclass(frozen=True)
class Module:
    """A module, with one way of running its tests. All paths are those of the host."""

    address: str
    """What a recipe writes to name it."""
    name: str
    problem: str = ""
    """Why its tests cannot be run. The fields below may then be missing."""
    refusal: str = ""
    """Why its tests cannot run as a JUnit suite, although its jar can be tested in other ways."""
    is_default: bool = True
    """Whether `mvn test` or `gradle test` runs its tests."""
    version: str = ""
    jdk: str = ""
    """The version of the JDK that runs its tests."""
    releases: list[int] = field(default_factory=list)
    """The versions of Java that the build tool's own JDK must compile for, or be at least."""
    last_releases: list[int] = field(default_factory=list)
    """The versions of Java that the build tool's own JDK may be at most."""
    toolchains: list[int] = field(default_factory=list)
    """The versions of the JDKs that its build picks for compiling and testing."""
    jar: Path | None = None
    """The jar that it builds, which takes the place of its compiled classes on the class path."""
    test_classes: list[Path] = field(default_factory=list)
    has_test_sources: bool = False
    class_path: list[ClassPathEntry] = field(default_factory=list)
    runner_artifacts: list[str] = field(default_factory=list)
    """The coordinates of test engines that the build adds to that class path."""
    working_folder: Path = Path()
    jvm_arguments: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    selection: Selection = field(default_factory=Selection)
    differences: list[str] = field(default_factory=list)
    """Its settings that a cell does not follow, each as a clause."""

    @property
    def uses_preview(self) -> bool:
        """Whether its classes run only on the very JDK that they were compiled for."""
        return "--enable-preview" in self.jvm_arguments


class UnfollowedError(CellError):
    """A build runs its tests in a way that a cell cannot follow. The message is a clause that says how."""


def require_known_runner(class_path: Sequence[ClassPathEntry], engines: Sequence[str]) -> None:
    """Refuse tests that no engine can run."""
    packages = {each.package or each.path.name: each.version for each in class_path}
    if list(engines) == ["scalatest"]:
        version = next(
            (v for name, v in packages.items() if re.match("org.scalatest:scalatest(-core)?_", name)), ""
        )
        if not version or re.match(r"[12]\.|3\.0\.", version):
            raise UnfollowedError(f"ScalaTest has an engine only from 3.1 on, and it has {version or 'none'}")
    elif not any(re.search("junit|testng", name) for name in packages):
        raise UnfollowedError("its tests use no runner that hwmatrix knows")


def last_java_release(text: str) -> list[int]:
    """Read the highest version of Java from a range such as `[1.8,1.9)`. The list is empty if it has none."""
    if not (found := re.search(r",\s*(?:1\.(?=\d))?(\d{1,3})([._\d-]*)\s*[\])]\s*$", text)):
        return []
    return [int(found[1]) - (not found[2].strip(".0"))]  # A JDK 17.0.2 lies beyond `17]` too.


def java_release(text: str) -> list[int]:
    """Read the lowest version of Java from `1.8`, `17.0.2` or `[21,)`. The list is empty if there is none."""
    return [int(found[1])] if (found := re.match(r"\s*[\[(]?\s*(?:1\.(?=\d))?(\d{1,3})\b", text)) else []
