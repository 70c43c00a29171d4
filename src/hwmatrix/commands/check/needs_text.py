"""Writes what a package needs as text for a terminal."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from hwmatrix.commands.ad_hoc.display import explain
from hwmatrix.commands.ad_hoc.harness import passed
from hwmatrix.commands.check.findings_text import describe_unloaded, how_many_loaded
from hwmatrix.commands.check.native_files import NativeFiles
from hwmatrix.commands.check.needs import FileNeeds, Needs
from hwmatrix.commands.check.release import ReleaseNeeds, combine, describe_platform
from hwmatrix.commands.check.table import aligned
from hwmatrix.isa.registry import ARCHES
from hwmatrix.runtimes.runtime import Runtime

_WITH_NO_CUDA = {True: "loads", False: "does not load", None: "not shown"}
_IMPORT_ONLY = ", and nothing more. A first real call may need more: give one with --run"


def describe_needs(release: ReleaseNeeds, runtime: Runtime) -> Iterator[str]:
    """Yield a row for each answer, and then each distinct failure with the places where it was seen."""
    found, first = release.summary, next(iter(release.by_platform.values()))
    cpus = ARCHES[found.arch].generations
    label, _, answer = found.headline.partition(": ")
    needs_nothing = found.oldest_cpu == cpus[0] == answer
    rows = {
        label: answer,
        "Requires": " ".join(found.requires) or (needs_nothing and f"nothing beyond {cpus[0]}"),
        "Could not tell": " ".join(found.undetermined),
        "System": _describe_floor(found.native_files),
        f"{runtime.axis.title}s": _working_versions(first, runtime),
        "With no CUDA": _WITH_NO_CUDA[found.loads_without_cuda],
        "Evidence": found.evidence + (_IMPORT_ONLY if found.import_only else ""),
    }
    yield f"{found.package} on {found.arch}"
    yield from (f"  {label:15} {text}" for label, text in rows.items() if text)
    yield from ("", "Its files:")
    yield from aligned([["", each.file, _describe_file(each, runtime)] for each in found.files])
    yield from _describe_the_rest(release)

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
    native = file.native_files
    if file.oldest_cpu:
        verb = "passes" if native.not_loaded or native.only_for else "works"
        loaded = f"{how_many_loaded(native)} native files" if native.total else "no native file"
        answer = f"{verb} from {file.oldest_cpu} on; {loaded} loaded"
    else:
        answer = f"does not work ({file.failure.kind})" if file.failure else "works on no CPU that was tried"
    needs = f"; requires {' '.join(file.requires)}" if file.requires else ""
    return f"{describe_platform(file.axes, runtime)}: {answer}{needs}"


def _describe_floor(native: NativeFiles) -> str:
    """Name each symbol version that the system must have, with a file that needs it."""
    return ", ".join(f"{name} ({PurePosixPath(path).name})" for name, path in native.floor_set_by.items())


def _describe_the_rest(release: ReleaseNeeds) -> Iterator[str]:
    """Yield the scan of the files that were not loaded, in those of the release's files that passed."""
    working = [needs for needs in release.by_platform.values() if needs.oldest_cpu]
    if working and (found := combine(working)).native_files.not_loaded and found.oldest_cpu:
        yield from ("", "Not loaded, and so only scanned:")
        yield from describe_unloaded(found.native_files, found.oldest_cpu)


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
