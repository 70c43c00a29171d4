"""Lists the wheels, jars and other files that cells ran."""

from collections.abc import Iterable

from hwmatrix.results import OBSERVED, CellResult, Package


def files_run_by(cells: Iterable[CellResult]) -> list[Package]:
    """List each file once, with the user's own first. A cell that was built but never judged ran none."""
    files = {
        (package.path is None, package.file, package.sha256): package
        for cell in cells
        if cell.verdict in OBSERVED
        for package in cell.resolved.values()
        if package.file
    }
    return [files[key] for key in sorted(files)]
