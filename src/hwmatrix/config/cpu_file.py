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
    matches: dict[str, Match] = field(default_factory=dict)
    """The CPU that stands in for each file that was read."""

    @property
    def meanings(self) -> dict[str, str]:
        """Say which CPU stands in for each file, and how the two differ. Results hold a hash of this."""
        return {
            name: f"{name} runs as {match.cpu.name}; {'; '.join(match.caveats) or 'every feature matches'}"
            for name, match in self.matches.items()
        }

    @property
    def notes(self) -> list[str]:
        """List what the user should know about the files."""
        doubts = (f"{name}: {match.doubt}" for name, match in self.matches.items() if match.doubt)
        return [*self.meanings.values(), *doubts]

    def why_a_pass_proves_nothing(self, cpu: str) -> str | None:
        """Explain it, if this CPU stands in for a machine that lacks some of its features."""
        for name, match in self.matches.items():
            if match.cpu.name == cpu and match.added:
                return (
                    f"it passed on {cpu}, but that proves nothing for {name}: that machine lacks"
                    f" {' '.join(sorted(match.added))}, which cannot be taken away from the model."
                    f" Write `{cpu}` instead of the file to accept the difference"
                )
        return None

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
        return match.cpu.name


def _is_model(text: str) -> bool:
    try:
        parse_cpu(text)
    except ValueError:
        return False
    return True
