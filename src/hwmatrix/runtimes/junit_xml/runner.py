"""A command that writes JUnit XML, as a `SuiteRunner`."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from hwmatrix.isa.arch import Arch
from hwmatrix.layers import paths
from hwmatrix.runtimes.junit_xml.crashes import culprits, with_reasons
from hwmatrix.runtimes.junit_xml.ctest import relocate_builds
from hwmatrix.runtimes.junit_xml.reading import ResultFile, read_result_file
from hwmatrix.runtimes.reproducer import Reproducer
from hwmatrix.runtimes.suite_runner import Ending, Step, SuiteCell, SuiteRunner

_LEFT_OVER = b"This file was here before the tests ran, so hwmatrix has emptied it.\n"
_NOT_RUN_BY_NEXTEST = re.compile(r"\b(\d{1,9})/\d{1,9} tests? (?:were|was) not run due to")
"""By default it stops at the first failure, and its file does not tell."""


class JUnitXml(SuiteRunner):
    name = "junit-xml"
    needed_keys = ("command", "results")
    optional_keys = ("paths",)

    def command(self, reproducer: Reproducer, arch: Arch) -> list[str]:
        return [*reproducer.suite_command, *reproducer.suite_arguments]

    def prepare(self, cell: SuiteCell) -> None:
        relocate_builds(cell.on_host(paths.WORKING_FOLDER))
        # The time of a file that is there already would prove nothing after a `touch`.
        for pattern in cell.reproducer.result_files:
            for file in _matches(cell, pattern):
                file.write_bytes(_LEFT_OVER)

    def read_results(self, cell: SuiteCell, ending: Ending) -> Iterator[Step]:
        files, problems = _read_files(cell)
        cases = with_reasons([case for file in files for case in file.cases], ending.output)
        crashed: set[int] = set()
        for death, places in culprits(cases, ending.deaths):
            crashed.update(places)
            yield ["blame", death.pid, [cases[place].name for place in places]]
        for place, case in enumerate(cases):
            outcome = "crashed" if place in crashed else case.outcome
            yield ["result", str(place), case.name, outcome, case.seconds, case.message, case.report]
        if ending.exit_code in {file.failure_status for file in files}:
            yield ["failure status", ending.exit_code]
        if ending.exit_code is None:
            problems.append("the command was stopped before its end")
        not_run = sum(map(int, _NOT_RUN_BY_NEXTEST.findall(ending.output)))
        yield ["unfinished", problems[0]] if problems else ["end", ending.exit_code, not_run]


def _read_files(cell: SuiteCell) -> tuple[list[ResultFile], list[str]]:
    """Return the sound files, and a clause for each that is missing or unsound."""

    def shown(path: str) -> str:
        return path.removeprefix(f"{cell.reproducer.working_folder}/")

    found = {pattern: _matches(cell, pattern) for pattern in cell.reproducer.result_files}
    problems = [f"the command wrote no file that matches {shown(each)}" for each in found if not found[each]]
    files = []
    for path in dict.fromkeys(path for each in found.values() for path in each):
        try:
            if path.stat().st_size == len(_LEFT_OVER) and path.read_bytes() == _LEFT_OVER:
                raise ValueError("is left from an earlier run; delete it, or narrow `results`")
            files.append(read_result_file(path))
        except ValueError as error:
            problems.append(f"{shown(f'/{path.relative_to(cell.writable)}')} {error}")
    return files, problems


def _matches(cell: SuiteCell, pattern: str) -> list[Path]:
    """List the files that match. A link is passed over, since it could lead out of the cell."""
    names = glob.glob(pattern.lstrip("/"), root_dir=cell.writable, recursive=True)  # noqa: PTH207
    files = (cell.writable / name for name in sorted(names))
    return [file for file in files if file.resolve() == file and file.is_file()]
