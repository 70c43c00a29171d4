"""Finds the features for which a release has code that ran in no cell."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hwmatrix.analysis.consistency import Problem
from hwmatrix.analysis.coverage import CoverageOverview
from hwmatrix.analysis.wording import join_words
from hwmatrix.base.text import count
from hwmatrix.commands.signoff.artifacts import Artifact
from hwmatrix.commands.signoff.release import Finding
from hwmatrix.coverage import Shipper

_FEATURES_NAMED = 80


class Uncovered(NamedTuple):
    """Code of a release that is not known to have run."""

    name: str
    """The artifact that holds it."""
    feature: str | None
    """It is None for code that could not be watched."""
    detail: str


def find_uncovered(overview: CoverageOverview | None, artifacts: Sequence[Artifact]) -> Iterator[Uncovered]:
    """Look at the user's own files. A matrix without any is taken to release its frameworks."""
    if overview is None:
        return
    tested = [each for each in artifacts if each.cells]
    shippers = {each for library in overview.coverage.libraries for each in library.packages}
    has_own_files = bool(tested) or any(each.version == "local" for each in shippers)

    def names_of(shipper: Shipper) -> list[str]:
        if names := [each.name for each in tested if each.sha256 == shipper.sha256]:
            return names
        if shipper.version == "local":
            return [shipper.name.removeprefix("./")]
        return [f"{shipper.name} {shipper.version}"] if shipper.is_own and not has_own_files else []

    for each in overview.libraries:
        for name in dict.fromkeys(name for shipper in each.library.packages for name in names_of(shipper)):
            place = name if name.endswith(each.library.file) else f"{name}, {each.library.file}"
            lacking = [standing for standing in each.standings if standing.ran < standing.total]
            if each.library.trouble and (lacking or not each.functions):
                yield Uncovered(name, None, f"{place}: {each.library.trouble}")
            yield from (Uncovered(name, standing.feature, f"{place}: {standing}") for standing in lacking)
    for artifact in tested:
        if artifact.loaded and all(shipper.sha256 != artifact.sha256 for shipper in shippers):
            why = "its code was not watched; for a framework's dependency, run with `--coverage all`"
            yield Uncovered(artifact.name, None, f"{artifact.name}: {why}")


def describe_uncovered(
    uncovered: Sequence[Uncovered], overview: CoverageOverview | None, is_required: bool
) -> Iterator[Finding]:
    """Refuse the code that never ran if coverage is required, and otherwise name it."""
    if not is_required:
        yield from _notes(uncovered, overview)
        return
    if overview is None or overview.runs_left_out:
        yield Problem(
            kind="coverage",
            summary="Not every run came with its coverage. Keep each coverage.json beside its results.json,"
            " and do not run with `--coverage none`.",
        )
    if uncovered:
        files = count(len({each.name for each in uncovered}), "file")
        features = join_words((each.feature for each in uncovered if each.feature), _FEATURES_NAMED)
        yield Problem(
            kind="coverage",
            summary=f"Code {f'for {features} ' if features else ''}in {files} is not known to have run in any"
            " cell. Add the CPUs or tests that run it, or write a waiver with `artifact` and `feature`.",
            details=[each.detail for each in uncovered],
        )


def _notes(uncovered: Sequence[Uncovered], overview: CoverageOverview | None) -> Iterator[str]:
    features = defaultdict(list)
    for each in uncovered:
        if each.feature:
            features[each.name].append(each.feature)
        else:
            yield f"It is not known what ran of {each.detail}."
    for name, listed in features.items():
        yield f"{name} has code for {join_words(sorted(listed), _FEATURES_NAMED)} that ran in no cell."
    if uncovered and overview and overview.runs_left_out:
        yield f"That leaves out {count(overview.runs_left_out, 'run')} with no coverage.json."
