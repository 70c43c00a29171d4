"""Recognises a library that is one of several builds, between which a package chooses by the CPU."""

import re
from collections.abc import Iterable

_CPU_IN_NAME = re.compile(
    r"(?i)(?<![a-z])(?:avx|s?sse\d|fma|sve|x86.64.v[2-4]|haswell|skylake|sandybridge|icelake|sapphirerapids)"
)


def is_cpu_variant(path: str, others: Iterable[str]) -> bool:
    """Say whether a library is named for a CPU, while one of the others is not."""
    return bool(_CPU_IN_NAME.search(path)) and not all(map(_CPU_IN_NAME.search, others))
