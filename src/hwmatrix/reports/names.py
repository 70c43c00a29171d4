"""The names of the files in a reports folder.

A noxfile withdraws old reports before hwmatrix is installed, so this module needs none of the writers.
"""

import re
from pathlib import Path

SUMMARY = "summary.md"
REPORT_FILES: tuple[str, ...] = ("results.json", "junit.xml", "index.html", SUMMARY)
SIGNOFF_SUMMARY = "signoff.md"
SIGNOFF_FILES: tuple[str, ...] = ("signoff.json", "signoff.html", SIGNOFF_SUMMARY, "support.md")
KEPT_SIGNOFFS = "signoffs"


def cell_folder(out: Path, cell_id: str) -> Path | None:
    """Return the folder of a cell's files, or None for an id that is not safe as a folder's name."""
    return out / "cells" / cell_id if re.fullmatch(r"[\w@+,-][\w@+,.-]{0,254}", cell_id, re.ASCII) else None
