"""Translates a build's settings for TestNG, and its suite files, for TestNG's engine."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from hwmatrix.runtimes.jvm.builds.module import UnfollowedError
from hwmatrix.runtimes.jvm.selection import Selection

_FOLLOWED = """
    suite test classes class packages package groups run methods include exclude parameter listeners listener
    suite-files suite-file
"""


@dataclass
class RunSettings:
    """What one run of TestNG is told, apart from its classes."""

    groups: list[str] = field(default_factory=list)
    exclude_groups: list[str] = field(default_factory=list)
    listeners: list[str] = field(default_factory=list)
    parameters: dict[str, str] = field(default_factory=dict)

    @property
    def jvm_arguments(self) -> list[str]:
        """TestNG looks among the system properties for a parameter that no suite file gives."""
        lists = {"groups": self.groups, "excludedGroups": self.exclude_groups, "listeners": self.listeners}
        own = {f"testng.{name}": ",".join(values) for name, values in lists.items() if values}
        return [f"-D{name}={value}" for name, value in (self.parameters | own).items()]


def follow_suite_files(files: Sequence[Path], run: RunSettings) -> Selection:
    """Return the tests that suite files select, and add their other settings to `run`.

    The engine makes one run of TestNG, so each `<test>` must have its own classes and the same settings.
    """
    selection, named, settings = Selection(engines=["testng"]), set[str](), []
    for file, suite in _suites(files, ()):
        run.listeners += [each.get("class-name", "") for each in suite.iterfind("listeners/listener")]
        for test in suite.iterfind("test"):
            included, excluded = (
                sorted(_names(suite, path) + _names(test, path))
                for path in ("groups/run/include", "groups/run/exclude")
            )
            parameters = _parameters([*suite.iterfind("parameter"), *test.iter("parameter")], file)
            settings.append((included, excluded, parameters))
            if settings[-1] != settings[0]:
                raise UnfollowedError(f"the tests in {file.name} differ in their groups or parameters")
            selection.named_classes += _names(test, "classes/class")
            for name, classes, tests, unwanted in _entries(test):
                if name in named:
                    raise UnfollowedError(f"{file.name} runs {name} more than once")
                named.add(name)
                selection.classes.append(rf"{classes}\.class")
                selection.exclude_tests += [f"{classes}#(?!(?:{'|'.join(tests)})$).+"] * bool(tests)
                selection.exclude_tests += [f"{classes}#(?:{each})" for each in unwanted]
    if not selection.classes:
        raise UnfollowedError("its suite files for TestNG name no class")
    groups_in_file, excluded_in_file, run.parameters = settings[0]
    run.groups = run.groups or groups_in_file
    run.exclude_groups = run.exclude_groups or excluded_in_file
    return selection


def _suites(files: Sequence[Path], outer: Sequence[Path]) -> Iterator[tuple[Path, Element]]:
    for file in (each for each in map(Path.resolve, files) if each not in outer):
        try:
            suite = ElementTree.parse(file).getroot()
        except (OSError, ElementTree.ParseError, ValueError, LookupError) as error:
            raise UnfollowedError(f"cannot read TestNG's suite file {file}: {error}") from None
        others = {f"<{each.tag}>" for each in suite.iter() if each.tag not in _FOLLOWED.split()}
        others |= {f"`{name}`" for each in suite.iter() for name in _unfollowed_attributes(each.attrib)}
        if suite.find(".//package/*") is not None:
            others.add("a filter in <package>")
        if others:
            raise UnfollowedError(f"TestNG's engine cannot follow {', '.join(sorted(others))} in {file.name}")
        yield file, suite
        inner = [file.parent / each.get("path", "") for each in suite.iterfind("suite-files/suite-file")]
        yield from _suites(inner, [*outer, file])


def _unfollowed_attributes(attributes: Mapping[str, str]) -> Iterator[str]:
    names = ("junit", "invocation-numbers", "object-factory", "parent-module")
    yield from (name for name in names if attributes.get(name, "false") != "false")
    if attributes.get("enabled") == "false":
        yield "enabled"


def _names(parent: Element, path: str) -> list[str]:
    return [each.get("name", "").strip() for each in parent.iterfind(path)]


def _parameters(elements: Sequence[Element], file: Path) -> dict[str, str]:
    parameters: dict[str, str] = {}
    for name, value in ((each.get("name", ""), each.get("value", "")) for each in elements):
        if parameters.setdefault(name, value) != value:
            raise UnfollowedError(f"{file.name} gives the parameter {name} more than one value")
    return parameters


def _entries(test: Element) -> Iterator[tuple[str, str, list[str], list[str]]]:
    """Yield each class and package, with an expression for its classes and those for and against methods."""
    for each in test.iterfind("classes/class"):
        name = each.get("name", "").strip()
        classes = re.escape(name.replace(".", "/"))
        yield name, classes, _names(each, "methods/include"), _names(each, "methods/exclude")
    for name in _names(test, "packages/package"):
        folder = re.escape(name.removesuffix("*").strip(".").replace(".", "/"))
        yield name, f"{folder}{'/' * bool(folder)}{'[^#]*' if name.endswith('*') else '[^/#]*'}", [], []
