"""Progress while a run goes on: a live display on a terminal, plain lines elsewhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as rich_progress
from rich.console import Console
from rich.table import Column
from rich.text import Text

from hwmatrix.progress import Detail, Progress
from hwmatrix.reports.console import STYLES, plain
from hwmatrix.results import CellResult
from hwmatrix.text import count


class _Lines(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._total = self._done = 0

    def begin(self, cells: int, engine: str) -> None:
        self._total = cells
        self._console.print(f"Running {count(cells, 'cell')} on the {engine}")

    @contextmanager
    def building(self, what: str) -> Iterator[Detail]:
        started = time.monotonic()
        with self._while_building(what) as detail:
            yield detail
        self._console.print(plain(f"Built {what} in {time.monotonic() - started:.1f} s", "dim"))

    @contextmanager
    def _while_building(self, what: str) -> Iterator[Detail]:
        self._console.print(plain(f"Building {what}"))
        yield lambda detail: None

    def note(self, text: str) -> None:
        self._console.print(plain(text, "yellow"))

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
            )
        )


class _Live(_Lines):
    """Below the lines, a row for each thing under way."""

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
    def _row(self, title: str) -> Iterator[Detail]:
        row = self.rows.add_task(plain(title).plain, total=None)

        def update(detail: str) -> None:
            if detail.strip():
                self.rows.update(row, description=plain(f"{title}: {' '.join(detail.split())}").plain)

        try:
            yield update
        finally:
            self.rows.remove_task(row)

    @contextmanager
    def _while_building(self, what: str) -> Iterator[Detail]:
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
    if not console.is_interactive:
        yield _Lines(console)
        return
    live = _Live(console)
    with live.rows:
        yield live
