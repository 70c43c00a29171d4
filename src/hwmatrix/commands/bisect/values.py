"""Lists the values that lie between a good and a bad one on an axis."""

import re
from collections.abc import Callable, Iterable, Sequence

from packaging.version import InvalidVersion, Version

from hwmatrix.axes.cuda import STATES
from hwmatrix.commands.ad_hoc.cpu_features import features_between
from hwmatrix.errors import InputError
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.layers.systems.registry import SYSTEMS
from hwmatrix.runtimes.registry import RUNTIMES
from hwmatrix.runtimes.system_runtime import SYSTEM

_PREVIEW = re.compile(r"(?i)[-._](?:alpha|beta|rc|cr|m\d|ea|preview|snapshot)")


def machine_values(axis: str, good: str, bad: str) -> list[str]:
    """List the values from `good` to `bad`, both included."""
    if axis in RUNTIMES:
        if SYSTEM in (good, bad):  # It is another build, and so has no place among conda-forge's versions.
            return [good, bad]
        support = RUNTIMES[axis].package_support
        return between(support.runtime_versions if support else (), good, bad)
    if axis == "os":
        glibcs = {name: int(system.glibc.split(".")[1]) for name, system in SYSTEMS.items() if system.glibc}
        return _slice(sorted(glibcs, key=glibcs.__getitem__), good, bad)
    if axis == "quirk":  # Quirks have no order, so nothing lies between two.
        return [good, bad]
    if axis == "cuda":
        states = [state for state in STATES if not state.startswith(("gpu", "sim"))]
        return _by_inclusion(states, good, bad, _cuda_parts)
    cpus = parse_cpu(good).arch.generations
    return _by_inclusion(cpus, good, bad, lambda cpu: _features(cpu, cpus[0]))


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


def _slice(ordered: Sequence[str], good: str, bad: str) -> list[str]:
    """Return the part of a list from `good` to `bad`, in either direction."""
    if good not in ordered or bad not in ordered:
        return [good, bad]
    start, end = ordered.index(good), ordered.index(bad)
    return [good, *ordered[start : end : 1 if start < end else -1][1:], bad]


def _features(cpu: str, oldest: str) -> frozenset[str]:
    """Return the features by which a CPU is ordered among others."""
    parsed = parse_cpu(cpu)
    is_switchable = parsed.qemu_argument and parsed.arch.switchable_features
    return frozenset(features_between(oldest, cpu)) if is_switchable else parsed.features


def _cuda_parts(state: str) -> frozenset[str]:
    return frozenset(state.split("+")) - {"none"}


def _by_inclusion(
    ordered: Sequence[str], good: str, bad: str, parts: Callable[[str], frozenset[str]]
) -> list[str]:
    """List the two ends, and between them the values with more parts than one and fewer than the other."""
    less, more = sorted((parts(good), parts(bad)), key=len)
    inside = [value for value in ordered if less < parts(value) < more]
    return [good, *(inside if less == parts(good) else reversed(inside)), bad]
