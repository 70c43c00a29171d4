"""The store of scans. A scan says how one library runs under one model, and is named by their contents.

Cells see the store read-only. The supervisor leaves new scans beside its record, and they are moved into
the store when the cell has ended. Each has a checksum, so a damaged one only means another scan.
"""

import re
from contextlib import suppress
from pathlib import Path

from hwmatrix.base.workspace import Workspace
from hwmatrix.layers.store import digest
from hwmatrix.masks.helpers import helpers_hash

NEW_SCANS = "scans"
"""The folder for new scans, within the cell's report folder."""
_NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f]{16}")


def scans_folder(workspace: Workspace) -> Path:
    """Return the store's folder. Each build of the scanner has its own."""
    folder = workspace.cache / "scans" / digest(helpers_hash())
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def keep_new_scans(workspace: Workspace, report: Path) -> None:
    """Move a cell's new scans into the store. A link is passed over, as it could lead out of the cell."""
    for scan in (report / NEW_SCANS).glob("*"):
        if _NAME.fullmatch(scan.name) and scan.resolve() == scan and scan.is_file():
            with suppress(OSError):
                scan.replace(scans_folder(workspace) / scan.name)
