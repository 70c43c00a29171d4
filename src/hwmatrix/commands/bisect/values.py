"""Lists the values that lie between a good and a bad one on an axis of the machine."""

from collections.abc import Callable, Sequence

from hwmatrix.axes.cuda import STATES
from hwmatrix.commands.ad_hoc.cpu_features import features_between
from hwmatrix.commands.bisect.versions import between
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.layers.systems.registry import SYSTEMS
from hwmatrix.runtimes.registry import RUNTIMES
from hwmatrix.runtimes.system_runtime import SYSTEM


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
