"""Recognises a Maven or Gradle project, builds it if need be, and says what its first matrix holds."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from hwmatrix.binaries.archive import own_members
from hwmatrix.errors import CellError, InputError
from hwmatrix.layers.store import own_store
from hwmatrix.runtimes.ci_jobs import find_release_jobs
from hwmatrix.runtimes.jvm.build_setup import build_setup
from hwmatrix.runtimes.jvm.builds.module import Module
from hwmatrix.runtimes.jvm.builds.source import BUILD_TOOLS, class_path_folders, class_path_jars
from hwmatrix.runtimes.jvm.builds.tool import BuildTool
from hwmatrix.runtimes.jvm.jdk import long_term_jdk
from hwmatrix.runtimes.jvm.shipped_jars import shipped_globs
from hwmatrix.runtimes.jvm.suite_settings import TEMPORARY_FOLDER_OPTION
from hwmatrix.runtimes.starter import (
    Starter,
    StarterScenario,
    framework_name,
    loading_scenario,
    suite_scenario,
)

_LOADING_PROGRAM = Path(__file__).with_name("Repro.java")
_CLASS_VERSION_OFFSET = 44
_PUBLISHES = re.compile(r"\bmvnw?\b.*\b(deploy|release:perform)\b|\bgradlew?\b.*\bpublish(?!ToMavenLocal)")


def java_starter(folder: Path) -> Starter | None:
    """Describe the Maven or Gradle project in a folder, or return None if there is none.

    Its cells get the JDK that its tests use here, or the next with long-term support.
    """
    kinds = (each for each in BUILD_TOOLS if any((folder / name).exists() for name in each.project_files))
    if (kind := next(kinds, None)) is None:
        return None
    with own_store() as layers:
        return _starter(kind(layers, folder))


def _starter(tool: BuildTool) -> Starter:
    modules = tool.modules()
    usable = [each for each in modules if each.is_default and not each.problem]
    if not any(each.jar for each in usable):
        # Something other than the build tool's own task may run the tests.
        refusal = f"`{tool.program} test` does not run them in a way that hwmatrix knows"
        modules = [
            each if each.is_default else replace(each, is_default=True, refusal=refusal) for each in modules
        ]
        usable = [each for each in modules if not each.problem]
    notes = list(_build_if_needed(tool, usable))
    with_tests = [each for each in usable if _has_tests(each, usable)]
    tested = [each for each in with_tests if not each.refusal]
    jars_tested = {each.jar for each in tested}
    # Its tests may be for a runner of which the build tool says nothing.
    unrun = [each for each in usable if each.jar and each.has_test_sources and each.jar not in jars_tested]
    others = unrun if tested else [each for each in usable if each.jar]
    only_loaded = list({each.jar: each for each in others}.values())
    chosen = [*tested, *only_loaded]
    notes += _notes_on_unrun_tests([each for each in usable if each in unrun or each in with_tests], tested)
    notes += _notes_on_modules(tool, modules, chosen)
    if not chosen:
        raise InputError("\n".join([f"no module of {tool.folder} builds a jar that can be tested", *notes]))

    names = _distinct_names(chosen)
    scenarios = [_suite(tool.folder, each, names[each.address], len(tested) > 1) for each in tested]
    is_one_jar = len({each.jar or each.address for each in modules}) == 1
    if loaded := [names[each.address] for each in (chosen[:1] if is_one_jar else only_loaded) if each.jar]:
        program = _LOADING_PROGRAM.read_text(encoding="utf-8")
        scenario = loading_scenario("*", _LOADING_PROGRAM.name, program)
        scenarios.insert(
            0, scenario if 1 < len(loaded) == len(chosen) else replace(scenario, frameworks=loaded)
        )
    newest = max(max([int(each.jdk), *_releases_of_classes(each)]) for each in chosen)
    jdk = str(newest if any(each.uses_preview for each in chosen) else long_term_jdk(newest))
    if tool.supplied_jdk:
        notes.append(
            f"The build needs JDK {tool.jdk}, so hwmatrix supplies it. To build by hand or with nox, set"
            f" JAVA_HOME to such a JDK, as in `{tool.local_build_command}`."
        )
    notes.append(
        f"The cells have JDK {jdk}, to suit {tool.title}'s build. Add others under `jdk` in matrix.yaml."
    )
    setup = build_setup(tool, usable)
    shipped, not_shipped = shipped_globs(tool.folder, chosen, modules)
    return Starter(
        recipes={names[each.address]: {"java_build": {tool.key: each.address}} for each in chosen},
        runtime_versions=[jdk],
        scenarios=scenarios,
        build_commands=[tool.build_command],
        is_built=all(map(_is_ready, chosen)),
        artifacts=[each.jar for each in chosen if each.jar and each.jar.is_file()],
        dependencies=_dependencies(chosen),
        shipped=shipped,
        not_shipped=not_shipped,
        release_jobs=find_release_jobs(tool.folder, _PUBLISHES, notes),
        setup_actions=setup.actions,
        build_image=setup.image,
        build_packages=setup.packages,
        notes=[*notes, *setup.notes],
    )


def _dependencies(modules: Sequence[Module]) -> dict[str, SpecifierSet]:
    """Map each published jar, as `group:artifact`, to the numbers that its version starts with."""
    entries = (each for module in modules for each in module.class_path if each.package)
    return {
        ":".join(each.package.split(":")[:2]): SpecifierSet(f"=={numbers[0]}")
        for each in entries
        if (numbers := re.match(r"[0-9]+(\.[0-9]+)*", each.version))
    }


def _build_if_needed(tool: BuildTool, modules: Sequence[Module]) -> Iterator[str]:
    """Build the project unless it is built already, and yield what to tell the user."""
    if all(map(_is_ready, modules)):
        return
    try:
        tool.build()
        yield f"Built the project with `{shlex.join([*tool.build_command, *tool.shortcuts])}`."
    except CellError as error:
        yield f"The project is not built, so its cells cannot run yet. {error}"


def _is_built(module: Module) -> bool:
    return all(each.path.exists() for each in class_path_jars(module))


def _is_ready(module: Module) -> bool:
    """Say whether its jars are built and its tests, if it has any, are compiled."""
    return _is_built(module) and bool(_test_folders(module) or not module.has_test_sources)


def _test_folders(module: Module) -> list[Path]:
    return [path for path in class_path_folders(module) if path in module.test_classes]


def _has_tests(module: Module, modules: Sequence[Module]) -> bool:
    """Say whether the module selects a test class. Surefire does not run a suite of ScalaTest by itself."""
    if not _is_ready(module):
        return module.has_test_sources
    paths = ((root, file) for root in _test_folders(module) for file in root.rglob("*.class"))
    files = (file for root, file in paths if module.selection.takes_class(file.relative_to(root).as_posix()))
    rivals = (each for each in modules if each is not module and each.test_classes == module.test_classes)
    if module.selection.engines != ["scalatest"] and any("scalatest" in each.address for each in rivals):
        codes = (file.read_bytes() for file in files)
        return any(re.search(rb"junit/|testng/", code) or b"org/scala" not in code for code in codes)
    return any(files)


def _releases_of_classes(module: Module) -> Iterator[int]:
    """Yield the version of Java that each of its built classes needs."""
    for file in (file for root in _test_folders(module) for file in root.rglob("*.class")):
        yield int.from_bytes(file.read_bytes()[6:8], "big") - _CLASS_VERSION_OFFSET
    for member in own_members(module.jar) if module.jar and module.jar.is_file() else ():
        yield (member.class_version or 0) - _CLASS_VERSION_OFFSET


def _notes_on_unrun_tests(modules: Sequence[Module], tested: Sequence[Module]) -> Iterator[str]:
    unrun = [each for each in modules if each not in tested]
    for module in unrun:
        reason = module.refusal or "its build selects no test class that hwmatrix knows"
        yield f"The tests of {module.name} are left out: {reason}."
    if unrun:
        yield (
            "Any command that writes JUnit XML can run them, in a scenario with"
            ' `suite: {runner: junit-xml, command: [sh, run-tests.sh], results: "out/*.xml"}`.'
        )


def _distinct_names(modules: Sequence[Module]) -> dict[str, str]:
    """Name each module's framework, by its address. Modules that share a name get their address instead."""
    names = [framework_name(each.name) for each in modules]
    return {
        module.address: name if names.count(name) == 1 else framework_name(module.address)
        for module, name in zip(modules, names, strict=True)
    }


