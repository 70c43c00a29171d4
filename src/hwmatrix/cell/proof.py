"""Holds what was seen inside a cell against what the cell claims to be."""

import re
import string
from collections.abc import Mapping

from pydantic import JsonValue

from hwmatrix.axes.cuda import DRIVER_SONAME, RUNTIME_SONAMES, Cuda, parse_cuda
from hwmatrix.cell.recording import Recording
from hwmatrix.cell.stack import LayerStack
from hwmatrix.cell.supervision import Job
from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Cpu
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.isa.probe import read_probe
from hwmatrix.layers import paths
from hwmatrix.masks.mask import Mask
from hwmatrix.quirks.quirk import Quirk, read_readings
from hwmatrix.runtimes.registry import runtime_of
from hwmatrix.runtimes.system_runtime import SYSTEM

Proof = dict[str, JsonValue]

_SUCCESS, _INSUFFICIENT_DRIVER, _NO_DEVICE = 0, 35, 100


def prove_cpu(mask: Mask, cpu: Cpu, probe: str) -> Proof:
    """Return what the probe saw. Raise CellError if that is not the CPU that the cell names."""
    seen = read_probe(probe)
    if problems := mask.problems(cpu, seen):
        raise CellError(f"the proof failed: the CPU mask does not hold for {cpu.name}: {'; '.join(problems)}")
    return {
        "model": seen.model,
        "emulated": mask.emulates,
        "cpuid": " ".join(sorted(seen.features)),
        "cpuinfo": " ".join(sorted(seen.cpuinfo)),
        "traps": " ".join(sorted(seen.traps)),
    }


def prove_quirk(quirk: Quirk, probe: str) -> dict[str, str]:
    """Return what the probe saw of the quirk. Raise CellError if the cell did not have it."""
    seen = quirk.observe(read_readings(probe))
    if wrong := [fact for fact, value in quirk.expected.items() if seen[fact] != value]:
        problems = (f"{fact}: '{seen[fact]}' and not '{quirk.expected[fact]}'" for fact in wrong)
        raise CellError(f"the proof failed: the quirk {quirk.name} does not hold: {'; '.join(problems)}")
    return seen


def prove_launch(job: Job, probe: str) -> Proof:
    """Prove the CPU and the quirk of one launch, from the probe that ran just before its command."""
    proof: Proof = {"cpu": prove_cpu(job.stack.mask, job.cpu, probe)}
    if seen := prove_quirk(job.stack.quirk, probe):
        proof["quirk"] = dict(seen)
    return proof


def known_leak(mask: Mask, cpu: Cpu, probe: str) -> str | None:
    """Say why a pass would prove nothing, if the mask holds only in part."""
    return mask.known_leak(cpu, read_probe(probe))


def software_job(stack: LayerStack, axes: dict[str, str]) -> Job:
    """Asks the system, the CUDA libraries and the runtime about themselves, under the mask."""
    cpu = parse_cpu(axes["cpu"])
    probe = f"system-probe-{'' if stack.root.system.manifest.glibc else 'musl-'}{cpu.arch.qemu_name}"
    return Job(stack, cpu, [f"{paths.HELPERS}/{probe}", *stack.runtime.version_command])


def prove_software(
    stack: LayerStack, axes: dict[str, str], cuda_errors: Mapping[str, int], recording: Recording
) -> Proof:
    prove_cpu(stack.mask, parse_cpu(axes["cpu"]), recording.probe)
    output, version = recording.observation.output, _prove_runtime(stack, axes, recording)
    libc = re.search(r"^(glibc|musl) (\S+)", output, re.MULTILINE)
    if not libc or libc[0] != str(stack.root.system.manifest.libc):
        seen = libc[0] if libc else "an unknown C library"
        raise CellError(f"the proof failed: the cell has {seen}, which is not that of {axes['os']}")
    return {
        **version,
        libc[1]: libc[2],
        "cuda": _prove_cuda(parse_cuda(axes["cuda"]), cuda_errors, output),
    }


def is_too_old_for_runtime(axes: Mapping[str, str]) -> bool:
    """Say whether a cell has conda-forge's Python or JDK on an x86 CPU without SSE3, which those assume."""
    cpu, runtime = parse_cpu(axes["cpu"]), runtime_of(axes)
    is_from_conda = runtime.has_versions and runtime.version_in(axes) != SYSTEM
    return is_from_conda and "sse2" in cpu.features and "pni" not in cpu.features


def _prove_runtime(stack: LayerStack, axes: Mapping[str, str], recording: Recording) -> Proof:
    """Hold the running version against the cell's. A letter after it, as in 3.14t, names a kind of build."""
    runtime, output = stack.runtime, recording.observation.output
    asked = runtime.version_in(axes)
    is_illegal = any(death.signal == "SIGILL" for death in recording.observation.deaths)
    if is_illegal and not recording.trouble and is_too_old_for_runtime(axes):
        return {}  # A scenario that does not start the runtime can still run.
    if asked == SYSTEM:  # Its packages were chosen for the version that its layer records.
        (asked,) = (package.version for package in stack.root.runtime.manifest.packages.values())
    found = re.search(r'^\w+ version "?(?:1\.(?=[6-8]\.))?([0-9][0-9._]*)([a-z]\b)?', output, re.MULTILINE)
    if recording.trouble or recording.observation.exit_code != 0 or (asked and not found):
        why = recording.trouble or "\n".join(output.strip().splitlines()[-4:])
        what = f"{runtime.name} {asked}" if asked else axes["os"]
        raise CellError(f"the proof failed: {what} does not start on {axes['cpu']}: {why}")
    if not found or not asked:
        return {}
    numbers, letter = found[1].replace("_", "."), found[2] or ""
    asked_numbers = asked.rstrip(string.ascii_lowercase)
    if not f"{numbers}.".startswith(f"{asked_numbers}.") or asked != asked_numbers + letter:
        raise CellError(f"the proof failed: the cell has {runtime.name} {numbers}{letter}, not {asked}")
    return {runtime.name: numbers + letter}


def _prove_cuda(cuda: Cuda, errors: Mapping[str, int], output: str) -> Proof:
    calls = re.findall(r"^(libcuda\S+) (cuInit|cudaGetDeviceCount) (-?\d+)$", output, re.MULTILINE)
    answers: Proof = {f"{soname} {function}": int(status) for soname, function, status in calls}
    expected = _expected_answers(cuda, errors)
    if answers != expected:
        raise CellError(
            f"the proof failed: with `cuda: {cuda.name}` CUDA should answer {expected}, not {answers}"
        )
    return answers | ({"simulated": True} if cuda.driver == "simulated" else {})


def _expected_answers(cuda: Cuda, errors: Mapping[str, int]) -> dict[str, int]:
    """A library that should be out of reach has no entry."""
    if cuda.driver == "simulated":
        initialised, counted = errors.get("cuInit", _SUCCESS), errors.get("cudaGetDeviceCount", _SUCCESS)
        runtimes = list(RUNTIME_SONAMES.values())
    else:
        initialised = counted = {None: _INSUFFICIENT_DRIVER, "driver": _NO_DEVICE, "gpu": _SUCCESS}[
            cuda.driver
        ]
        runtimes = [RUNTIME_SONAMES[cuda.runtime]] if cuda.runtime else []
    expected = {f"{DRIVER_SONAME} cuInit": initialised} if cuda.driver else {}
    return expected | {f"{soname} cudaGetDeviceCount": counted for soname in runtimes}
