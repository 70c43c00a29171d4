"""Makes a suite's Python import the installed packages, and never their sources."""

import marshal
import shutil
from dataclasses import replace
from pathlib import Path

from hwmatrix.layers import paths
from hwmatrix.runtimes.python.source_trees import SourceTrees
from hwmatrix.runtimes.suite_runner import SuiteCell

_IN_CELL = Path(__file__).with_name("in_cell")
_PORTABLE_MARSHAL_VERSION = 2


def guard_imports(cell: SuiteCell) -> None:
    """Replace the source trees among the suite's files, and write the modules that guard its imports."""
    files, support = cell.on_host(paths.WORKING_FOLDER), cell.on_host(paths.SUITE_SUPPORT)
    tests = cell.reproducer.suite_paths or [cell.reproducer.working_folder]
    layout = SourceTrees(files, cell.framework, replace(cell.reproducer, suite_paths=tests)).replace()
    (support / "layout.marshal").write_bytes(marshal.dumps(layout, _PORTABLE_MARSHAL_VERSION))
    for module in _IN_CELL.glob("[a-z]*.py"):
        if module.stem != "sitecustomize" or layout["installed"]:
            shutil.copyfile(module, support / module.name)
