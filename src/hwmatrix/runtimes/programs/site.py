"""The place in which test programs are built. It has the same path on the host as in a cell.

Compilers write the paths of sources into a program, and tests find their data by them. So the build has
its copy of the project in a folder in /tmp, and a cell has a link of that name to its own copy.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hwmatrix.base.files import remove_tree
from hwmatrix.errors import CellError
from hwmatrix.layers import paths
from hwmatrix.layers.store import LayerStore, digest
from hwmatrix.runtimes.suite_runner import SuiteOrder

_IN_CELL = PurePosixPath(paths.WORKING_FOLDER).parent
_CAPTURE = """set -e
slot=$(mktemp -d "${0%/*}/captured/XXXXXXXX")
cp -- "$1" "$slot/program"
printf '%s\\0' "$(pwd)" "$@" >"$slot/words"
cat /proc/$$/environ >"$slot/variables"  # The shell would leave out a name with a dash.
"""


class Captured(NamedTuple):
    """A start of a test program, which a build tool handed to `Site.capturing_command`."""

    file: Path
    """A copy of the program."""
    folder: Path
    command: list[str]
    variables: dict[str, str]


@dataclass(frozen=True)
class Site:
    top: Path
    """It is no link, since a macro may resolve a path before it writes that into a program."""
    kept: Path
    """What a build leaves in this folder of the cache stays for the next build."""

    def path_of(self, path_in_cell: str) -> Path:
        """Return the path, valid both here and in a cell, of one of the suite's files."""
        return self.top / PurePosixPath(path_in_cell).relative_to(_IN_CELL)

    @property
    def links(self) -> dict[str, str]:
        """What a cell needs for those paths to hold."""
        return {str(self.top): str(_IN_CELL)}

    @property
    def capturing_command(self) -> list[str]:
        """The words to put before a program, so that it is captured in place of being run."""
        return ["/bin/sh", str(self.top / "capture.sh")]

    def captured(self) -> Iterator[Captured]:
        for slot in (self.top / "captured").iterdir():
            folder, *command = _words_in(slot / "words")
            variables = dict(each.partition("=")[::2] for each in _words_in(slot / "variables"))
            yield Captured(slot / "program", self._by_link(Path(folder)), command, variables)

    def _by_link(self, path: Path) -> Path:
        """Spell a path as a cell has it. On the host, /tmp itself may be a link."""
        real = self.top.resolve()
        return self.top / path.relative_to(real) if path.is_relative_to(real) else path


@contextmanager
def open_site(layers: LayerStore, order: SuiteOrder) -> Iterator[Site]:
    """Yield the site of a project, with a fresh copy of the suite's files."""
    cache = layers.workspace.cache.resolve()
    name = digest([str(cache), str(order.files.top)])[:12]
    site = Site(Path(f"/tmp/hwmatrix-{name}"), cache / "downloads" / "test-builds" / name)
    captured = site.kept / "captured"
    with layers.exclusively(f"test-build-{name}"):
        remove_tree(captured)
        captured.mkdir(parents=True)
        _make_folder(site.top)
        try:
            (site.top / "captured").symlink_to(captured)
            (site.top / "capture.sh").write_text(_CAPTURE)
            order.files.copy_to(site.path_of(paths.WORKING_FOLDER))
            yield site
        finally:
            remove_tree(site.top)
            remove_tree(captured)


def _make_folder(folder: Path) -> None:
    """Make a folder anew, since anyone may write to /tmp. A build that was killed leaves its own behind."""
    try:
        if folder.is_symlink():
            folder.unlink()
        remove_tree(folder)
        folder.mkdir(mode=0o700)
    except OSError as error:
        raise CellError(f"cannot make {folder}, in which tests are built: {error.strerror}") from None


def _words_in(file: Path) -> list[str]:
    return os.fsdecode(file.read_bytes()).split("\0")[:-1]
