"""How the stages tell whoever is watching what they are doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hwmatrix.results import CellResult

ShowDetail = Callable[[str], None]


class Progress:
    """Ignores every report. Subclasses show them, and are called from many threads."""

    def begin(self, cells: int, engine: str) -> None:
        """The run is about to start."""

    @contextmanager
    def building(self, what: str) -> Iterator[ShowDetail]:
        """A layer or an image is being made. Yields a function that takes the latest detail."""
        yield lambda detail: None

    @contextmanager
    def running(self, cell_id: str) -> Iterator[None]:
        yield

    def note(self, text: str) -> None:
        """Something that the user should know, and that is no error."""

    def finished(self, result: CellResult) -> None:
        """A cell has its verdict."""

    def end(self) -> None:
        """Give the terminal back."""
