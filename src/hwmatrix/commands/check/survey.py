"""The questions that `check` answers, and the cells that answer each."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pydantic import BaseModel

from hwmatrix.commands.check.lab import Experiment, Lab, passed, ran
from hwmatrix.commands.check.ladder import by_age, features_between, removable, without
from hwmatrix.commands.check.preparation import prepare
from hwmatrix.commands.check.subject import Subject
from hwmatrix.commands.scan.package import CUDA_LIBRARY
from hwmatrix.errors import CellError, HwmatrixError, NotPublishedError
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.isa.registry import ARCHES
from hwmatrix.results import CellResult, Kind
from hwmatrix.runtimes.jvm.jdk import jdk_layer

JDKS = ("8", "11", "17", "21")
_CPU_KINDS = (Kind.ILLEGAL_INSTRUCTION, Kind.CPU_CHECK)


class Survey(BaseModel):
    version: Literal[1] = 1
    package: str
    arch: str
    evidence: str
    import_only: bool
    """Nothing of the package was called, so code that it loads or picks later was not tried."""
    oldest_cpu: str | None = None
    requires: list[str] = []
    undetermined: list[str] = []
    """Features without which something else fails first, such as the runtime."""
    jdks: list[str] = []
    loads_without_cuda: bool | None = None
    cells: list[CellResult] = []


def survey(lab: Lab, subject: Subject, code: str | None, arch: str) -> Survey:
    experiment, subject, evidence = prepare(lab, subject, code, arch)
    found = Survey(package=subject.framework, arch=arch, evidence=evidence, import_only=code is None)
    ladder = ARCHES[arch].generations

    jdks, works = _try_jdks(experiment, arch) if subject.runtime == "jdk" else ([], [])
    experiment = _changed(experiment, "jdk", works[-1]) if works else experiment
    rungs = _answered(experiment.run_all([{"cpu": cpu} for cpu in ladder]))
    found.loads_without_cuda = True if any(map(passed, rungs + jdks)) else None
    others = jdks
    if not found.loads_without_cuda and (state := _cuda_wanted(rungs[-1], subject)):
        found.loads_without_cuda = False
        with_cuda = _changed(experiment, "cuda", state)
        if passed(top := with_cuda.run({"cpu": ladder[-1]})):
            others = [*others, rungs[-1]]
            experiment = with_cuda
            rungs = [*_answered(experiment.run_all([{"cpu": cpu} for cpu in ladder[:-1]])), top]
            jdks, works = _try_jdks(experiment, arch) if jdks else ([], [])
            others += jdks

    failed = [number for number, rung in enumerate(rungs) if not passed(rung)]
    oldest = max(failed, default=-1) + 1
    found.oldest_cpu, found.jdks = ladder[oldest] if oldest < len(ladder) else None, works
    removals = _find_requirements(experiment, found, rungs)
    found.cells = list({cell.id: cell for cell in (*rungs, *others, *removals)}.values())
    return found


def _changed(experiment: Experiment, axis: str, value: str) -> Experiment:
    return replace(experiment, axes={**experiment.axes, axis: value})


def _answered(cells: list[CellResult]) -> list[CellResult]:
    """A cell that did not run to its end says nothing about the CPU or the JDK."""
    for cell in cells:
        if not ran(cell) or cell.exit_code is None:
            raise CellError(f"there is no answer for {cell.id.partition('__')[2]}: {cell.reason}")
    return cells


def _try_jdks(experiment: Experiment, arch: str) -> tuple[list[CellResult], list[str]]:
    """On the host where it has all that the top rung has, since that is many times as fast."""
    top = ARCHES[arch].generations[-1]
    lacks = not ARCHES[arch].is_host or features_between("host", top)
    available = [jdk for jdk in JDKS if _is_published(experiment.lab, jdk, arch)]
    cells = _answered(
        experiment.run_all([{"cpu": top if lacks else "host", "jdk": jdk} for jdk in available])
    )
    return cells, [cell.axes["jdk"] for cell in cells if passed(cell)]


def _is_published(lab: Lab, jdk: str, arch: str) -> bool:
    try:
        jdk_layer(lab.layers, jdk, ARCHES[arch])
    except NotPublishedError:
        return False
    return True


def _cuda_wanted(cell: CellResult, subject: Subject) -> str | None:
    """The state that may cure the cell, if it failed for want of CUDA."""
    diagnosis = cell.diagnosis
    library = (diagnosis.library or "") if diagnosis and diagnosis.kind is Kind.MISSING_LIBRARY else ""
    if not (CUDA_LIBRARY.match(library) or (diagnosis and diagnosis.kind is Kind.CUDA_DRIVER)):
        return None
    major = re.search(r"(?:cudart\.so\.|cuda|-cu)(1[123])", f"{library} {subject.name}")
    return f"driver+runtime@{major[1] if major else 12}"


def _find_requirements(
    experiment: Experiment, found: Survey, rungs: Sequence[CellResult]
) -> list[CellResult]:
    """A run shows only its first fault. So each feature of the oldest CPU is also taken away in turn."""
    shown = {feature for rung in rungs if (feature := _faulted_on(rung))}
    cpu = found.oldest_cpu
    if cpu:
        shown &= parse_cpu(cpu).features
    groups = (
        [g for g in removable(ARCHES[found.arch].generations[0], cpu) if not shown.issuperset(g)]
        if cpu
        else []
    )
    cells = experiment.run_all([{"cpu": without(cpu or "", group)} for group in groups])
    unclear: set[str] = set()
    for group, cell in zip(groups, cells, strict=True):
        if not ran(cell) or cell.exit_code is None or _is_not_its_own_fault(cell):
            unclear.update(group)
        elif not passed(cell):
            unclear.update(group)
            # A fault on another feature is QEMU's doing: it ties the AVX form of an instruction to SSE's.
            fault = _faulted_on(cell)
            shown.update({fault}.intersection(group) if fault else group if len(group) == 1 else ())
    found.requires, found.undetermined = by_age(shown), by_age(unclear - shown)
    return list(filter(ran, cells))


def _faulted_on(cell: CellResult) -> str | None:
    diagnosis = cell.diagnosis
    return diagnosis.feature if diagnosis and diagnosis.kind in _CPU_KINDS else None


def _is_not_its_own_fault(cell: CellResult) -> bool:
    """No real CPU lacks just this feature, so glibc and the runtime may take it for granted."""
    diagnosis = cell.diagnosis
    if not diagnosis or diagnosis.kind is not Kind.ILLEGAL_INSTRUCTION:
        return False
    return not diagnosis.library or bool(
        re.match(r"lib(c|m|jvm)\.so|ld-linux|(lib)?python3", diagnosis.library)
    )


def regressions(new: Survey, old: Survey) -> list[str]:
    """All that `new` needs and `old` did not."""
    if not old.oldest_cpu:
        if not new.oldest_cpu:
            raise HwmatrixError("neither works on any CPU that was tried, so they cannot be compared")
        return []
    if not new.oldest_cpu:
        cuda = new.loads_without_cuda is False
        return [
            "CUDA"
            if cuda
            else f"something that {ARCHES[new.arch].generations[-1]} with no CUDA does not offer"
        ]
    ladder, found = ARCHES[new.arch].generations, []
    if (later := ladder.index(new.oldest_cpu) - ladder.index(old.oldest_cpu)) > 0:
        found.append(f"{new.oldest_cpu} rather than {old.oldest_cpu}")
    added = [feature for feature in new.requires if feature not in old.requires + old.undetermined]
    if added and later >= 0:
        found.append(" ".join(added))
    if lost := [jdk for jdk in old.jdks if jdk not in new.jdks]:
        found.append(f"a JDK other than {' or '.join(lost)}")
    if old.loads_without_cuda and not new.loads_without_cuda:
        found.append("CUDA")
    return found