def _suite(folder: Path, module: Module, framework: str, is_one_of_many: bool) -> StarterScenario:
    def written(paths: Sequence[Path]) -> list[str]:
        return [f"../../{os.path.relpath(path, folder)}" for path in dict.fromkeys(paths)]

    others = [path for path in class_path_folders(module) if path not in module.test_classes]
    suite = {
        "runner": "junit",
        "project": "../..",
        "paths": written(_test_folders(module) or module.test_classes),
    }
    if files := written([*others, *_mentioned_paths(folder, module)]):
        suite["files"] = files
    scenario = suite_scenario(framework, suite)
    if is_one_of_many:
        return replace(scenario, name=f"tests-{framework}", title=f"The tests of {module.name} pass")
    return scenario


def _mentioned_paths(folder: Path, module: Module) -> Iterator[Path]:
    """Yield the files and folders that the settings point the tests to, such as a `java.library.path`."""
    arguments = [each for each in module.jvm_arguments if not each.startswith(TEMPORARY_FOLDER_OPTION)]
    texts = [*(each.partition("=")[2] for each in arguments), *module.environment.values()]
    texts += [each.partition(":")[2] for each in arguments if each.startswith("-agentpath:")]
    for word in (word for text in texts for word in re.split(r"[:,=]", text) if "/" in word):
        path = Path(os.path.normpath(module.working_folder / word))
        if not (path.is_relative_to(folder) and os.path.exists(path)) or path.suffix == ".jar":  # noqa: PTH110
            continue
        if any(tests.is_relative_to(path) for tests in module.test_classes):
            yield from sorted(path.glob("*.so*"))
        elif not any(path.is_relative_to(each) for each in class_path_folders(module)):
            yield path


def _notes_on_modules(tool: BuildTool, modules: Sequence[Module], chosen: Sequence[Module]) -> Iterator[str]:
    """Account for each module whose tests the matrix leaves out, or runs in another way than the build."""
    jars = {each.jar for each in chosen}
    for module in modules:
        is_left_to_scalatest = any(each.address == f"{module.address}@scalatest" for each in modules)
        if module in chosen:
            yield from (f"{module.name} may fare differently: {each}." for each in module.differences)
        elif module.problem:
            yield f"Left out {module.name}: {module.problem}"
        elif not module.is_default and module.has_test_sources and not is_left_to_scalatest:
            recipe = f"java_build: {{{tool.key}: '{module.address}'}}"
            yield f"Left out {module.name}, which `{tool.program} test` does not run. Its recipe is {recipe}"
    untested = [each.name for each in modules if each.is_default and each.jar and each.jar not in jars]
    if untested:
        yield f"Left out, since they have no tests: {', '.join(untested)}."
