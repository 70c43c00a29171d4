"""Writes a cell's output and crash files into its folder of the reports."""

from pathlib import Path

from hwmatrix.base.text import head_and_tail
from hwmatrix.cell.observation import Observation

_LOG_CHARACTERS = 1_000_000


def keep_files(observation: Observation, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    files = {**observation.crash_files, "output.log": head_and_tail(observation.output, _LOG_CHARACTERS)}
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
