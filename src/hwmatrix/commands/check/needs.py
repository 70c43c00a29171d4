"""Finds what one package needs: the oldest CPU, the features, the runtime's versions, and CUDA."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Literal

from pydantic import BaseModel

from hwmatrix.commands.ad_hoc.cpu_features import features_between, oldest_first, removable_groups, without
from hwmatrix.commands.ad_hoc.harness import CellTemplate, answered, passed, ran
from hwmatrix.commands.ad_hoc.packages import PreparedPackage
from hwmatrix.commands.check.native_files import NativeFiles, survey
from hwmatrix.commands.scan.package import CUDA_LIBRARY
from hwmatrix.diagnose.logs.cause import NOT_THE_CPU
from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.results import CellResult, Diagnosis, Kind

_CPU_KINDS = (Kind.ILLEGAL_INSTRUCTION, Kind.CPU_CHECK)
_SYSTEM_LIBRARY = re.compile(r"lib[cm]\.so|ld-linux|ld-musl")


class FileNeeds(BaseModel):
    """What one file of a release needs, or why it was not tried."""

    file: str
    tried: bool
    reason: str = ""
    axes: dict[str, str] = {}
    """The version of the runtime, and the system, that it was tried on."""
    oldest_cpu: str | None = None
    requires: list[str] = []
    failure: Diagnosis | None = None
    native_files: NativeFiles = NativeFiles()


class Needs(BaseModel):
    """The answer of `check` for one package. Its fields are the keys that `--json` prints."""

    version: Literal[1] = 1
    package: str
    arch: str
    headline: str = ""
    """The first line of the answer in words."""
    evidence: str
    import_only: bool
    """Whether nothing of the package was called, so that code which it loads later was not tried."""
    oldest_cpu: str | None = None
    """The oldest CPU on which the program passes. `native_files` tells how much that program loaded."""
    failure: Diagnosis | None = None
    """Why it fails even on the newest CPU, unless that is for lack of a CPU feature."""
    native_files: NativeFiles = NativeFiles()
    requires: list[str] = []
    undetermined: list[str] = []
    """The features without which something else fails first, such as the runtime."""
    jdks: list[str] = []
    """The versions of the runtime that work, for a package that any version of it can load."""
    loads_without_cuda: bool | None = None
    files: list[FileNeeds] = []
    """Each file of the package. The answers above are those that hold for all that were tried."""
    cells: list[CellResult] = []


def find_needs(prepared: PreparedPackage, import_only: bool) -> Needs:
    """Run a package on each generation of CPU, and then on whatever else narrows down the answer."""
    template, package, arch = prepared.template, prepared.installed.package, prepared.platform.arch
    cpus = arch.generations
    found = Needs(
        package=package.framework, arch=arch.name, evidence=prepared.evidence, import_only=import_only
    )
    axis = template.runtime.name
    versions = () if prepared.installed.runtime_version else package.support.runtime_versions

    by_version = _try_runtime_versions(template, versions, arch)
    if working := list(filter(passed, by_version)):
        template = template.with_axes({axis: working[-1].axes[axis]})
    by_cpu = _try_cpus(template, cpus)
    others = by_version
    found.loads_without_cuda = True if any(map(passed, by_cpu + by_version)) else None
    if not found.loads_without_cuda and (state := _cuda_state_wanted(by_cpu[-1], package.name)):
        found.loads_without_cuda = False
        with_cuda = template.with_axes({"cuda": state})
        if passed(newest := with_cuda.run({"cpu": cpus[-1]})):
            template, without_cuda = with_cuda, by_cpu[-1]
            by_cpu = [*_try_cpus(template, cpus[:-1]), newest]
            by_version = _try_runtime_versions(template, versions, arch)
            others = [*others, without_cuda, *by_version]

    found.oldest_cpu = oldest_working_cpu(by_cpu)
    found.jdks = [cell.axes[axis] for cell in by_version if passed(cell)]
    by_feature = _find_required_features(template, found, by_cpu, arch)
    found.cells = list({cell.id: cell for cell in (*by_cpu, *others, *by_feature)}.values())
    found.failure = failure_apart_from_the_cpu(by_cpu[-1])
    found.native_files = survey(prepared, found.cells)
    return found


def failure_apart_from_the_cpu(cell: CellResult) -> Diagnosis | None:
    """Return the diagnosis of a failed cell, unless it says that the CPU lacks something."""
    diagnosis = cell.diagnosis
    if passed(cell) or diagnosis is None:
        return None
    is_trap = diagnosis.advice == NOT_THE_CPU
    return diagnosis if is_trap or diagnosis.kind not in _CPU_KINDS else None


def oldest_working_cpu(by_cpu: Sequence[CellResult]) -> str | None:
    """Given a cell for each generation, oldest first, return the CPU from which all newer ones pass."""
    working = list(takewhile(passed, reversed(by_cpu)))
    return working[-1].axes["cpu"] if working else None


def _require_answers(cells: list[CellResult]) -> list[CellResult]:
    """Raise an error for a cell that did not run to its end, since it says nothing about the machine."""
    for cell in cells:
        if not answered(cell):
            raise CellError(f"there is no answer for {cell.id.partition('__')[2]}: {cell.reason}")
    return cells


def _try_cpus(template: CellTemplate, cpus: Sequence[str]) -> list[CellResult]:
    return _require_answers(template.run_all([{"cpu": cpu} for cpu in cpus]))


def _try_runtime_versions(template: CellTemplate, versions: Sequence[str], arch: Arch) -> list[CellResult]:
    """Run each version on the newest CPU. The host stands in for it if it can, being many times as fast."""
    newest = arch.generations[-1]
    cpu = "host" if arch.is_host and not features_between("host", newest) else newest
    available = [version for version in versions if _is_published(template, version, arch)]
    return _require_answers(template.run_all([{"cpu": cpu, template.runtime.name: v} for v in available]))


def _is_published(template: CellTemplate, runtime_version: str, arch: Arch) -> bool:
    try:
        template.runtime.layer(template.harness.layers, runtime_version, arch)
    except NotPublishedError:
        return False
    return True


def _cuda_state_wanted(cell: CellResult, package_name: str) -> str | None:
    """Return the CUDA state that may cure a cell, if it failed for lack of CUDA."""
    diagnosis = cell.diagnosis
    library = (diagnosis.library or "") if diagnosis and diagnosis.kind is Kind.MISSING_LIBRARY else ""
    if not (CUDA_LIBRARY.match(library) or (diagnosis and diagnosis.kind is Kind.CUDA_DRIVER)):
        return None
    major = re.search(r"(?:cudart\.so\.|cuda|-cu)(1[123])", f"{library} {package_name}")
    return f"driver+runtime@{major[1] if major else 12}"


def _find_required_features(
    template: CellTemplate, found: Needs, by_cpu: Sequence[CellResult], arch: Arch
) -> list[CellResult]:
    """Fill in `requires` and `undetermined`, and return the further cells that this took.

    A run shows only its first fault, so each feature of the oldest CPU is also taken away in turn.
    """
    required = {feature for cell in by_cpu if (feature := _faulted_on(cell))}
    cpu = found.oldest_cpu
    if not cpu:
        found.requires = oldest_first(required)
        return []
    required &= parse_cpu(cpu).features
    groups = [group for group in removable_groups(arch.generations[0], cpu) if not required.issuperset(group)]
    cells = template.run_all([{"cpu": without(cpu, group)} for group in groups])
    unclear: set[str] = set()
    for group, cell in zip(groups, cells, strict=True):
        if passed(cell):
            continue
        unclear.update(group)
        if not answered(cell) or _faulted_outside_the_package(template, cell):
            continue
        # QEMU ties the AVX form of an instruction to the SSE form, so a fault may name another feature.
        if fault := _faulted_on(cell):
            required.update({fault}.intersection(group))
        elif len(group) == 1:
            required.update(group)
    found.requires, found.undetermined = oldest_first(required), oldest_first(unclear - required)
    return list(filter(ran, cells))


def _faulted_on(cell: CellResult) -> str | None:
    """Return the CPU feature that a cell failed for lack of, if its diagnosis names one."""
    diagnosis = cell.diagnosis
    return diagnosis.feature if diagnosis and diagnosis.kind in _CPU_KINDS else None


def _faulted_outside_the_package(template: CellTemplate, cell: CellResult) -> bool:
    """Say whether glibc or the runtime crashed. They may assume a feature that no real CPU lacks alone."""
    diagnosis, support = cell.diagnosis, template.runtime.package_support
    if not diagnosis or diagnosis.kind is not Kind.ILLEGAL_INSTRUCTION:
        return False
    library, own = diagnosis.library, support.runtime_binaries if support else ()
    return not library or bool(_SYSTEM_LIBRARY.match(library)) or library.startswith(own)
