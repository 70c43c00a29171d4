"""Compares the needs of two packages, for `check --against`."""

from hwmatrix.axes.axis import Axis
from hwmatrix.commands.check.needs import Needs
from hwmatrix.errors import HwmatrixError
from hwmatrix.isa.registry import ARCHES


def added_needs(new: Needs, old: Needs, runtime: Axis) -> list[str]:
    """List all that `new` needs and `old` did not."""
    cpus = ARCHES[new.arch].generations
    if not old.oldest_cpu:
        if not new.oldest_cpu:
            raise HwmatrixError("neither works on any CPU that was tried, so they cannot be compared")
        return []
    if not new.oldest_cpu:
        lacks_cuda = new.loads_without_cuda is False
        return ["CUDA" if lacks_cuda else f"something that {cpus[-1]} with no CUDA does not offer"]
    found = []
    if (later := cpus.index(new.oldest_cpu) - cpus.index(old.oldest_cpu)) > 0:
        found.append(f"{new.oldest_cpu} rather than {old.oldest_cpu}")
    added = [feature for feature in new.requires if feature not in old.requires + old.undetermined]
    if added and later >= 0:
        found.append(" ".join(added))
    if lost := [version for version in old.jdks if version not in new.jdks]:
        found.append(f"a {runtime.title} other than {' or '.join(lost)}")
    if old.loads_without_cuda and not new.loads_without_cuda:
        found.append("CUDA")
    return found
