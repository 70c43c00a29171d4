"""Writes the first line of the answer, which claims no more than the cells showed."""

from collections.abc import Mapping

from hwmatrix.commands.check.findings_text import required_beyond, why_none_ran
from hwmatrix.commands.check.needs import Needs
from hwmatrix.isa.registry import ARCHES


def headline(summary: Needs, by_platform: Mapping[str, Needs]) -> str:
    """Return a label and its text, as in "Oldest CPU: Nehalem". `summary` holds for all of `by_platform`."""
    if summary.failure:
        broken = [name for name, needs in by_platform.items() if needs.failure == summary.failure]
        where = f"with {', '.join(broken)}: " if len(broken) < len(by_platform) else ""
        return f"Does not work: {where}{summary.failure.summary}"
    return f"Oldest CPU: {oldest_cpu_text(summary, by_platform)}"


def oldest_cpu_text(summary: Needs, by_platform: Mapping[str, Needs]) -> str:
    cpu = summary.oldest_cpu
    if not cpu:
        return f"none up to {ARCHES[summary.arch].generations[-1]}"
    if idle := {name: needs for name, needs in by_platform.items() if needs.native_files.none_ran}:
        where = f" with {', '.join(idle)}" if len(idle) < len(by_platform) else ""
        text = f"not shown: {why_none_ran(next(iter(idle.values())).native_files)}{where}"
    elif summary.native_files.not_loaded:
        text = f"{cpu}, for the native files that were loaded"
    else:
        return cpu
    if features := required_beyond(summary.native_files, cpu):
        text += f"; a scan shows that a file which was not loaded needs {' '.join(features)}"
    return text
