"""The `java_build` source: a module's jar and the class path of its tests, as Maven or Gradle states them."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from pydantic import model_validator

from hwmatrix.base.document import OneOrMany, Section
from hwmatrix.base.files import file_hash, files_under
from hwmatrix.base.text import unknown_name
from hwmatrix.errors import CellError
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build, require_unchanged
from hwmatrix.layers.fetch.local import relative_path
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.jvm.builds.gradle_tool import GradleTool
from hwmatrix.runtimes.jvm.builds.maven_tool import MavenTool
from hwmatrix.runtimes.jvm.builds.module import ClassPathEntry, Module
from hwmatrix.runtimes.jvm.builds.tool import BuildTool
from hwmatrix.runtimes.jvm.hidden_files import ALL_CODE, ClassPath
from hwmatrix.runtimes.jvm.jars import add_jar
from hwmatrix.runtimes.jvm.staged_artifacts import is_damaged
from hwmatrix.runtimes.jvm.suite_settings import SETTINGS_FILE, SuiteSettings
from hwmatrix.runtimes.source import PathPattern, Request, Source, Target

BUILD_TOOLS: Sequence[type[BuildTool]] = (MavenTool, GradleTool)

_MENTIONED_JAR = re.compile(r"/[^:=,]*?\.jar\b")
_OTHER_JARS = "by-path"
"""The folder of the layer for jars that the settings name and the class path lacks, such as agents."""


class BuildModule(Section, frozen=True):
    maven: PathPattern = ""
    """The folder of a module, optionally with `@` and the id of an execution of Surefire."""
    gradle: PathPattern = ""
    """The path of a test task, such as `:core:test`."""
    args: OneOrMany[PathPattern] = []
    """Further arguments for the tool, such as a profile."""

    @model_validator(mode="after")
    def _names_one_tool(self) -> Self:
        if bool(self.maven) == bool(self.gradle):
            raise ValueError(
                "`java_build` has either `maven`, a module's folder, or `gradle`, a task such as ':core:test'"
            )
        return self

    @property
    def address(self) -> str:
        return os.path.normpath(self.maven) if self.maven else f":{self.gradle.removeprefix(':')}"


class JavaBuild(Source, frozen=True):
    java_build: BuildModule | None = None

    def entries(self) -> list[str]:
        return [self.java_build.address, *self.java_build.args] if self.java_build else []

    def filled(self, placeholder: str, value: str) -> Self:
        if not (given := self.java_build):
            return self
        update: dict[str, object] = {"args": [each.replace(placeholder, value) for each in given.args]}
        update |= {tool.key: getattr(given, tool.key).replace(placeholder, value) for tool in BUILD_TOOLS}
        return self.model_copy(update={"java_build": given.model_copy(update=update)})

    def may_provide(self, word: str) -> bool:
        return self.java_build is not None

    def request(self, layers: LayerStore, target: Target) -> Request:
        """Ask the build tool, once in each run, so that a changed dependency or setting is never missed."""
        if not (given := self.java_build):
            return Request(lambda build: None)
        kind = next(each for each in BUILD_TOOLS if getattr(given, each.key))
        key = (kind, target.folder, *given.args)
        tool = layers.once(("tool", *key), lambda: kind(layers, target.folder, given.args))
        modules = {each.address: each for each in layers.once(("modules", *key), tool.modules)}
        if (module := modules.get(given.address)) is None:
            raise CellError(
                f"`java_build` of {target.framework}: {unknown_name('module', given.address, modules)}"
            )
        if module.problem:
            raise CellError(f"cannot test {module.name}: {module.problem}")
        return layers.once(("request", *key, module.address), lambda: _request(tool, module))


def class_path_folders(module: Module) -> list[Path]:
    """List the folders on a module's class path that hold any file."""
    return [each.path for each in module.class_path if each.path.is_dir() and any(files_under(each.path))]


def class_path_jars(module: Module) -> list[ClassPathEntry]:
    return [each for each in module.class_path if each.path.suffix == ".jar" and not each.path.is_dir()]


