"""Points out signs that the tested files were not built from the commit that is being signed."""

from collections.abc import Iterator, Sequence

from hwmatrix.analysis.checkout import Checkout
from hwmatrix.analysis.wording import join_words
from hwmatrix.commands.signoff.artifacts import Artifact
from hwmatrix.config.project import Project
from hwmatrix.config.project_files import untracked_files
from hwmatrix.layers.fetch.local import relative_path

_MOST_NAMED = 5


def build_doubts(project: Project, checkout: Checkout | None, artifacts: Sequence[Artifact]) -> Iterator[str]:
    """Yield notes. They do not refuse the release, since the bytes that ship were tested all the same."""
    paths = [each.path for each in artifacts if each.path and each.cells and each.present]
    built = [path for path in paths if (project.folder / path).is_file()]
    if not checkout or not built:
        return
    if older := [path for path in built if (project.folder / path).stat().st_mtime < checkout.time]:
        yield f"Built before this commit was made, and so perhaps from other sources: {_some(older)}."
    untracked = untracked_files(project.folder, project.folder / project.document.path.name)
    names = [relative_path(project.folder, file) for file in untracked]
    if sources := [name for name in names if name not in {each.path for each in artifacts}]:
        yield f"Not in the commit, though the build may have used them: {_some(sources)}."


def _some(names: Sequence[str]) -> str:
    more = [f"{len(names) - _MOST_NAMED:,} more"] if len(names) > _MOST_NAMED else []
    return join_words([*names[:_MOST_NAMED], *more])
