"""Finds the files that a Dockerfile takes into its image."""

import glob
import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path


def copied_by(dockerfile: Path) -> Iterator[Path]:
    """List the files and folders that the COPY and ADD instructions take from the build context."""
    try:
        text = re.sub(r"\\[ \t]*\n", " ", dockerfile.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError:
        return
    for options, arguments in re.findall(r"(?im)^[ \t]*(?:COPY|ADD)((?:[ \t]+--\S+)*)[ \t]+(.+)", text):
        if "--from" in options:
            continue
        try:
            *sources, _ = json.loads(arguments) if arguments.startswith("[") else shlex.split(arguments)
        except ValueError:
            continue
        for source in sources:
            pattern = str(source).lstrip("/") or "."
            matches = glob.glob(pattern, root_dir=dockerfile.parent, include_hidden=True)  # noqa: PTH207
            yield from (dockerfile.parent / match for match in sorted(matches))
