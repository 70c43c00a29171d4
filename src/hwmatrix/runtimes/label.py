"""Holds the version in a cell's label against the version that was installed."""

import re

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from hwmatrix.axes.framework import parse_framework
from hwmatrix.errors import CellError
from hwmatrix.layers.build import Manifest

_VERSIONED_FILE = re.compile(r"(?P<name>.+?)-(?P<version>\d.*)\.jar")


def require_labelled_version(framework: str, manifest: Manifest) -> None:
    """Refuse a layer in which the package that is named like the framework has another version.

    A label that does not start with a number, such as `latest` or `candidate`, claims no version.
    """
    name, label = parse_framework(framework)
    if not label or not re.match(r"v?\d", label):
        return
    namesakes = {}
    for package, installed in manifest.packages.items():
        own_name, version = package.split(":")[:2][-1], re.sub(r"^\d+:", "", installed.version)
        if version == "local" and (found := _VERSIONED_FILE.fullmatch(installed.file or "")):
            own_name, version = found["name"], found["version"]
        if version != "local" and canonicalize_name(own_name) == canonicalize_name(name):
            namesakes[f"{own_name} {version}"] = version
    if namesakes and not any(is_version_of(label, version) for version in namesakes.values()):
        raise CellError(
            f"the cell is labelled {framework}, but its recipe installs {' and '.join(namesakes)};"
            " write {version} in the recipe, or correct the version on the `framework` axis"
        )


def is_version_of(label: str, version: str) -> bool:
    """Say whether a version is the label's, or a more exact form of it: 2.3.5 and 2.3-jre are both 2.3."""
    try:
        asked, installed = Version(label), Version(version)
    except InvalidVersion:
        return re.match(rf"{re.escape(label.removeprefix('v'))}(?![0-9A-Za-z])", version) is not None
    if asked in (installed, Version(installed.public)):
        return True
    is_series = str(asked) == asked.base_version and installed.release[: len(asked.release)] == asked.release
    return is_series and (len(installed.release) > len(asked.release) or not installed.is_prerelease)
