"""Finds the files that ship although no cell ran them, or ran their native code."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hwmatrix.analysis.consistency import Problem
from hwmatrix.analysis.native_code import is_users_own, native_code
from hwmatrix.analysis.wording import join_words
from hwmatrix.base.text import count
from hwmatrix.commands.signoff.artifacts import Inventory, untested_files
from hwmatrix.commands.signoff.release import Finding
from hwmatrix.results import OBSERVED, Results

_FILES_NAMED = 20
_NOT_TESTED = (
    "No cell tested {} given with --artifact. Ship the files that were tested, or run the matrix on these."
    " For a file that no cell can run, write a waiver with `artifact`."
)
_NOT_LOADED = (
    "No cell loaded any of the native code in {}. If your tests call that code, it failed to load and a"
    " fallback ran: load it directly in a scenario to see the error, or see what it needs with"
    " `hwmatrix scan`. Otherwise add a scenario that calls it."
)


class Gap(NamedTuple):
    """A file that keeps the release from being signed."""

    name: str
    summary: str
    """The sentence for all gaps of its kind, with a place for their number."""
    detail: str
    can_be_waived: bool = True


def find_gaps(inventory: Inventory) -> Iterator[Gap]:
    for path, why, has_other_build in inventory.refused():
        yield Gap(path.as_posix(), _NOT_TESTED, why, can_be_waived=not has_other_build)
    for name, code in inventory.native_code.items():
        if code.none_ran:
            yield Gap(name, _NOT_LOADED, f"{name} holds {join_words(code.not_loaded, _FILES_NAMED)}")


def describe_gaps(gaps: Sequence[Gap], inventory: Inventory, results: Results) -> Iterator[Finding]:
    """Refuse the gaps that no waiver covers, and note what else the sign-off does not prove."""
    for summary in (_NOT_TESTED, _NOT_LOADED):
        if details := [gap.detail for gap in gaps if gap.summary == summary]:
            yield Problem(
                kind="artifact", summary=summary.format(count(len(details), "file")), details=details
            )
    if untested := untested_files(inventory.artifacts):
        yield f"No cell tested {join_words(untested)}. This sign-off does not cover untested files."
    for name, code in inventory.native_code.items():
        if code.not_loaded and not code.none_ran:
            yield f"No cell loaded these native files of {name}: {join_words(code.not_loaded, _FILES_NAMED)}."
    for artifact in inventory.artifacts:
        if places := join_words(artifact.not_loaded_on, _FILES_NAMED):
            yield f"With {places}, no cell loaded the native code of {artifact.name}."
    if any(cell.loaded is None for cell in results.cells if cell.verdict in OBSERVED):
        yield (
            "Results from an older hwmatrix do not record which native files their cells loaded. They cannot"
            " prove that the native code of any file ran, nor that the runtime lent it no library."
        )


def lost_native_code(results: Results, baseline: Results | None) -> Iterator[str]:
    """Point out a release with no native code after one that had some, as when a compiler failed quietly."""
    if baseline and any(cell.loaded is not None for cell in results.cells):
        before, now = (native_code(each.cells, is_users_own) for each in (baseline, results))
        if before.loaded and not (now.loaded or now.not_loaded):
            files = join_words(before.loaded, _FILES_NAMED)
            yield f"Your files hold no native code. The baseline's had {files}."
