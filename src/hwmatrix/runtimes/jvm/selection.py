"""Decides which of the compiled tests a JUnit suite runs. HwmatrixSelection.java carries the decision out."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import BaseModel

from hwmatrix.base.files import files_under
from hwmatrix.errors import CellError
from hwmatrix.runtimes.reproducer import SuiteFilter

_ANT_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_NO_TEST_CLASS = re.compile(r"-|\$\d")  # These are module-info, META-INF/ and anonymous classes.


class Selection(BaseModel):
    """The tests that a build selects. An empty list of includes selects all."""

    classes: list[str] = []
    """Regular expressions for the path of a class file, such as `org/a/FooTest.class`."""
    exclude_classes: list[str] = []
    tests: list[str] = []
    """Regular expressions, valid in Java too, for a class and a method, such as `org/a/FooTest#works`."""
    exclude_tests: list[str] = []
    tags: list[str] = []
    """JUnit's tag expressions. A category of JUnit 4 is a tag with the name of its class."""
    exclude_tags: list[str] = []
    engines: list[str] = []
    exclude_engines: list[str] = []
    named_classes: list[str] = []
    """The classes that the build names one by one. They must run, wherever they are."""
    fork_every: int = 0
    """After how many test classes a new JVM takes over. 0 means never."""

    def takes_class(self, path: str) -> bool:
        is_included = not self.classes or any(re.fullmatch(each, path) for each in self.classes)
        return is_included and not any(re.fullmatch(each, path) for each in self.exclude_classes)


def ant_pattern(glob: str) -> str:
    """Translate a pattern in the style of Ant, which Surefire and Gradle use, into a regular expression."""
    glob = glob.replace("\\", "/").lstrip("/")
    parts = re.findall(r"(?s)(?<![^/])\*\*(?:/|$)|.", f"{glob}**" if glob.endswith("/") else glob)
    return "".join(_ANT_WILDCARDS.get(part) or re.escape(part) for part in parts)


def selection_text(roots: Sequence[Path], of_build: Selection | None, of_suite: SuiteFilter) -> str:
    """Write the file that HwmatrixSelection.java reads. Each line has a kind of filter, and then its values.

    A test must pass every line, so the suite's filters can only narrow those of the build.
    """
    build = of_build or Selection()
    lines = [
        ("tests", build.tests),
        ("exclude-tests", [*build.exclude_tests, *map(_tests_of_class, of_suite.exclude_classes)]),
        ("tests", list(map(_tests_of_class, of_suite.classes))),
        ("tags", build.tags),
        ("tags", of_suite.tags),
        ("exclude-tags", [*build.exclude_tags, *of_suite.exclude_tags]),
        ("engines", build.engines),
        ("exclude-engines", build.exclude_engines),
        ("named-classes", build.named_classes),
        ("fork-every", [str(build.fork_every)]),
    ]
    lines = [(kind, values) for kind, values in lines if values]
    paths = (path for path in _class_files(roots) if build.takes_class(path))
    found = (path.removesuffix(".class").replace("/", ".") for path in paths)
    names = list(dict.fromkeys([*build.named_classes, *found]))
    lines.append(("classes", _narrow(names, of_suite)))
    if of_build:
        lines.append(("build", []))
    elif not (of_suite.classes or of_suite.exclude_classes):
        lines.append(("search", []))
    cleaned = ([kind, *(re.sub(r"[\t\r\n]", " ", value) for value in values)] for kind, values in lines)
    return "".join("\t".join(fields) + "\n" for fields in cleaned)


def _class_files(roots: Sequence[Path]) -> Iterator[str]:
    for root in roots:
        if root.is_file():
            try:
                with zipfile.ZipFile(root) as archive:
                    paths = sorted(archive.namelist())
            except zipfile.BadZipFile:
                raise CellError(f"the suite's {root.name} is neither a folder nor a jar") from None
        else:
            paths = [file.relative_to(root).as_posix() for file in files_under(root)]
        yield from (path for path in paths if path.endswith(".class") and not _NO_TEST_CLASS.search(path))


def _narrow(names: list[str], suite: SuiteFilter) -> list[str]:
    """Apply the suite's patterns. One that selects nothing is an error, since tests would go unmissed."""
    for pattern in suite.classes:
        if not any(_names_class(pattern, name) for name in names):
            raise CellError(
                f"'{pattern}' in the suite's `classes` matches none of its test classes;"
                " write a class's name, with or without its package, and * for any text"
            )
    return [
        name
        for name in names
        if (not suite.classes or any(_names_class(pattern, name) for pattern in suite.classes))
        and not any(_names_class(pattern, name) for pattern in suite.exclude_classes)
    ]


def _names_class(pattern: str, name: str) -> bool:
    """Say whether a pattern matches a class or the class around it, with or without the package."""
    forms = (name, name.rpartition(".")[2])
    return any(fnmatchcase(each, pattern) for form in forms for each in (form, form.partition("$")[0]))


def _tests_of_class(pattern: str) -> str:
    wildcards = {"*": "[^#]*", "?": "[^#]", ".": "/"}
    package = "" if "." in pattern else "(?:.*/)?"
    return package + "".join(wildcards.get(each) or re.escape(each) for each in pattern) + "#.*"
