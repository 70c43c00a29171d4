"""The published versions of a package, from the indexes and mirrors that uv and Maven are set up to use."""

import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

import requests
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from hwmatrix.commands.check.lab import Lab
from hwmatrix.commands.check.subject import Subject
from hwmatrix.errors import CellError, InputError
from hwmatrix.runtimes.jvm.maven import MavenArtifact, resolve_jars

_TIMEOUT = 120
_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
_FILE = re.compile(r"(?<![\w.+!-])(\w[\w.-]*?)-(\d[\w.+!]*?)(?:-[\w.-]+\.whl|\.tar\.gz|\.zip)\b")
_PREVIEW = re.compile(r"(?i)[-._](?:alpha|beta|rc|cr|m\d|ea|preview|snapshot)")


def published_versions(lab: Lab, subject: Subject, known: str) -> set[str]:
    """Yanked ones too. `known` is one version that exists."""
    return (
        _maven_versions(lab, subject, known)
        if subject.runtime == "jdk"
        else _wheel_versions(lab, subject.name)
    )


def _wheel_versions(lab: Lab, name: str) -> set[str]:
    """uv lists no versions, and pip hides yanked ones. So uv only says where to look."""
    settings = lab.pip_compile("", "--emit-index-url", "--emit-find-links")
    places = re.findall(r"(?m)^--(\S+) (.+)", settings)
    listings = (
        _listing(place if key == "find-links" else f"{place.rstrip('/')}/{name}/") for key, place in places
    )
    return {version for listing in listings for version in versions_in(listing, name)}


def _listing(place: str) -> str:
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
    if response.status_code not in (200, 404):
        raise CellError(f"cannot list versions at {address.hostname}: HTTP {response.status_code}")
    return response.text if response.ok else ""


def versions_in(listing: str, name: str) -> set[str]:
    """From the file names in an index's page, be it JSON or HTML."""
    return {
        version for project, version in _FILE.findall(unquote(listing)) if canonicalize_name(project) == name
    }


def _maven_versions(lab: Lab, subject: Subject, known: str) -> set[str]:
    """To resolve a range, Maven fetches the list of versions into its local repository."""
    narrow = subject.at(f"[{known},{known}.0.0.1]").entry
    jars = resolve_jars(lab.layers, lab.errand(), [MavenArtifact(artifact=narrow, exclude=["*:*"])])
    lists = (path for jar in jars for path in Path(jar["file"]).parent.parent.glob("maven-metadata*.xml"))
    return {
        (found.text or "").strip()
        for path in lists
        for found in ElementTree.parse(path).iterfind(".//versions/version")
    }


def _order(version: str) -> tuple[Version, str]:
    """Maven's `33.0-jre` is ordered by its numbers, and keeps its flavour."""
    try:
        return Version(version), ""
    except InvalidVersion:
        numbers = re.match(r"\d+(?:\.\d+)*", version)
        if not numbers:
            return Version("0"), version
        flavour = version[numbers.end() :]
        return (
            (Version(f"{numbers[0]}.dev0"), "") if _PREVIEW.match(flavour) else (Version(numbers[0]), flavour)
        )


def between(versions: Iterable[str], good: str, bad: str) -> list[str]:
    """From `good` to `bad`, in either direction. Previews count only if one of the two is one."""
    ends = _order(good), _order(bad)
    if ends[0] == ends[1]:
        raise InputError("--good and --bad are the same version")
    previews = any(number.is_prerelease for number, _ in ends)
    flavours = {re.sub(r"\d+", "", flavour) for _, flavour in ends}
    inside = {
        key: version
        for version in sorted(versions)
        if min(ends) < (key := _order(version)) < max(ends)
        if (previews or not key[0].is_prerelease) and re.sub(r"\d+", "", key[1]) in flavours
    }
    return [good, *(inside[key] for key in sorted(inside, reverse=ends[0] > ends[1])), bad]
