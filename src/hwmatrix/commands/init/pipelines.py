"""Chooses the file and the template of the pipeline that `init` writes for a CI system."""

from dataclasses import dataclass
from pathlib import Path

_SIGNATURE = b"hwmatrix signoff"


@dataclass(frozen=True)
class Pipeline:
    template: str
    path: str
    other_path: str | None = None
    """Where it goes if the project has a pipeline of its own at `path`."""
    how_to_attach: str = ""
    """What the user must do so that the CI system finds it at `other_path`."""

    def path_in(self, folder: Path) -> str:
        return self.other_path if self.other_path and self._is_taken(folder) else self.path

    def notes(self, folder: Path) -> list[str]:
        """Return what the user has to do if another file lies where the pipeline belongs."""
        return [self.how_to_attach] if self.how_to_attach and self._is_taken(folder) else []

    def _is_taken(self, folder: Path) -> bool:
        file = folder / self.path
        return file.is_file() and _SIGNATURE not in file.read_bytes()


_WORKFLOW = ".github/workflows/hwmatrix.yml"
SINGLE_JOB = Pipeline("workflow.yml", _WORKFLOW)
"""The workflow that is written without `--ci`."""
PIPELINES = {
    "github": Pipeline(
        "ci/github.yml",
        _WORKFLOW,
        how_to_attach=f"To get the complete pipeline, delete {_WORKFLOW} and run this command again.",
    ),
    "gitlab": Pipeline(
        "ci/gitlab.yml",
        ".gitlab-ci.yml",
        ".gitlab/hwmatrix.yml",
        "Add `- local: .gitlab/hwmatrix.yml` under `include` in your .gitlab-ci.yml.",
    ),
    "jenkins": Pipeline(
        "ci/Jenkinsfile",
        "Jenkinsfile",
        "Jenkinsfile.hwmatrix",
        "Create a Pipeline job in Jenkins whose Script Path is Jenkinsfile.hwmatrix.",
    ),
}


def groovy_string(text: str) -> str:
    """Quote text for a Jenkinsfile. Groovy substitutes nothing between single quotes."""
    escaped = text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n").replace("\r", "\\r")
    return f"'{escaped}'"
