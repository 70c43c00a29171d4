"""Shows the progress of a run: as a live display on a terminal, and as plain lines elsewhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as rich_progress
from rich.console import Console
from rich.table import Column
from rich.text import Text

from hwmatrix.analysis.wording import count_tests
from hwmatrix.base.logs import is_verbose
from hwmatrix.base.progress import Progress, ShowDetail
from hwmatrix.base.text import count
from hwmatrix.reports.terminal.console import STYLES, terminal_text
from hwmatrix.results import CellResult


class _PlainProgress(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._total = self._done = 0

    def begin(self, cells: int, engine: str) -> None:
        self._total = cells
        self._console.print(f"Running {count(cells, 'cell')} on the {engine}")

    @contextmanager
    def building(self, what: str) -> Iterator[ShowDetail]:
        started = time.monotonic()
        with self._while_building(what) as detail:
            yield detail
        self._console.print(terminal_text(f"Built {what} in {time.monotonic() - started:.1f} s", "dim"))

    @contextmanager
    def _while_building(self, what: str) -> Iterator[ShowDetail]:
        self._console.print(terminal_text(f"Building {what}"))
        yield lambda detail: None

    def note(self, text: str) -> None:
        self._console.print(terminal_text(text, "yellow"))

    def finished(self, result: CellResult) -> None:
        self._done += 1
        self._console.print(
            Text.assemble(
                f"[{self._done:{len(str(self._total))}}/{self._total}] ",
                (result.verdict, STYLES[result.verdict]),
                " " * (12 - len(result.verdict)),
                result.id,
                (" (simulated)" * result.simulated, "yellow"),
                (" (stored)" if result.cached else f" {result.seconds:.1f} s", "dim"),
                f", {count_tests(result)}" if result.tests else "",
            )
        )


class _LiveProgress(_PlainProgress):
    """Prints the same lines, and keeps a row below them for each build or cell that is under way."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self.rows = rich_progress.Progress(
            rich_progress.SpinnerColumn(),
            rich_progress.TimeElapsedColumn(),
            rich_progress.TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
            ),
            console=console,
            transient=True,
            expand=True,
        )

    @contextmanager
    def _row(self, title: str) -> Iterator[ShowDetail]:
        row = self.rows.add_task(terminal_text(title).plain, total=None)

        def update(detail: str) -> None:
            if detail.strip():
                self.rows.update(row, description=terminal_text(f"{title}: {' '.join(detail.split())}").plain)

        try:
            yield update
        finally:
            self.rows.remove_task(row)

    @contextmanager
    def _while_building(self, what: str) -> Iterator[ShowDetail]:
        with self._row(f"Building {what}") as detail:
            yield detail

    @contextmanager
    def running(self, cell_id: str) -> Iterator[None]:
        with self._row(cell_id):
            yield

    def end(self) -> None:
        self.rows.stop()


@contextmanager
def show_progress(console: Console) -> Iterator[Progress]:
    if not console.is_interactive or is_verbose():  # Log lines would tear the live display.
        yield _PlainProgress(console)
        return
    live = _LiveProgress(console)
    with live.rows:
        yield live
