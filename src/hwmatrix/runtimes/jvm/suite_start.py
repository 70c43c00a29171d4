"""Writes the files with which a JUnit suite starts in its cell."""

import shlex
from pathlib import Path, PurePosixPath

from hwmatrix.errors import CellError
from hwmatrix.layers import paths
from hwmatrix.layers.store import Layer
from hwmatrix.runtimes.jvm.class_copies import give_way_to_own_jars
from hwmatrix.runtimes.jvm.selection import selection_text
from hwmatrix.runtimes.jvm.suite_settings import SuiteSettings, read_suite_settings
from hwmatrix.runtimes.reproducer import Reproducer

SELECTION = f"{paths.SUITE_SUPPORT}/selection"
START_SCRIPT = f"{paths.SUITE_SUPPORT}/start.sh"
"""A suite with a project starts through this script. Its arguments are `java` and all that follows it."""
_EACH_SHARE = """status=0
while :; do
    {java} || status=$?
    [ -e "$HWMATRIX_TEST_RECORD.next" ] && read -r place < "$HWMATRIX_TEST_RECORD.next" || exit $status
    [ "$place" != "${{last-}}" ] || exit $status
    last=$place
done"""
"""Starts one JVM after another, for as long as each leaves a new place for the next."""


def write_start_files(files: Path, support: Path, framework: Layer, reproducer: Reproducer) -> None:
    def on_host(path: str) -> Path:
        return files / PurePosixPath(path).relative_to(paths.WORKING_FOLDER)

    settings = read_suite_settings(framework)
    script = 'exec "$@"\n'
    if settings:
        if not reproducer.has_project:
            raise CellError(
                "a suite of a `java_build` runs in the project; add `project: ../..` to the suite"
            )
        for folder in settings.test_classes:
            _require(folder in reproducer.suite_paths, folder, "paths")
        for folder in (*settings.folders_before_jars, *settings.folders_after_jars):
            _require(on_host(folder).exists(), folder, "files")
        for folder in settings.folders_to_make:
            if PurePosixPath(folder).is_relative_to(paths.WORKING_FOLDER):
                on_host(folder).mkdir(parents=True, exist_ok=True)
        if reproducer.keeps_machine_folders:
            settings = settings.without_own_folders()
        script = _script(settings, reproducer)
    (support / PurePosixPath(START_SCRIPT).name).write_text(script, encoding="utf-8")
    roots = [on_host(path) for path in reproducer.suite_paths]
    others = map(on_host, settings.folders_after_jars if settings else ())
    give_way_to_own_jars([*roots, *others], framework, is_searched=settings is None)
    selection = selection_text(roots, settings.selection if settings else None, reproducer.suite_filter)
    (support / PurePosixPath(SELECTION).name).write_text(selection, encoding="utf-8")


def _require(is_there: bool, folder: str, key: str) -> None:
    if not is_there:
        name = PurePosixPath(folder).relative_to(paths.WORKING_FOLDER)
        raise CellError(
            f"the build has {name} on the class path of its tests, and the suite lacks it;"
            f" add ../../{name} to the suite's `{key}`"
        )


def _script(settings: SuiteSettings, reproducer: Reproducer) -> str:
    """Write the script that applies the build's settings. Those of the scenario override them."""
    before = "".join(f"{path}:" for path in (*settings.test_classes, *settings.folders_before_jars))
    after = "".join(f":{path}" for path in settings.folders_after_jars)
    variables = {name: value for name, value in settings.environment.items() if name not in reproducer.env}
    lines = [
        # The working folder is not on the build's class path.
        f'export CLASSPATH={shlex.quote(before)}"${{CLASSPATH%:.}}"{shlex.quote(after)}',
        'java="$1"; shift',
    ]
    if reproducer.working_folder == paths.WORKING_FOLDER:
        lines.append(f"cd {shlex.quote(settings.working_folder)} || exit 126")
    if "PATH" in variables:  # Most often it is the host's PATH with a folder added.
        lines.append(f'PATH={shlex.quote(variables.pop("PATH"))}":$PATH"')
    if "LD_LIBRARY_PATH" in variables:
        own = shlex.quote(variables.pop("LD_LIBRARY_PATH"))
        lines.append(f'export LD_LIBRARY_PATH={own}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"')
    assignments = [f"{name}={value}" for name, value in variables.items()]
    env = shlex.join(["env", "--", *assignments]) if assignments else ""
    java = f'{env} "$java" {shlex.join(settings.jvm_arguments)} "$@"'
    lines.append(_EACH_SHARE.format(java=java) if settings.selection.fork_every else f"exec {java}")
    return "\n".join(lines) + "\n"
