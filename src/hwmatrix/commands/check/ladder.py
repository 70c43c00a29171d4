"""The CPUs that a package is tried on, oldest first."""

from collections.abc import Iterable

from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.isa.registry import ARCHES

_PART_OF_AVX = ("xsave", "xsaveopt")
_INSEPARABLE = ("bmi1", "bmi2")
"""QEMU lets SHLX and its kin of BMI2 run as long as there is BMI1, and glibc takes BMI1 for granted."""


def by_age(features: Iterable[str]) -> list[str]:
    order = [feature for arch in ARCHES.values() for feature in arch.switchable_features]
    return sorted(features, key=lambda name: (order.index(name) if name in order else len(order), name))


def features_between(older: str, newer: str) -> list[str]:
    """Those of `newer` alone that QEMU can take away, and whose instructions then trap."""
    cpu = parse_cpu(newer)
    if not cpu.qemu_argument:
        return []
    gained = (cpu.features - parse_cpu(older).features).intersection(cpu.arch.switchable_features)
    return by_age(gained.difference(_PART_OF_AVX if "avx" in gained else ()))


def removable(older: str, newer: str) -> list[tuple[str, ...]]:
    """The same features, in the smallest groups that a sound mask can take away."""
    features = features_between(older, newer)
    return list(dict.fromkeys(_INSEPARABLE if each in _INSEPARABLE else (each,) for each in features))


def without(cpu: str, features: Iterable[str]) -> str:
    return parse_cpu(",".join([cpu, *(f"-{feature}" for feature in features)])).name
