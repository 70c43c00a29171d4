"""Reads and orders symbol versions, such as GLIBC_2.17. The part before the numbers is the family."""

import re
from collections.abc import Iterable

_TOOLCHAIN_FAMILIES = ("GLIBC", "GLIBCXX", "CXXABI", "GCC")


def split_version(name: str) -> tuple[str, tuple[int, ...]]:
    """Split GOMP_4.5 into its family and its numbers. A name such as GLIBC_ABI_DT_RELR is a family of one."""
    found = re.fullmatch(r"(.+?)_([0-9]{1,18}(?:[._][0-9]{1,18})*)", name)
    return (found[1], tuple(map(int, re.split("[._]", found[2])))) if found else (name, ())


def newest_of_each_family(names: Iterable[str]) -> list[str]:
    return list({split_version(name)[0]: name for name in sorted(names, key=split_version)}.values())


def toolchain_versions(names: Iterable[str]) -> dict[str, str]:
    """Return the newest version of each family of the C and C++ libraries, as in {"GLIBC": "2.17"}."""
    return {
        family: ".".join(map(str, numbers))
        for family, numbers in sorted(map(split_version, names))
        if family in _TOOLCHAIN_FAMILIES and numbers
    }


def version_key(version: str) -> tuple[int, ...]:
    """Return the numbers of a version that has no family, such as 2.17."""
    return tuple(map(int, version.split(".")))


def newest(versions: Iterable[str | None]) -> str | None:
    return max(filter(None, versions), key=version_key, default=None)
