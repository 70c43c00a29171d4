"""Watches a running cell from outside: how many of its tests are done, and what it prints."""

import codecs
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hwmatrix.base.progress import Progress
from hwmatrix.cell.suite import RECORD_FILE, last_count

LIVE_LOG = "live.log"
"""The file in a cell's folder that grows while the cell runs."""

_POLL_SECONDS = 0.5
_MOST_BYTES_AT_ONCE = 1 << 20
_LONGEST_LINE = 10_000
_MANY_RESTARTS = 10


class _GrowingFile:
    """Reads the lines that a cell has added to a file. It never follows a link that the cell put there."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished_line = ""

    def new_lines(self, is_last_read: bool) -> str:
        text = self._unfinished_line
        with suppress(OSError):  # It does not exist yet, or the cell has removed it.
            text += self._read()
        end = text.rfind("\n") + 1
        if text[end:] and (is_last_read or len(text) - end > _LONGEST_LINE):
            text, end = f"{text}\n", len(text) + 1
        self._unfinished_line = text[end:]
        return text[:end]

    def _read(self) -> str:
        if self._path.resolve() != self._path:
            return ""
        with os.fdopen(os.open(self._path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
            status = os.fstat(stream.fileno())
            if not stat.S_ISREG(status.st_mode):
                return ""
            skipped = max(0, status.st_size - self._position - _MOST_BYTES_AT_ONCE)
            stream.seek(self._position + skipped)
            text = self._decoder.decode(stream.read(_MOST_BYTES_AT_ONCE))
            self._position = stream.tell()
        return f"\n[... {skipped} bytes left out ...]\n{text}" if skipped else text


class Watcher:
    """Reports on one repeat of a cell, over all the starts of its test runner."""

    def __init__(self, cell_id: str, folder: Path, progress: Progress) -> None:
        self._cell_id = cell_id
        self._log = folder / LIVE_LOG
        self._progress = progress
        self._done = self._total = self._starts = 0

    @contextmanager
    def watching(self, report: Path) -> Iterator[None]:
        """Poll the report folder of one launch for as long as the block lasts, and once more at its end."""
        if self._starts == _MANY_RESTARTS:
            self._progress.note(
                f"{self._cell_id}: its tests have crashed the runner {_MANY_RESTARTS} times."
                " Each crash costs a new start, so this cell may take long."
            )
        self._starts += 1
        output, record = _GrowingFile(report / "output"), _GrowingFile(report / RECORD_FILE)
        ended, done_before, total_before = threading.Event(), self._done, self._total

        def look(is_last: bool) -> None:
            if lines := output.new_lines(is_last):
                with suppress(OSError), self._log.open("a", encoding="utf-8") as log:
                    log.write(lines)
                self._progress.printed(self._cell_id, lines)
            if counted := last_count(record.new_lines(is_last)):
                done, total = counted
                self._total = max(total_before, done_before + total)
                self._done = self._total - (total - done)
                self._progress.tests_done(self._cell_id, self._done, self._total)

        def poll() -> None:
            while not ended.wait(_POLL_SECONDS):
                look(is_last=False)

        self._log.touch()
        thread = threading.Thread(target=poll, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            look(is_last=True)
