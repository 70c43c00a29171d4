"""Puts versions in order, whether they are written in Python's way or in Maven's."""

import re
from collections.abc import Iterable

from packaging.version import InvalidVersion, Version

from hwmatrix.errors import InputError

_PREVIEW = re.compile(r"(?i)[-._](?:alpha|beta|rc|cr|m\d|ea|preview|snapshot)")


def _order(version: str) -> tuple[Version, str]:
    """Return a key to sort by. For Maven's `33.0-jre`, that is its numbers and then its flavour."""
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
    """List the versions from `good` to `bad`, in either direction. Previews count only if an end is one."""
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
