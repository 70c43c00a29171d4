"""Tells whether the package that is being tried had any of its own native code loaded."""

from collections.abc import Sequence

from hwmatrix.analysis.native_code import NativeCode, is_users_own, native_code
from hwmatrix.axes.framework import parse_framework
from hwmatrix.results import CellResult


def own_native_code(cells: Sequence[CellResult], name: str) -> NativeCode:
    """Join the records of a package's cells, leaving out its dependencies.

    If it has no native files itself, they may be in a package of the same version, or in the user's files.
    """
    named = native_code(cells, lambda each, _: f"{each}:".startswith(f"{name}:"))
    if named.loaded or named.not_loaded:
        return named
    versions = {parse_framework(cell.axes["framework"]).version for cell in cells}
    return native_code(
        cells, lambda each, package: is_users_own(each, package) or package.version in versions
    )
