"""Lists the Python packages that a system already holds."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import BaseModel

from hwmatrix.layers.root_paths import inside

_METADATA_FOLDER = re.compile(r"([\w.]+)-([\w.+!]+?)(-py[\d.]+.*)?\.(dist|egg)-info")
_MODULE = re.compile(r"([^\W\d]\w*)(\.py|(\.[\w-]+)?\.so)?")


class SystemPackage(BaseModel):
    version: str
    modules: list[str]
    """Its top-level modules and packages."""


def read_packages(root: Path, search_path: Sequence[str]) -> dict[str, SystemPackage]:
    """Read the metadata in the folders of `sys.path`. Of two copies, the first counts, as for an import."""
    packages: dict[str, SystemPackage] = {}
    for folder in search_path:
        for name in sorted(path.name for path in inside(root, folder).glob("*-info")):
            if (found := _METADATA_FOLDER.fullmatch(name)) and (version := _normal_version(found[2])):
                listings = (inside(root, f"{folder}/{name}/{file}") for file in ("RECORD", "top_level.txt"))
                text = "\n".join(f.read_text("utf-8", errors="replace") for f in listings if f.is_file())
                modules = module_names(re.findall(r"(?m)^[^/,\r\n]+", text))
                packages.setdefault(
                    canonicalize_name(found[1]), SystemPackage(version=version, modules=modules)
                )
    return packages


def module_names(file_names: Iterable[str]) -> list[str]:
    """Return the names under which these files and folders are imported, leaving out those that are not."""
    return sorted({found[1] for found in map(_MODULE.fullmatch, file_names) if found} - {"__pycache__"})


def _normal_version(text: str) -> str | None:
    try:
        return str(Version(text))
    except InvalidVersion:
        return None
