"""Writes what a package needs as text for a terminal."""

from collections.abc import Iterator

from hwmatrix.commands.ad_hoc.display import explain
from hwmatrix.commands.ad_hoc.harness import passed
from hwmatrix.commands.check.needs import FileNeeds, Needs
from hwmatrix.commands.check.release import ReleaseNeeds, describe_platform
from hwmatrix.commands.check.table import aligned
from hwmatrix.isa.registry import ARCHES
from hwmatrix.runtimes.runtime import Runtime

_WITH_NO_CUDA = {True: "loads", False: "does not load", None: "not shown"}
_IMPORT_ONLY = ", and nothing more. A first real call may need more: give one with --run"


def describe_needs(release: ReleaseNeeds, runtime: Runtime) -> Iterator[str]:
    """Yield a row for each answer, and then each distinct failure with the places where it was seen."""
    found, first = release.summary, next(iter(release.by_platform.values()))
    cpus = ARCHES[found.arch].generations
    rows = {
        "Oldest CPU": found.oldest_cpu or f"none up to {cpus[-1]}",
        "Requires": " ".join(found.requires) or (found.oldest_cpu == cpus[0] and f"nothing beyond {cpus[0]}"),
        "Could not tell": " ".join(found.undetermined),
        f"{runtime.axis.title}s": _working_versions(first, runtime),
        "With no CUDA": _WITH_NO_CUDA[found.loads_without_cuda],
        "Evidence": found.evidence + (_IMPORT_ONLY if found.import_only else ""),
    }
    yield f"{found.package} on {found.arch}"
    yield from (f"  {label:15} {text}" for label, text in rows.items() if text)
    yield from ("", "Its files:")
    yield from aligned([["", each.file, _describe_file(each, runtime)] for each in found.files])

    failures: dict[str, list[str]] = {}
    for platform, needs in release.by_platform.items():
        for why, places in _failures(needs, runtime).items():
            which = f" (with {platform})" if len(release.by_platform) > 1 else ""
            failures.setdefault(why, []).append("; ".join(dict.fromkeys(places)) + which)
    for why, places in failures.items():
        yield from ("", *(f"Fails on {where}:" for where in places), f"  {why}")


def _describe_file(file: FileNeeds, runtime: Runtime) -> str:
    if not file.tried:
        return f"not tried: {' '.join(file.reason.split())}"
    answer = f"works from {file.oldest_cpu} on" if file.oldest_cpu else "works on no CPU that was tried"
    needs = f"; requires {' '.join(file.requires)}" if file.requires else ""
    return f"{describe_platform(file.axes, runtime)}: {answer}{needs}"


def _working_versions(found: Needs, runtime: Runtime) -> str:
    """Say which versions of the runtime work, if several were tried."""
    seen = {cell.axes.get(runtime.name) for cell in found.cells}
    known = runtime.package_support.runtime_versions if runtime.package_support else ()
    tried = [version for version in known if version in seen]
    return f"{' '.join(found.jdks) or 'none'} (of {' '.join(tried)})" if found.jdks or len(tried) > 1 else ""


def _failures(found: Needs, runtime: Runtime) -> dict[str, list[str]]:
    """Group the failing cells by their explanation, leaving out those that settled nothing."""
    failures: dict[str, list[str]] = {}
    for cell in found.cells:
        cpu, version = cell.axes["cpu"], cell.axes.get(runtime.name)
        removed = cpu.split(",-")[1:]
        if not passed(cell) and (not removed or set(removed) & set(found.requires)):
            varies_runtime = cpu == "host" or version != found.cells[0].axes.get(runtime.name)
            where = f"{runtime.axis.title} {version}" if varies_runtime else cpu
            failures.setdefault(explain(cell), []).append(where)
    return failures
