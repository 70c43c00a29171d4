"""`node --test`, Vitest and Jest as one `SuiteRunner`. The files in in_cell/ start the tool and record."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from hwmatrix.isa.arch import Arch
from hwmatrix.layers import paths
from hwmatrix.runtimes.node.package_json import FILE, read_json
from hwmatrix.runtimes.node.project_scripts import default_commands
from hwmatrix.runtimes.reproducer import Reproducer
from hwmatrix.runtimes.suite_runner import SuiteCell, SuiteRunner

_IN_CELL = Path(__file__).with_name("in_cell")
_SHARED_PROCESS = re.compile(r"--(experimental-)?test-isolation[= ]none\b")
"""With it, Node would start no process for a file, and so none that records."""
_NOT_INSTALLED = re.compile(r"\b(vitest|jest): (?:command )?not found|cannot start (vitest|jest): ENOENT")


class NodeTests(SuiteRunner):
    name = "node"
    optional_keys = ("command", "paths")
    settings_files = (FILE,)

    def find_settings(self, folders: Sequence[Path]) -> Iterable[Path]:
        return [folder / FILE for folder in folders if (folder / FILE).is_file()][:1]

    def command(self, reproducer: Reproducer, arch: Arch) -> list[str]:
        return ["node", f"{paths.SUITE_SUPPORT}/launch.cjs"]

    def prepare(self, cell: SuiteCell) -> None:
        support, reproducer = cell.on_host(paths.SUITE_SUPPORT), cell.reproducer
        shutil.copytree(_IN_CELL, support, copy_function=shutil.copyfile, dirs_exist_ok=True)
        support.chmod(0o755)
        plan = {"commands": _commands(cell), "top": reproducer.working_folder}
        (support / "plan.json").write_text(json.dumps(plan))

    def advice_on_start(self, output: str) -> str | None:
        if found := _NOT_INSTALLED.search(output):
            return (
                f"Add {found[1] or found[2]} to the recipe's `npm`, or package.json for all dev dependencies."
            )
        return None


def _commands(cell: SuiteCell) -> list[list[str]]:
    reproducer = cell.reproducer
    tests = [os.path.relpath(path, reproducer.working_folder) for path in reproducer.suite_paths]
    words = [
        *reproducer.suite_arguments,
        *(f"./{path}" if path[0] == "-" else path for path in tests if path != "."),
    ]
    if reproducer.suite_command:
        return [[word for word in (*reproducer.suite_command, *words) if not _SHARED_PROCESS.match(word)]]
    project = cell.on_host(reproducer.working_folder) / FILE
    scripts = default_commands(
        read_json(project) if project.is_file() else {}, cell.framework.manifest.packages
    )
    # A script's own NODE_OPTIONS must not replace the one that loads the recorder.
    scripts = [
        _SHARED_PROCESS.sub("", each).replace("NODE_OPTIONS=", 'NODE_OPTIONS="$NODE_OPTIONS "')
        for each in scripts
    ]
    return [["/bin/sh", "-c", f'{script} "$@"', "test", *words] for script in scripts]
