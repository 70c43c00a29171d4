"""Puts into words how much native code a check exercised, and what that leaves open."""

from collections.abc import Iterator, Sequence

from hwmatrix.base.text import count
from hwmatrix.commands.ad_hoc.cpu_features import oldest_first
from hwmatrix.commands.check.native_files import NativeFiles, UnloadedFile
from hwmatrix.isa.cpu import parse_cpu

_FILES_LISTED = 5


def how_many_loaded(native: NativeFiles) -> str:
    """Say, for example, "2 of 19". It is "? of 19" if no cell passed."""
    return f"{len(native.loaded) if native.recorded else '?'} of {native.total}" if native.total else "-"


def why_none_ran(native: NativeFiles) -> str:
    if native.only_for:
        return f"its native files are only for {', '.join(native.only_for)}"
    if native.recorded:
        return "none of its native files was loaded"
    return "no cell passed, so none of its native files counts as loaded"


def required_beyond(native: NativeFiles, cpu: str) -> list[str]:
    """List the features that a CPU lacks, and without which one of the unloaded files cannot load."""
    return _lacking(cpu, [feature for file in native.not_loaded for feature in file.requires])


def why_a_pass_shows_too_little(native: NativeFiles, cpu: str, import_only: bool = True) -> str | None:
    """Say why the files that were not loaded may fail on a CPU on which the package passed, if they may.

    With `--run`, the user has chosen what a pass must cover, as long as that is some of the native code.
    """
    if not import_only:
        return f"it passes, but {why_none_ran(native)}" if native.none_ran else None
    for file in native.not_loaded:
        if features := " ".join(_lacking(cpu, file.requires)):
            return f"it passes, but {file.path} was not loaded, and its load-time code needs {features}"
    if not native.none_ran:
        return None
    start = f"it passes, but {why_none_ran(native)}"
    if native.only_for:
        return start
    if features := " ".join(_lacking(cpu, [each for file in native.not_loaded for each in file.contains])):
        return f"{start}, and they hold instructions of {features}"
    return None if all(file.scanned for file in native.not_loaded) else f"{start}, and not all were scanned"


def describe_unloaded(native: NativeFiles, cpu: str) -> Iterator[str]:
    """Yield what the scan of the unloaded files found beyond a CPU, with the worst files first."""

    def finding(file: UnloadedFile) -> tuple[int, str]:
        if features := _lacking(cpu, file.requires):
            return 0, f"needs {' '.join(features)} to load"
        if not file.scanned:
            return 1, "not scanned: past the limit, or damaged; try `hwmatrix scan`"
        if features := _lacking(cpu, file.contains):
            return 2, f"contains {' '.join(features)}, perhaps behind a test of the CPU"
        return 3, f"no instruction found that {cpu} lacks"

    groups: dict[tuple[int, str], list[str]] = {}
    for file in native.not_loaded:
        groups.setdefault(finding(file), []).append(file.path)
    for (_, text), paths in sorted(groups.items()):
        yield f"  {text}:"
        yield from (f"    {path}" for path in paths[:_FILES_LISTED])
        if len(paths) > _FILES_LISTED:
            yield f"    and {count(len(paths) - _FILES_LISTED, 'other file')}"


def _lacking(cpu: str, features: Sequence[str]) -> list[str]:
    return oldest_first(set(features) - parse_cpu(cpu).features)
