"""Works out which features lie between two CPUs, and makes CPUs that lack some of them."""

from collections.abc import Iterable

from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.isa.registry import ARCHES

_PART_OF_AVX = ("xsave", "xsaveopt")
_INSEPARABLE = ("bmi1", "bmi2")
"""No CPU has BMI2 without BMI1, and glibc relies on that."""


def oldest_first(features: Iterable[str]) -> list[str]:
    """Sort features by when CPUs gained them."""
    order = [feature for arch in ARCHES.values() for feature in arch.switchable_features]
    return sorted(features, key=lambda name: (order.index(name) if name in order else len(order), name))


def features_between(older: str, newer: str) -> list[str]:
    """List the features that only `newer` has, and whose instructions trap when they are taken away."""
    cpu = parse_cpu(newer)
    if not cpu.qemu_argument:
        return []
    gained = (cpu.features - parse_cpu(older).features).intersection(cpu.arch.switchable_features)
    return oldest_first(gained.difference(_PART_OF_AVX if "avx" in gained else ()))


def removable_groups(older: str, newer: str) -> list[tuple[str, ...]]:
    """Split the features between two CPUs into the smallest groups that can be truly taken away."""
    features = features_between(older, newer)
    return list(dict.fromkeys(_INSEPARABLE if each in _INSEPARABLE else (each,) for each in features))


def without(cpu: str, features: Iterable[str]) -> str:
    """Return the name of a CPU with some features taken away."""
    return parse_cpu(",".join([cpu, *(f"-{feature}" for feature in features)])).name
