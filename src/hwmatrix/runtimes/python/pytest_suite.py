"""pytest as a `SuiteRunner`. It gets one plugin that records, and one that keeps the source tree out."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from hwmatrix.base.files import file_hash
from hwmatrix.isa.arch import Arch
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.python.project.pytest_config import CONFIG_FILES, advice_on_start, find_settings
from hwmatrix.runtimes.reproducer import Reproducer
from hwmatrix.runtimes.suite_runner import SuiteOrder, SuiteRunner

PYTHON = f"{paths.FRAMEWORK}/bin/python"

_RECORDER = Path(__file__).with_name("hwmatrix_recorder.py")


class Pytest(SuiteRunner):
    name = package = "pytest"
    needed_keys = ("paths",)
    settings_files = ("conftest.py", *CONFIG_FILES)

    def find_settings(self, folders: Sequence[Path]) -> Iterable[Path]:
        return find_settings(folders)

    def layer(self, layers: LayerStore, order: SuiteOrder) -> Layer:
        def fill(build: Build) -> None:
            shutil.copyfile(_RECORDER, build.files / _RECORDER.name)

        return layers.layer("recorder", "the pytest recorder", file_hash(_RECORDER), fill)

    def command(self, reproducer: Reproducer, arch: Arch) -> list[str]:
        tests = [os.path.relpath(path, reproducer.working_folder) for path in reproducer.suite_paths]
        if reproducer.has_project and tests != ["."]:
            selection = [f"./{path}" if path.startswith(("-", "@")) else path for path in tests]
        else:
            selection = []
        plugins = ["-p", _RECORDER.stem, "-p", "hwmatrix_project"]
        return [PYTHON, "-m", "pytest", *plugins, *selection, *reproducer.suite_arguments]

    def environment(self, reproducer: Reproducer) -> dict[str, str]:
        return {"PYTHONPATH": paths.REPRODUCER}

    def advice_on_start(self, output: str) -> str | None:
        return advice_on_start(output)

    def most_failures(self, arguments: Sequence[str]) -> int | None:
        """Return after how many failed tests pytest stops, as its last `-x` or `--maxfail` says."""
        option = r"(?<!\S)(?:-[qsvl]*x[qsvl]*|--exitfirst|--maxfail[= ](\d{1,9}))(?!\S)"
        limits = re.findall(option, " ".join(word for word in arguments if " " not in word))
        return (int(limits[-1] or 1) or None) if limits else None
