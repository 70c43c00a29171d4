"""Runs git."""

import os
import subprocess
from pathlib import Path

from hwmatrix.base.logs import log_command

GIT_ERRORS = (OSError, subprocess.SubprocessError)


def git(folder: Path, *arguments: str, timeout: int = 120) -> str:
    """Return what git prints, without touching the checkout's index. Raise one of GIT_ERRORS if it fails."""
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    log_command(command)
    return os.fsdecode(subprocess.run(command, capture_output=True, timeout=timeout, check=True).stdout)
