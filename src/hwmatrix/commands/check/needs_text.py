"""Writes what a package needs as text for a terminal."""

from collections.abc import Iterator

from hwmatrix.commands.ad_hoc.display import explain
from hwmatrix.commands.ad_hoc.harness import passed
from hwmatrix.commands.check.needs import Needs
from hwmatrix.isa.registry import ARCHES
from hwmatrix.runtimes.runtime import Runtime

_WITH_NO_CUDA = {True: "loads", False: "does not load", None: "not shown"}
_IMPORT_ONLY = ", and nothing more. A first real call may need more: give one with --run"


def describe_needs(found: Needs, runtime: Runtime) -> Iterator[str]:
    """Yield a row for each answer, and then each distinct failure with the places where it was seen."""
    cpus = ARCHES[found.arch].generations
    rows = {
        "Oldest CPU": found.oldest_cpu or f"none up to {cpus[-1]}",
        "Requires": " ".join(found.requires) or (found.oldest_cpu == cpus[0] and f"nothing beyond {cpus[0]}"),
        "Could not tell": " ".join(found.undetermined),
        f"{runtime.axis.title}s": _working_versions(found, runtime),
        "With no CUDA": _WITH_NO_CUDA[found.loads_without_cuda],
        "Evidence": found.evidence + (_IMPORT_ONLY if found.import_only else ""),
    }
    yield f"{found.package} on {found.arch}"
    yield from (f"  {label:15} {text}" for label, text in rows.items() if text)
    for why, places in _failures(found, runtime).items():
        yield from ("", f"Fails on {'; '.join(dict.fromkeys(places))}:", f"  {why}")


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
