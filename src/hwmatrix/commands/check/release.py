"""Finds what a release needs, from the needs of each of its files."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hwmatrix.commands.ad_hoc.cpu_features import oldest_first
from hwmatrix.commands.check.headline import headline
from hwmatrix.commands.check.installing import Installation
from hwmatrix.commands.check.native_files import NativeFiles
from hwmatrix.commands.check.needs import FileNeeds, Needs, find_needs
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import ARCHES
from hwmatrix.layers.systems.registry import DEFAULT_SYSTEM
from hwmatrix.runtimes.package import NamedPackage
from hwmatrix.runtimes.runtime import Runtime


class ReleaseNeeds(NamedTuple):
    summary: Needs
    by_platform: dict[str, Needs]
    """The needs of each file that was tried, keyed by words such as "Python 3.12"."""


def find_release_needs(installation: Installation, package: NamedPackage, arch: Arch) -> ReleaseNeeds:
    """Try each file of a release. Each is a separate build, and may have been made on another machine."""
    by_platform, files = {}, []
    for candidate in installation.every_file(package, arch):
        prepared = candidate.prepared
        if prepared is None:
            files.append(FileNeeds(file=candidate.name, tried=False, reason=candidate.reason))
            continue
        needs = find_needs(prepared, import_only=not installation.code)
        axes = {name: value for name, value in prepared.template.axes.items() if name != "framework"}
        by_platform[describe_platform(axes, prepared.template.runtime)] = needs
        answer = needs.model_dump(include={"oldest_cpu", "requires", "failure", "native_files"})
        files.append(FileNeeds(file=candidate.name, tried=True, axes=axes, **answer))
    summary = combine(list(by_platform.values()))
    summary.headline = headline(summary, by_platform)
    summary.files = sorted(files, key=lambda file: not file.tried)
    return ReleaseNeeds(summary, by_platform)


def describe_platform(axes: Mapping[str, str], runtime: Runtime) -> str:
    """Name the runtime's version and the system, leaving out the usual system where there is a version."""
    if runtime.name not in axes:
        return axes["os"]
    system = "" if axes["os"] == DEFAULT_SYSTEM.name else f" on {axes['os']}"
    return f"{runtime.axis.title} {axes[runtime.name]}{system}"


def combine(parts: Sequence[Needs]) -> Needs:
    """Return the answer that holds for all the parts: the newest of their oldest CPUs, and so on."""
    order = [*ARCHES[parts[0].arch].generations, None]
    required = {feature for part in parts for feature in part.requires}
    unclear = {feature for part in parts for feature in part.undetermined}
    cuda = {part.loads_without_cuda for part in parts} - {None}
    answers = {
        "oldest_cpu": max((part.oldest_cpu for part in parts), key=order.index),
        "failure": next((part.failure for part in parts if part.failure), None),
        "native_files": NativeFiles.of_all([part.native_files for part in parts]),
        "requires": oldest_first(required),
        "undetermined": oldest_first(unclear - required),
        "loads_without_cuda": all(cuda) if cuda else None,
        "cells": [cell for part in parts for cell in part.cells],
    }
    return parts[0].model_copy(update=answers)
