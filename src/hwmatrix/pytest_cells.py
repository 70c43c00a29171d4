"""Makes each cell a pytest item, with the verdict that `hwmatrix run` gives it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from hwmatrix.analysis.overview import reasons_for_qemu
from hwmatrix.base.progress import Progress
from hwmatrix.config.project import load_project
from hwmatrix.errors import HwmatrixError, InputError
from hwmatrix.plan.cell import Cell
from hwmatrix.plan.planner import make_plan
from hwmatrix.reports.terminal.console import terminal_text
from hwmatrix.reports.withdrawal import earlier_results, withdraw_reports
from hwmatrix.results import CellResult, Selection, Verdict
from hwmatrix.runner.cell_runner import CellRunner, open_cell_runner
from hwmatrix.runner.stand_ins import run_as_provided
from hwmatrix.runner.whole_run import rerun_command, withdrawing_if_broken

_MARK = "hwmatrix"


class Cells:
    """The plugin that collects and runs cells. Each pytest-xdist worker has one, and they share the cache."""

    def __init__(self, config: pytest.Config) -> None:
        option, here = config.option, config.invocation_params.dir
        self._engine = option.hwmatrix_engine or os.environ.get("HWMATRIX_ENGINE") or None
        self._file = Path(os.path.normpath(here / option.hwmatrix_file))
        self._out = here / option.hwmatrix_out
        self._allow_unavailable = option.hwmatrix_allow_unavailable
        self._outcomes: set[str] = set()
        self._handed_to_qemu: list[CellResult] = []
        self._resources = ExitStack()
        selection = Selection(
            profile=option.hwmatrix_profile, scenarios=option.hwmatrix_scenario, only=option.hwmatrix_only
        )
        try:
            with withdrawing_if_broken(self._file, self._out):
                self.plan = make_plan(load_project(self._file), selection, option.hwmatrix_mask)
        except InputError as error:
            raise pytest.UsageError(terminal_text(str(error)).plain) from None

        config.add_cleanup(self._resources.close)
        config.addinivalue_line("markers", f"{_MARK}: a cell of the matrix")
        if config.args_source is not pytest.Config.ArgsSource.ARGS:
            config.args = []
        if self._file not in [Path(os.path.normpath(here / arg.partition("::")[0])) for arg in config.args]:
            config.args = [*config.args, str(self._file)]

    @cached_property
    def _runner(self) -> CellRunner:
        return self._resources.enter_context(open_cell_runner(self.plan.project, self._engine, Progress()))

    @cached_property
    def _earlier_verdicts(self) -> dict[str, Verdict]:
        earlier = earlier_results(self._out)
        return {cell.id: cell.verdict for cell in earlier.cells} if earlier else {}

    def run(self, cell: Cell) -> CellResult:
        """Run a cell. pytest writes no reports, so earlier ones stay only while the cells bear them out."""
        try:
            result = run_as_provided(self._runner, cell, self._out / "cells" / cell.id)
        except Exception:
            withdraw_reports(self._out)
            raise
        if self._earlier_verdicts.get(cell.id) not in (None, result.verdict):
            withdraw_reports(self._out)
        result.rerun = rerun_command(self._runner, cell.id, self._out, self.plan.mask)
        if result.mask_reason:
            self._handed_to_qemu.append(result)
        return result

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        return MatrixFile.from_parent(parent, path=file_path, cells=self) if file_path == self._file else None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and _MARK in report.keywords:
            self._outcomes.add("xfailed" if hasattr(report, "wasxfail") else report.outcome)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Fail the session if cells were unavailable, as `hwmatrix run` does."""
        if session.exitstatus != pytest.ExitCode.OK or hasattr(session.config, "workerinput"):
            return
        if self._outcomes == {"skipped"}:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
        elif self._has_untested_cells:
            session.exitstatus = HwmatrixError.exit_code

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        for line in reasons_for_qemu(self._handed_to_qemu):
            terminalreporter.write_line(terminal_text(line).plain)
        if self._has_untested_cells:
            message = "Some cells are unavailable. To accept that, give --hwmatrix-allow-unavailable."
            terminalreporter.write_line(message, red=True)

    @property
    def _has_untested_cells(self) -> bool:
        return "skipped" in self._outcomes and not self._allow_unavailable


class MatrixFile(pytest.File):
    def __init__(self, *, cells: Cells, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.cells = cells

    def collect(self) -> Iterator[pytest.Item]:
        for cell in self.cells.plan.cells:
            yield CellItem.from_parent(self, name=cell.id, cell=cell, cells=self.cells)


class CellItem(pytest.Item):
    _result: CellResult

    def __init__(self, *, cell: Cell, cells: Cells, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._cell, self._cells = cell, cells
        self.add_marker(_MARK)

    def setup(self) -> None:
        """Run the cell. That is done here since pytest reports an error only for a failed set-up."""
        try:
            self._result = self._cells.run(self._cell)
        except HwmatrixError as error:
            raise pytest.fail.Exception(terminal_text(f"error: {error}").plain, pytrace=False) from None
        if self._result.verdict is Verdict.ERROR:
            self._fail()

    def runtest(self) -> None:
        message = terminal_text(f"{self._result.verdict}: {self._result.reason}").plain
        if self._result.verdict is Verdict.KNOWN:
            pytest.xfail(message)
        if self._result.verdict is Verdict.UNAVAILABLE:
            pytest.skip(message)
        if self._result.verdict is not Verdict.PASS:
            self._fail()

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def _fail(self) -> None:
        result = self._result
        message = f"{result.verdict}: {result.reason}\nrerun: {result.rerun}\n\n{result.output}"
        pytest.fail(terminal_text(message).plain, pytrace=False)
