"""Compares the needs of two packages, for `check --against`."""

from hwmatrix.axes.axis import Axis
from hwmatrix.commands.check.needs import Needs
from hwmatrix.commands.check.release import ReleaseNeeds, combine
from hwmatrix.commands.scan.needs import Needs as SystemNeeds
from hwmatrix.commands.scan.needs import needs_of
from hwmatrix.commands.scan.rises import cpu_rises, system_rises
from hwmatrix.errors import HwmatrixError
from hwmatrix.isa.registry import ARCHES


def compare_releases(new: ReleaseNeeds, old: ReleaseNeeds, runtime: Axis) -> list[str]:
    """List all that `new` needs and `old` did not, holding each file against its old counterpart.

    Comparing the two summaries would let one broken old file excuse every new one.
    """
    working = [needs for needs in old.by_platform.values() if needs.oldest_cpu]
    if not working:
        return added_needs(new.summary, old.summary, runtime)
    places: dict[str, list[str]] = {}
    for platform, needs in new.by_platform.items():
        before = old.by_platform.get(platform)
        if before and not before.oldest_cpu and not needs.oldest_cpu:
            continue
        for need in added_needs(needs, before if before and before.oldest_cpu else combine(working), runtime):
            places.setdefault(need, []).append(platform)
    return [
        need if len(where) == len(new.by_platform) else f"{need} (on {', '.join(where)})"
        for need, where in places.items()
    ]


def added_needs(new: Needs, old: Needs, runtime: Axis) -> list[str]:
    """List what one answer needs beyond another."""
    cpus = ARCHES[new.arch].generations
    if not old.oldest_cpu:
        if not new.oldest_cpu:
            raise HwmatrixError("neither works on any CPU that was tried, so they cannot be compared")
        return []
    if not new.oldest_cpu:
        if new.loads_without_cuda is False:
            return ["CUDA"]
        if new.failure:
            return [f"a cure for this failure: {new.failure.summary.rstrip('.')}"]
        return [f"something that {cpus[-1]} with no CUDA does not offer"]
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
    found += cpu_rises(new.native_files.libraries, old.native_files.libraries, known=old.requires)
    found += system_rises(_of_the_system(new), _of_the_system(old))
    return found


def _of_the_system(needs: Needs) -> SystemNeeds:
    libraries = needs.native_files.libraries
    return needs_of(libraries, libraries) if libraries else SystemNeeds()
