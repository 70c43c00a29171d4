"""How a project's build runs its tests, as a framework's layer keeps it for the cells."""

import posixpath

from pydantic import BaseModel

from hwmatrix.layers.store import Layer
from hwmatrix.runtimes.jvm.selection import Selection

SETTINGS_FILE = "suite-settings.json"
TEMPORARY_FOLDER_OPTION = "-Djava.io.tmpdir="


class SuiteSettings(BaseModel):
    """All paths are those inside a cell."""

    test_classes: list[str]
    folders_before_jars: list[str]
    folders_after_jars: list[str]
    """The class path's folders of other classes than tests. Coming last, they cannot hide what ships."""
    runner_artifacts: list[str]
    working_folder: str
    jvm_arguments: list[str]
    environment: dict[str, str]
    selection: Selection
    refusal: str = ""
    """Why its tests cannot run as a JUnit suite, if they cannot."""

    @property
    def folders_to_make(self) -> list[str]:
        """List the working folder and the one for temporary files. Either may be empty, and so not copied."""
        named = (each for each in self.jvm_arguments if each.startswith(TEMPORARY_FOLDER_OPTION))
        folders = ["", *(each.removeprefix(TEMPORARY_FOLDER_OPTION) for each in named)]
        return [posixpath.normpath(posixpath.join(self.working_folder, each)) for each in folders]

    def without_own_folders(self) -> "SuiteSettings":
        """Return the settings without those that move the temporary folder or the home folder."""
        options, names = (TEMPORARY_FOLDER_OPTION, "-Duser.home="), ("TMPDIR", "HOME", "XDG_CACHE_HOME")
        arguments = [each for each in self.jvm_arguments if not each.startswith(options)]
        variables = {name: value for name, value in self.environment.items() if name not in names}
        return self.model_copy(update={"jvm_arguments": arguments, "environment": variables})


def read_suite_settings(framework: Layer) -> SuiteSettings | None:
    """Return the settings of a framework that comes from a `java_build`, or else None."""
    path = framework.files / SETTINGS_FILE
    return SuiteSettings.model_validate_json(path.read_bytes()) if path.exists() else None
