"""Chooses which of the variables that Cargo gave a program go into a cell. None of the host's own does."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hwmatrix.runtimes.programs.site import Captured
from hwmatrix.runtimes.rust.settings import Table, config_files, read_toml, take_options

_SET_BY_CARGO = re.compile(r"CARGO_(PKG|MANIFEST|BIN_EXE)_.*|CARGO_TARGET_TMPDIR|OUT_DIR")
_SHORTEST_SECRET = 6


def configured_variables(folder: Path, env: Mapping[str, str], top: Path, copy: Path) -> dict[str, Table]:
    """Return the `env` of the configuration within a project's `top`, with paths that lead into its copy."""
    found = {}
    for file in reversed(config_files(folder, env)):
        if file.is_relative_to(top):
            for name, setting in read_toml(file).get("env", {}).items():
                found[name] = table = setting if isinstance(setting, dict) else {"value": setting}
                if table.get("relative") and not table["value"].startswith("/"):
                    table["value"] = f"{copy / file.parent.parent.relative_to(top)}/{table['value']}"
    return found


@dataclass(frozen=True)
class Variables:
    target_folder: Path
    of_build_scripts: Collection[str]
    of_the_project: Mapping[str, str]
    host_folders: Sequence[Path]

    def for_program(self, start: Captured, further_libraries: Iterable[str]) -> dict[str, str]:
        secrets = {value for value in os.environ.values() if len(value) >= _SHORTEST_SECRET}
        chosen = {
            name: self._by_link(value)
            for name, value in sorted(start.variables.items())
            if _SET_BY_CARGO.fullmatch(name) or (name in self.of_build_scripts and value not in secrets)
        }
        chosen = {name: value for name, value in chosen.items() if self.without_host(value) == value}
        chosen |= self.of_the_project

        # For another architecture, Cargo names the folders of native libraries only in rustdoc's options.
        linked = [each.partition("=")[2] for each in take_options(start.command, ["-L"])[0]]
        searched = map(self._by_link, [*linked, *start.variables.get("LD_LIBRARY_PATH", "").split(":")])
        built = [each for each in dict.fromkeys(searched) if Path(each).is_relative_to(self.target_folder)]
        if libraries := [*built, *further_libraries]:
            chosen["LD_LIBRARY_PATH"] = ":".join(libraries)
        return chosen

    def without_host(self, text: str) -> str:
        text = self._by_link(text)
        for folder in self.host_folders:
            text = re.sub(rf"(?<![\w/.-]){re.escape(str(folder))}(?![\w.-])", "...", text)
        return text

    def _by_link(self, text: str) -> str:
        """Spell the target folder as a cell has it. A build script may have resolved that link."""
        return text.replace(str(self.target_folder.resolve()), str(self.target_folder))