def _request(tool: BuildTool, module: Module) -> Request:
    jars = class_path_jars(module)
    if missing := [each.path for each in jars if not each.path.is_file()]:
        name = relative_path(tool.folder, missing[0])
        raise CellError(f"{name} does not exist; build it first, with `{tool.local_build_command}`")
    own = [each.path for each in jars if not each.package and each.path.is_relative_to(tool.folder)]
    groups = {each.path: each.package.partition(":")[0] or _OTHER_JARS for each in jars}
    groups |= {path: f"local-{number}" for number, path in enumerate(own)}
    texts = [*module.jvm_arguments, *module.environment.values()]
    mentioned = (Path(path) for text in texts for path in _MENTIONED_JAR.findall(text))
    others = {path: _OTHER_JARS for path in mentioned if path not in groups and path.is_file()}
    groups |= others
    hashes = {path: file_hash(path) for path in groups}
    places = {str(path): f"{paths.FRAMEWORK}/{group}/{path.name}" for path, group in groups.items()}
    settings = _settings(module, _path_translator(places | {str(tool.folder): paths.WORKING_FOLDER}))

    def fill(build: Build) -> None:
        if build.manifest.class_path:
            raise CellError(
                "`java_build` decides the whole class path; take out `jars` and `maven` beside it"
            )
        dependencies = ClassPath()
        for entry in (*jars, *map(ClassPathEntry, others)):
            jar, sha256 = entry.path, hashes[entry.path]
            require_unchanged(jar, sha256, add_jar(build, jar, groups[jar]))
            if jar in own:
                path = relative_path(tool.folder, jar)
                dependencies.require_visible(jar, path, ALL_CODE)
                name = path if jar.name in build.manifest.packages else jar.name
                build.record(name, "local", sha256, jar.name, path)
                build.manifest.local.append(name)
            elif is_damaged(jar):
                raise CellError(f"{jar} is damaged; delete it, and {tool.title} will download it again")
            else:
                dependencies.add(jar, jar.name)
                name = entry.package or f"{_OTHER_JARS}:{jar.name}"
                build.record(name, entry.version or "unknown", sha256, jar.name)
            if jar in others:
                build.manifest.class_path.pop()
        (build.files / SETTINGS_FILE).write_text(settings.model_dump_json(), encoding="utf-8")

    contents = [[places[str(path)], sha256] for path, sha256 in hashes.items()]
    names = [[each.package, each.version] for each in jars], [relative_path(tool.folder, jar) for jar in own]
    return Request(fill, local=[contents, names, settings.model_dump()])


def _path_translator(places: dict[str, str]) -> Callable[[str], str]:
    """Return a function that replaces each of these paths of the host in a text with its place in a cell."""
    choices = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w.-])(?:{choices})(?![\w.-])")
    return lambda text: pattern.sub(lambda found: places[found[0]], text)


def _settings(module: Module, in_cell: Callable[[str], str]) -> SuiteSettings:
    def place(path: Path) -> str:
        translated = in_cell(os.path.normpath(path))
        if not f"{translated}/".startswith(f"{paths.WORKING_FOLDER}/"):
            raise CellError(f"the tests of {module.name} use {path}, which is outside the project")
        return translated

    folders = class_path_folders(module)
    others = [path for path in folders if path not in module.test_classes]
    with_classes = [path for path in others if any(path.rglob("*.class"))]
    return SuiteSettings(
        test_classes=[place(path) for path in folders if path in module.test_classes],
        folders_before_jars=[place(path) for path in others if path not in with_classes],
        folders_after_jars=list(map(place, with_classes)),
        runner_artifacts=module.runner_artifacts,
        working_folder=place(module.working_folder),
        jvm_arguments=list(map(in_cell, module.jvm_arguments)),
        environment={name: in_cell(value) for name, value in module.environment.items()},
        selection=module.selection,
        refusal=module.refusal and f"{module.refusal}; use `runner: junit-xml`",
    )
