"""Asks the package indexes that uv is set up to use what they have now."""

import re
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from hwmatrix.errors import CellError, InputError
from hwmatrix.layers.build import refusal
from hwmatrix.layers.fetch.uv import uv
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.package import uncached_build
from hwmatrix.runtimes.python.wheel_platform import WheelPlatform

_TIMEOUT = 120
_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
_FILE = re.compile(r"(?<![\w.+!-])(\w[\w.-]*?)-(\d[\w.+!]*?)(?:-[\w.-]+\.whl|\.tar\.gz|\.zip)\b")
_WHEEL = re.compile(r"(?<![\w.+!-])[\w.+!-]+\.whl\b")


def newest_version(layers: LayerStore, requirement: str, platform: WheelPlatform) -> str:
    """Return the newest version that meets a requirement and has a wheel for the platform."""
    machine = ["--python-version", platform.python.removesuffix("t"), "--python-platform", platform.uv_name]
    pins = _compile(layers, requirement, "--refresh", "--only-binary=:all:", "--no-deps", *machine)
    pin = re.search(r"==(\S+)", pins)
    if not pin:
        raise InputError(f"the marker of '{requirement}' leaves nothing to install")
    return pin[1]


def published_versions(layers: LayerStore, name: str) -> set[str]:
    """List a project's versions, yanked ones included."""
    return versions_in(_project_pages(layers, name), name)


def published_wheels(layers: LayerStore, name: str, version: str) -> list[str]:
    """List the file names of a release's wheels."""
    found = set()
    for file in _WHEEL.findall(unquote(_project_pages(layers, name))):
        with suppress(InvalidWheelFilename):
            if parse_wheel_filename(file)[:2] == (name, Version(version)):
                found.add(file)
    return sorted(found)


def _project_pages(layers: LayerStore, name: str) -> str:
    """Read a project's page on each index. uv cannot list files, so it only says where to look."""
    settings = _compile(layers, "", "--emit-index-url", "--emit-find-links")
    places = re.findall(r"(?m)^--(\S+) (.+)", settings)
    return "\n".join(
        _listing(place if key == "find-links" else f"{place.rstrip('/')}/{name}/") for key, place in places
    )


def _compile(layers: LayerStore, requirements: str, *options: str) -> str:
    """Return the output of `uv pip compile`."""
    build = uncached_build(layers)
    wanted, answer = build.scratch / "requirements.in", build.scratch / "answer.txt"
    wanted.write_text(requirements, encoding="utf-8")
    # Given an interpreter, uv does not download the version of Python that it is asked about.
    common = ["--quiet", "--no-header", "--python", sys.executable]
    uv(build, "pip", "compile", *common, *options, wanted, "-o", answer)
    return answer.read_text(encoding="utf-8")


def _listing(place: str) -> str:
    """Return the text of an index page, or the names of the files in a folder."""
    import requests  # It is slow to import, and most commands never need it.

    address = urlsplit(place)
    if address.scheme not in ("http", "https"):
        path = Path(unquote(address.path))
        path = path / "index.html" if (path / "index.html").is_file() else path
        if path.is_file():
            return path.read_text(encoding="utf-8", errors="replace")
        return " ".join(file.name for file in path.glob("*"))
    try:
        response = requests.get(place, headers={"Accept": _ACCEPT}, timeout=_TIMEOUT)
    except requests.RequestException as error:  # Its message would show a password in the address.
        raise CellError(f"cannot list versions at {address.hostname}: {type(error).__name__}") from None
    if response.status_code in (401, 403):
        raise CellError(f"cannot list versions at {address.hostname}: {refusal(response.status_code)}")
    if response.status_code not in (200, 404):
        raise CellError(f"cannot list versions at {address.hostname}: HTTP {response.status_code}")
    return response.text if response.ok else ""


def versions_in(listing: str, name: str) -> set[str]:
    """Read a project's versions from the file names in an index page, which may be JSON or HTML."""
    return {
        version for project, version in _FILE.findall(unquote(listing)) if canonicalize_name(project) == name
    }
