"""A command that writes JUnit XML, as a `SuiteRunner`."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path

from hwmatrix.isa.arch import Arch
from hwmatrix.runtimes.reproducer import Reproducer
from hwmatrix.runtimes.suite_runner import DeadProcess, Step, SuiteCell, SuiteRunner

_LEFT_OVER = b"This file was here before the tests ran, so hwmatrix has emptied it.\n"


class JUnitXml(SuiteRunner):
    name = "junit-xml"
    needed_keys = ("command", "results")
    optional_keys = ("paths",)

    def command(self, reproducer: Reproducer, arch: Arch) -> list[str]:
        return [*reproducer.suite_command, *reproducer.suite_arguments]

    def prepare(self, cell: SuiteCell) -> None:
        """Mark the result files that are there already. Their times would prove nothing after a `touch`."""
        for pattern in cell.reproducer.result_files:
            for file in _matches(cell, pattern):
                file.write_bytes(_LEFT_OVER)

    def read_results(
        self, cell: SuiteCell, exit_code: int | None, deaths: Sequence[DeadProcess]
    ) -> Iterator[Step]:
        from hwmatrix.runtimes.junit_xml.crashes import culprits  # Reading a matrix needs no XML parser.
        from hwmatrix.runtimes.junit_xml.reading import read_result_file

        def shown(path: str) -> str:
            return path.removeprefix(f"{cell.reproducer.working_folder}/")

        found = {pattern: _matches(cell, pattern) for pattern in cell.reproducer.result_files}
        problems = [
            f"the command wrote no file that matches {shown(each)}" for each in found if not found[each]
        ]
        read = []
        for file in dict.fromkeys(file for files in found.values() for file in files):
            try:
                if file.stat().st_size == len(_LEFT_OVER) and file.read_bytes() == _LEFT_OVER:
                    raise ValueError("is left from an earlier run; delete it, or narrow `results`")
                read.append(read_result_file(file))
            except ValueError as error:
                problems.append(f"{shown(f'/{file.relative_to(cell.writable)}')} {error}")

        cases = [case for each in read for case in each.cases]
        crashed: set[int] = set()
        for death, places in culprits(cases, deaths):
            crashed.update(places)
            yield ["blame", death.pid, [cases[place].name for place in places]]
        for place, case in enumerate(cases):
            outcome = "crashed" if place in crashed else case.outcome
            yield ["result", str(place), case.name, outcome, case.seconds, case.message, case.report]
        if exit_code in {each.failure_status for each in read}:
            yield ["failure status", exit_code]
        if exit_code is None:
            problems.append("the command was stopped before its end")
        yield ["unfinished", problems[0]] if problems else ["end", exit_code, 0]


def _matches(cell: SuiteCell, pattern: str) -> list[Path]:
    """List the files that match. A link is passed over, since it could lead out of the cell."""
    names = glob.glob(pattern.lstrip("/"), root_dir=cell.writable, recursive=True)  # noqa: PTH207
    files = (cell.writable / name for name in sorted(names))
    return [file for file in files if file.resolve() == file and file.is_file()]
