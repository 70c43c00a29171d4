"""Keeps each GO in a folder of its own, since it is the record of a release."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path

from hwmatrix.base.files import write_atomically
from hwmatrix.reports.names import KEPT_SIGNOFFS, SIGNOFF_FILES


def keep_go(out: Path, suffix: str = "") -> Path | None:
    """Copy the sign-off in a reports folder if it is a GO, and return where it is kept.

    The folder is named by the time, the release or commit, and a hash, so one GO never replaces another.
    """
    try:
        content = (out / f"{SIGNOFF_FILES[0]}{suffix}").read_bytes()
        signoff = json.loads(content)
        if signoff["decision"] != "GO":
            return None
        subject = signoff.get("release") or (signoff.get("commit") or "")[:10]
        words = [
            signoff["decided"][:19].replace(":", ""),
            subject[:60],
            hashlib.sha256(content).hexdigest()[:8],
        ]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    folder = out / KEPT_SIGNOFFS / re.sub(r"[^\w.+]+", "-", " ".join(words), flags=re.ASCII)
    for name in SIGNOFF_FILES:
        with suppress(FileNotFoundError):
            if not (folder / name).exists():
                write_atomically(folder / name, (out / f"{name}{suffix}").read_bytes())
    return folder
