"""Works out how Surefire or ScalaTest's plugin runs each module's tests, from DescribeBuild.java's answer."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import ClassVar
from xml.etree.ElementTree import Element

from hwmatrix.errors import CellError
from hwmatrix.runtimes.jvm.builds.module import (
    ClassPathEntry,
    Module,
    UnfollowedError,
    java_release,
    last_java_release,
    require_known_runner,
)
from hwmatrix.runtimes.jvm.builds.surefire_settings import PROPERTY_OF_SETTING, makes_a_difference
from hwmatrix.runtimes.jvm.builds.testng import RunSettings, follow_suite_files
from hwmatrix.runtimes.jvm.jdk import major_version
from hwmatrix.runtimes.jvm.selection import Selection, ant_pattern

_REFERENCE = re.compile(r"[$@]\{([^}]*)\}")
_WORD = re.compile(r"""(?:[^\s"']|"[^"]*"|'[^']*')+""")
_PROPERTY_LINE = re.compile(r"(?m)^[ \t]*([^#!\s=:]+)[ \t]*[=:]?[ \t]*(.*?)[ \t\r]*$")
_JARS = "dependency[@extension='jar']"
_PHASES_OF_MVN_TEST = ("test-compile", "process-test-classes", "test")
_SCOPES_WITHIN = {
    "compile": ("compile", "provided", "system"),
    "runtime": ("compile", "runtime"),
    "compile+runtime": ("compile", "provided", "system", "runtime"),
    "runtime+system": ("compile", "system", "runtime"),
    "test": ("compile", "provided", "system", "runtime", "test"),
}
"""The scopes of dependencies that each value of `classpathDependencyScopeExclude` removes."""

_DEFAULT_INCLUDES = ("**/Test*.java", "**/*Test.java", "**/*Tests.java", "**/*TestCase.java")
_DEFAULT_EXCLUDES = ("**/*$*",)
_OPERATORS = {"AND": "&", "&&": "&", "OR": "|", "||": "|", "NOT": "!"}
_ENGINES_OF_PROVIDERS = {r":surefire-junit\d": "junit-vintage", ":surefire-testng:": "testng"}
_SCALATEST_FOLLOWED = """
    argLine environmentVariables jvm membersOnlySuites skipTests suffixes suites systemProperties
    tagsToExclude tagsToInclude wildcardSuites workingDirectory
"""
_SCALATEST_HARMLESS = """
    filereports forkedProcessTimeoutInSeconds htmlreporters junitxml logForkedProcessCommand noScalaTestIgnore
    redirectTestOutputToFile reporters reportsDirectory stderr stdout testOutputFileName
"""
_SCALATEST_REFUSED = "config jUnitClasses memoryFiles runpath testNGConfigFiles tests testsFiles"
"""These bring in tests that a cell would miss, or change what the tests do."""


def read_modules(build: Element, folder: Path) -> list[Module]:
    """Return an entry for each execution of a plugin that runs tests, in each module."""
    modules = []
    version_of = cache(major_version)
    for module in build.iterfind("module"):
        for kind in (_Execution, _ScalaTestExecution):
            executions = [
                e for e in module.iterfind(f"{kind.plugin}/execution") if "test" in e.attrib["goals"].split()
            ]
            for execution in executions:
                own_id = kind.id_in_address(execution.attrib["id"], len(executions))
                address = os.path.relpath(Path(module.attrib["folder"]).resolve(), folder)
                name = module.attrib["artifact"]
                if own_id:
                    address = f"{address}@{own_id}"
                    name += "" if own_id == "scalatest" else f"-{own_id}"
                try:
                    modules.append(kind(build, module, execution, version_of).describe(address, name))
                except CellError as error:
                    modules.append(Module(address, name, problem=str(error)))
    return modules


def jdk_of_maven(build: Element) -> int:
    return int(build.attrib["jdk"].removeprefix("1."))


def _jar_of(module: Element, classifier: str = "") -> Path:
    settings = _pairs(module, "maven-jar-plugin/execution[@id='default-jar']/setting")
    name = settings.get("finalName") or module.attrib["finalName"]
    folder = Path(module.attrib["folder"], settings.get("outputDirectory") or module.attrib["output"])
    return folder / ("-".join(filter(None, [name, classifier or settings.get("classifier")])) + ".jar")


def _pairs(parent: Element, path: str) -> dict[str, str]:
    return {each.attrib["name"]: each.attrib["value"] for each in parent.iterfind(path)}


class _Execution:
    """An execution of Surefire."""

    plugin = "maven-surefire-plugin"
    title = "Surefire"
    property_of_setting: ClassVar[Mapping[str, str]] = PROPERTY_OF_SETTING

    @staticmethod
    def id_in_address(execution: str, executions: int) -> str:
        return "" if execution == "default-test" else execution

    def __init__(
        self, build: Element, module: Element, execution: Element, version_of: Callable[[str], int | None]
    ) -> None:
        self._build, self._module, self._execution = build, module, execution
        self._folder = Path(module.attrib["folder"])
        self._version_of = version_of
        self._unknown: set[str] = set()
        self._user_properties = _pairs(build, "userProperty")
        for for_maven_itself in ("maven.ext.class.path", "javax.net.ssl.trustStore"):
            self._user_properties.pop(for_maven_itself, None)
        self._plugin_uses = [each.text or "" for each in module.iterfind(f"{self.plugin}/uses")]
        self._dependencies = list(map(self._entry, module.iterfind(_JARS)))
        self._properties = {
            "settings.localRepository": build.attrib["repository"],
            "surefire.forkNumber": "1",
            "surefire.threadNumber": "1",
            **dict.fromkeys(("session.executionRootDirectory", "session.topDirectory"), self._top_folder()),
            # `dependency:properties` would set these.
            **{re.sub(r"^([^:]+:[^:]+)", r"\1:jar", e.package): str(e.path) for e in self._dependencies},
            **_pairs(module, "property"),
            **self._user_properties,
        }

    def describe(self, address: str, name: str) -> Module:
        self._require_runnable()
        packaging = self._module.attrib["packaging"]
        jar = None if packaging == "pom" else _jar_of(self._module)
        tests = self._folder / (self._text("testClassesDirectory") or self._module.attrib["testClasses"])
        is_skipped = any(self._text(each) == "true" for each in ("skip", "skipTests", "skipExec"))
        added = (self._folder / each for each in self._list("additionalClasspathElements"))
        sources = (Path(self._module.attrib["testSources"]), self._folder / "src" / "test")
        tests_jdk = self._version_of(java) if (java := self._own_java()) else None
        toolchains = (each.attrib["java"] for each in self._module.iterfind("*/execution/toolchain"))
        dependencies = self._kept_dependencies()
        additional, rivals = self._additional_dependencies(dependencies)
        selection, arguments, refusal = Selection(), list[str](), ""
        try:
            selection, arguments = self._choose_tests()
            require_known_runner([*dependencies, *additional], selection.engines)
        except UnfollowedError as error:
            refusal = str(error)
        return Module(
            address,
            name,
            refusal=refusal,
            is_default=self._execution.attrib["phase"] in _PHASES_OF_MVN_TEST and not is_skipped,
            version=self._module.attrib["version"],
            jdk=str(tests_jdk or jdk_of_maven(self._build)),
            releases=list(self._releases()),
            last_releases=[last for each in self._enforced_java() for last in last_java_release(each)],
            toolchains=sorted(filter(None, {tests_jdk, *map(self._version_of, toolchains)})),
            jar=jar,
            test_classes=[tests],
            has_test_sources=any(path.is_dir() for path in sources),
            class_path=[
                *map(ClassPathEntry, filter(None, [tests, jar])),
                *dependencies,
                *map(ClassPathEntry, added),
                *additional,
            ],
            runner_artifacts=self._added_engines(),
            working_folder=self._folder / self._text("workingDirectory"),
            jvm_arguments=[*self._jvm_arguments(), *arguments],
            environment=self._table("environmentVariables"),
            selection=selection,
            differences=list(self._differences(rivals)),
        )

    def _require_runnable(self) -> None:
        if problem := self._module.get("problem") or self._execution.get("problem"):
            raise CellError(problem)
        if (packaging := self._module.attrib["packaging"]) in ("war", "ear", "rar"):
            raise CellError(f"it builds a {packaging} file, and hwmatrix tests only jars")

    def _enforced_java(self) -> list[str]:
        """List the ranges of versions of Java that the enforcer accepts."""
        rule = "setting[@name='rules']/setting[@name='requireJavaVersion']/setting[@name='version']"
        return [e.attrib["value"] for e in self._module.iterfind(f"maven-enforcer-plugin/execution/{rule}")]

    def _releases(self) -> Iterator[int]:
        """Yield what Maven's own JDK must be able to compile for, and the least that the enforcer accepts."""
        for each in self._enforced_java():
            yield from (least for least in java_release(each) if least >= 8)
        for compiler in self._module.iterfind("maven-compiler-plugin/execution"):
            names = ("release", "testRelease", "source", "target", "testSource", "testTarget", "executable")
            given = {name: self._properties.get(f"maven.compiler.{name}", "") for name in names}
            given |= _pairs(compiler, "setting")
            has_own_jdk = compiler.findall("toolchain") or self._module.findall(
                "maven-toolchains-plugin/execution"
            )
            if not (has_own_jdk or given["executable"]):
                for name in names[:2] if given["release"] else names[1:-1]:
                    yield from java_release(given[name])

    def _top_folder(self) -> str:
        return os.path.commonpath([each.attrib["folder"] for each in self._build.iterfind("module")])

    def _entry(self, dependency: Element) -> ClassPathEntry:
        found = dependency.attrib
        if found["file"]:
            package = ":".join(filter(None, [found["group"], found["artifact"], found["classifier"]]))
            return ClassPathEntry(Path(found["file"]), package, found["version"])
        modules = {(each.get("group"), each.get("artifact")): each for each in self._build.iterfind("module")}
        return ClassPathEntry(_jar_of(modules[found["group"], found["artifact"]], found["classifier"]))

    def _kept_dependencies(self) -> list[ClassPathEntry]:
        scopes = _SCOPES_WITHIN.get(self._text("classpathDependencyScopeExclude"), ())
        patterns = [":".join(each.split(":")[:2]) for each in self._list("classpathDependencyExcludes")]
        return [
            self._entry(each)
            for each in self._module.iterfind(_JARS)
            if each.attrib["scope"] not in scopes
            and not any(fnmatchcase("{group}:{artifact}".format_map(each.attrib), one) for one in patterns)
        ]

    def _additional_dependencies(
        self, earlier: Sequence[ClassPathEntry]
    ) -> tuple[list[ClassPathEntry], list[str]]:
        """Return the jars that Surefire adds, and the packages of which it adds a second version."""
        first = {each.package or each.path: each for each in earlier}
        added, rivals = [], []
        for entry in map(self._entry, self._execution.iterfind(_JARS)):
            kept = first.setdefault(entry.package or entry.path, entry)
            if kept is entry:
                added.append(entry)
            elif kept.version != entry.version:
                rivals.append(entry.package)
        return added, rivals

    def _own_java(self) -> str | None:
        """Return the `java` that the build picks for its tests, if any. It is empty if it is unknown."""
        if self._text("forkCount") == "0" or self._text("forkMode") in ("never", "none"):
            return None
        if jvm := self._text("jvm"):
            return str(Path(self._top_folder(), jvm))
        for_all = "maven-toolchains-plugin/execution"
        if found := self._execution.findall("toolchain") or self._module.findall(f"{for_all}/toolchain"):
            return found[0].attrib["java"]
        is_picked_later = any(
            "select-jdk-toolchain" in e.attrib["goals"] for e in self._module.iterfind(for_all)
        )
        return "" if is_picked_later else None

    def _uses(self, package: str) -> bool:
        return any(each.package == package for each in self._dependencies)

    def _arg_line(self) -> Iterator[str]:
        for word in _WORD.findall(self._text("argLine")):
            if not _REFERENCE.search(word):  # Such a property is set by a plugin, as JaCoCo's agent is.
                yield re.sub(r"""(["'])(.*?)\1""", r"\2", word)

    def _jvm_arguments(self) -> Iterator[str]:
        if self._text("enableAssertions") != "false":
            yield "-ea"
        yield from self._arg_line()
        is_promoted = self._text("promoteUserPropertiesToSystemProperties") != "false"
        properties = {
            "basedir": str(self._folder),
            **dict(_PROPERTY_LINE.findall(self._table("properties").get("configurationParameters", ""))),
            **dict(_PROPERTY_LINE.findall(self._file("systemPropertiesFile"))),
            **self._table("systemProperties"),
            **self._table("systemPropertyVariables"),
            **(self._user_properties if is_promoted else {}),
        }
        yield from (f"-D{name}={value}" for name, value in sorted(properties.items()))

    def _choose_tests(self) -> tuple[Selection, list[str]]:
        """Return the tests that it selects, and the arguments for the JVM that tell an engine the rest."""
        if self._list("dependenciesToScan"):
            raise UnfollowedError("it takes tests from other jars with `dependenciesToScan`")
        selection, run = self._selection(), RunSettings()
        if "testng" in (*selection.engines, *self._added_engines()):
            run.listeners = _split([self._table("properties").get("listener", "")])
        if "testng" in selection.engines:
            if not any(re.search("[&|!()]", each) for each in (*selection.tags, *selection.exclude_tags)):
                run.groups, run.exclude_groups = selection.tags, selection.exclude_tags
                if selection.engines == ["testng"]:  # TestNG also takes patterns, which no tag can be.
                    selection.tags, selection.exclude_tags = [], []
            if (files := self._list("suiteXmlFiles")) and not self._text("test"):
                from_files = follow_suite_files([self._folder / each for each in files], run)
                from_files.tags, from_files.exclude_tags = selection.tags, selection.exclude_tags
                return from_files, run.jvm_arguments
        elif self._list("suiteXmlFiles") and self._uses("org.testng:testng"):
            raise UnfollowedError("it names `suiteXmlFiles`, but does not run them with TestNG's provider")
        forks = self._text("reuseForks") == "false" or self._text("forkMode") in ("always", "pertest")
        selection.fork_every = int(forks and self._text("forkCount") != "0")
        return selection, run.jvm_arguments

    def _selection(self) -> Selection:
        def patterns(name: str) -> list[str]:
            return [*self._list(name), *re.findall(r"(?m)^\s*([^#\s].*)", self._file(f"{name}File"))]

        if only := self._text("test"):
            selection = select_classes([only], [""])
        else:
            selection = select_classes(patterns("includes"), patterns("excludes"))
        selection.tags = tag_expressions(self._text("groups"))
        selection.exclude_tags = tag_expressions(self._text("excludedGroups"))
        selection.engines = self._engines_of_providers() or self._list("includeJUnit5Engines")
        selection.exclude_engines = self._list("excludeJUnit5Engines")
        return selection

    @property
    def _version(self) -> tuple[int, ...]:
        """Surefire's version. One that the POM does not give is the newest."""
        version = self._module.findall(self.plugin)[0].attrib["version"]
        return _numbers(version) or (99,)

    @property
    def _adds_all_engines(self) -> bool:
        """From 3.6 on, Surefire runs everything on the JUnit Platform."""
        return self._version >= (3, 6)

    def _added_engines(self) -> list[str]:
        named = [each for each in self._plugin_uses if re.match(r"org\.junit\..*-engine:", each)]
        return [
            *named,
            *(_ENGINES_OF_PROVIDERS.values() if self._adds_all_engines else self._named_providers),
        ]

    @property
    def _named_providers(self) -> list[str]:
        """The engines for those providers of JUnit 4 and TestNG that the POM gives to Surefire."""
        return [
            engine
            for provider, engine in _ENGINES_OF_PROVIDERS.items()
            if any(re.search(provider, each) for each in self._plugin_uses)
        ]

    def _engines_of_providers(self) -> list[str]:
        """List the engines that stand in for Surefire's providers, unless it picks the JUnit Platform's."""
        if self._adds_all_engines or any(
            "junit-platform" in e and "surefire" in e for e in self._plugin_uses
        ):
            return []
        engines = self._named_providers
        has_junit = self._uses("junit:junit")
        on_platform = self._uses("org.junit.platform:junit-platform-commons")
        if not engines and self._uses("org.testng:testng") and not (on_platform and self._version >= (3,)):
            runs_junit = has_junit and self._table("properties").get("junit") != "false"
            testng = next(each.version for each in self._dependencies if each.package == "org.testng:testng")
            runs_junit &= _numbers(testng) < (7, 10)  # From then on, TestNG runs no JUnit test.
            return ["junit-vintage", "testng"] if runs_junit else ["testng"]
        # Surefire knows the JUnit Platform from 2.22 on.
        return engines or (["junit-vintage"] if has_junit and self._version < (2, 22) else [])

    def _differences(self, rivals: Sequence[str]) -> Iterator[str]:
        unfollowed = self._unfollowed_settings()
        if self._uses("org.testng:testng"):
            unfollowed -= {"properties.listener", "properties.junit"}
        if "rerunFailingTestsCount" in unfollowed:
            unfollowed.remove("rerunFailingTestsCount")
            yield "its build runs a failed test again, and a cell does not"
        if unfollowed:
            yield f"a cell does not follow these settings of {self.title}: {', '.join(sorted(unfollowed))}"
        if rivals:
            names = ", ".join(dict.fromkeys(rivals))
            yield f"its class path has two versions of {names}, and a cell has only the first"
        if (java := self._own_java()) is not None and not (java and self._version_of(java)):
            yield "its build picks a JDK for the tests that hwmatrix cannot find, so it assumes Maven's own"
        if unknown := sorted(name for name in self._unknown if "argline" not in name.lower()):
            yield f"its settings use properties that only a running plugin could set: {', '.join(unknown)}"

    def _unfollowed_settings(self) -> set[str]:
        """Name the settings, in the POM or as properties, that a cell does not follow and that may matter."""
        names = {each.attrib["name"] for each in self._execution.iterfind("setting")} | {*PROPERTY_OF_SETTING}
        values = {name: self._text(name) for name in names - {"properties"} if makes_a_difference(name, "")}
        values |= {f"properties.{name}": value for name, value in self._table("properties").items()}
        if self._folder / values.get("classesDirectory", "") == Path(self._module.attrib["classes"]):
            values.pop("classesDirectory", None)
        given = (name for name, value in values.items() if value or self._execution.findall(_children(name)))
        return {name for name in given if makes_a_difference(name, values[name])}

    def _setting(self, name: str) -> Element | None:
        return self._execution.find(f"setting[@name='{name}']")

    def _text(self, name: str) -> str:
        setting = self._setting(name)
        written = "" if setting is None else setting.attrib["value"]
        key = self.property_of_setting.get(name)
        stand_in = self._properties.get(key, "") if key else ""
        return self._expand(written or stand_in).strip()

    def _list(self, name: str) -> list[str]:
        items = [self._expand(each.attrib["value"]) for each in self._execution.iterfind(_children(name))]
        return [item.strip() for item in items or self._text(name).split(",") if item.strip()]

    def _table(self, name: str) -> dict[str, str]:
        table = {}
        for entry in self._execution.iterfind(_children(name)):
            pair = _pairs(entry, "setting") or entry.attrib  # It may be <property><name/><value/></property>.
            table[pair.get("name", "")] = self._expand(pair.get("value", ""))
        return table

    def _file(self, name: str) -> str:
        if not (written := self._text(name)):
            return ""
        try:
            return (self._folder / written).read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise CellError(f"cannot read its `{name}`, {self._folder / written}: {error.strerror}") from None

    def _expand(self, text: str) -> str:
        """Fill in the properties that Maven leaves to the plugin. A lone unknown one counts as empty."""

        def value(found: re.Match[str]) -> str:
            if found[1] in self._properties:
                return self._properties[found[1]]
            self._unknown.add(found[1])
            return "" if found[0] == text else found[0]

        return _REFERENCE.sub(value, text)


class _ScalaTestExecution(_Execution):
    """An execution of scalatest-maven-plugin. Those of its settings that Surefire has too mean the same."""

    plugin = "scalatest-maven-plugin"
    title = "ScalaTest's plugin"
    property_of_setting: ClassVar[Mapping[str, str]] = {
        name: name for name in f"{_SCALATEST_FOLLOWED} {_SCALATEST_REFUSED} parallel spanScaleFactor".split()
    }

    @staticmethod
    def id_in_address(execution: str, executions: int) -> str:
        return "scalatest" if executions == 1 else f"scalatest-{execution}"

    def _added_engines(self) -> list[str]:
        return []

    def _jvm_arguments(self) -> Iterator[str]:
        properties = {**self._table("systemProperties"), "basedir": str(self._folder)}
        yield from (f"-D{name}={value}" for name, value in properties.items())
        yield from self._arg_line()

    def _choose_tests(self) -> tuple[Selection, list[str]]:
        suites = self._list("suites")
        refused = [name for name in _SCALATEST_REFUSED.split() if self._text(name)]
        if refused := refused + ["a test in suites"] * any(len(each.split()) > 1 for each in suites):
            raise UnfollowedError(f"ScalaTest's engine cannot follow these settings: {', '.join(refused)}")
        ending = f"(?:{self._text('suffixes')})" if self._text("suffixes") else ""
        packages = [(each, "[^/]*") for each in self._list("membersOnlySuites")]
        packages += [(each, ".*") for each in self._list("wildcardSuites")]
        classes = [re.escape(each.replace(".", "/")) for each in suites]
        classes += [f"{re.escape(name.replace('.', '/'))}(?:/{rest}{ending})?" for name, rest in packages]
        return Selection(
            classes=[rf"{each}\.class" for each in classes or [f".*{ending}"]],
            tags=self._text("tagsToInclude").replace(",", " ").split(),
            exclude_tags=self._text("tagsToExclude").replace(",", " ").split(),
            engines=["scalatest"],
            named_classes=suites,
        ), []

    def _unfollowed_settings(self) -> set[str]:
        names = {*_pairs(self._execution, "setting"), "parallel", "spanScaleFactor"}
        names -= {*f"{_SCALATEST_FOLLOWED} {_SCALATEST_HARMLESS}".split()}
        return {name for name in names if self._text(name) not in ("", "false", "once", "1.0")}


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _children(name: str) -> str:
    return f"setting[@name='{name}']/setting"


def select_classes(includes: Sequence[str], excludes: Sequence[str]) -> Selection:
    """Translate `includes` and `excludes`. Each has a default, which applies while it is empty."""
    included, excluded = _split(includes or _DEFAULT_INCLUDES), _split(excludes or _DEFAULT_EXCLUDES)
    excluded += [each for each in included if each.startswith("!")]
    wanted = [_translate(each) for each in included if not each.startswith("!")]
    unwanted = [_translate(each.removeprefix("!").strip()) for each in excluded]
    names_methods = any(methods for _, methods in wanted)
    return Selection(
        classes=[classes for classes, _ in wanted],
        exclude_classes=[classes for classes, methods in unwanted if not methods],
        tests=[_tests(*each) for each in wanted] if names_methods else [],
        exclude_tests=[_tests(classes, methods) for classes, methods in unwanted if methods],
    )


def tag_expressions(groups: str) -> list[str]:
    """Translate `groups`. For JUnit 4 it names categories, and may spell its operators as words."""
    text = re.sub(r"\b(AND|OR|NOT)\b|&&|\|\|", lambda found: _OPERATORS[found[0]], groups)
    return _split([re.sub(r"\.class\b", "", text)])


def _split(texts: Iterable[str]) -> list[str]:
    return [part.strip() for text in texts for part in text.split(",") if part.strip()]


def _translate(pattern: str) -> tuple[str, str]:
    """Return regular expressions for the path of a class file, and for methods if the pattern names any."""
    if found := re.fullmatch(r"%regex\[(.*?)(?:#(.*))?\]", pattern):
        return found[1] or ".*", found[2] or ""
    glob, _, methods = (part.strip() for part in pattern.partition("#"))
    stem = re.sub(r"\.(java|class|\*)$", "", glob or "*").replace(".", "/")
    classes = ant_pattern(stem if stem.startswith("**/") else f"**/{stem}")
    return rf"{classes}\.class", "|".join(ant_pattern(each.strip()) for each in methods.split("+") if each)


def _tests(classes: str, methods: str) -> str:
    stem = re.sub(r"\\?\.class$", "", classes)
    return f"(?:{stem})#(?:{methods or '.*'})"
