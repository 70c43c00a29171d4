"""A value of the `cpu` axis may name a file that describes a reporter's machine."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from hwmatrix.isa.arch import Match
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.isa.machine_files import match_machine

MAX_BYTES = 8 << 20


@dataclass
class CpuFiles:
    folder: Path
    notes: dict[str, str] = field(default_factory=dict)
    """For each file that was read, a note on the CPU that stands for it and on how the two differ."""
    matches: dict[str, Match] = field(default_factory=dict)

    def resolve(self, text: str) -> str:
        """Return the CPU for the file that `text` names, or `text` itself if it names none."""
        path = self.folder / os.path.expanduser(text)  # noqa: PTH111 - this one never raises
        if _is_model(text) or not (os.path.isfile(path) or re.search(r"/|\.(txt|log)$", text)):  # noqa: PTH113
            return text
        try:
            with path.open("rb") as stream:
                content = stream.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
            match = match_machine("\n".join(content.decode("utf-8-sig", errors="replace").splitlines()))
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot use '{text}' as a CPU: {getattr(error, 'strerror', error)}") from None
        self.matches[text] = match
        self.notes[text] = (
            f"{text} runs as {match.cpu.name}; {'; '.join(match.caveats) or 'every feature matches'}"
        )
        return match.cpu.name


def _is_model(text: str) -> bool:
    try:
        parse_cpu(text)
    except ValueError:
        return False
    return True
