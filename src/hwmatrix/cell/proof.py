"""Holds what was seen inside a cell against what the cell claims to be."""

import re
from collections.abc import Mapping

from pydantic import JsonValue

from hwmatrix.axes import Runtime
from hwmatrix.axes.cuda import DRIVER_SONAME, RUNTIME_SONAMES, Cuda, parse_cuda
from hwmatrix.cell.probe import read_probe
from hwmatrix.cell.recording import Recording
from hwmatrix.cell.stack import LayerStack
from hwmatrix.cell.supervision import Job
from hwmatrix.errors import CellError
from hwmatrix.isa.cpu import Cpu, parse_cpu
from hwmatrix.layers import store

Proof = dict[str, JsonValue]

_SUCCESS, _INSUFFICIENT_DRIVER, _NO_DEVICE = 0, 35, 100
_VERSION_COMMANDS: dict[Runtime, str] = {
    "jdk": "java -Xint -XX:+UseSerialGC -XX:-UsePerfData -version",
    "python": "python -c 'import sys; print(\"python version\", sys.version.split()[0])'",
}


def prove_cpu(cpu: Cpu, probe: str) -> Proof:
    seen = read_probe(probe)
    if cpu.qemu_argument:
        problems = {
            "CPUID has": seen.features - cpu.features,
            "CPUID lacks": cpu.features - seen.features,
            "/proc/cpuinfo has": seen.cpuinfo - cpu.features,
            "/proc/cpuinfo lacks": cpu.features - seen.cpuinfo,
            "no trap on instructions of": seen.runs - cpu.features,
        }
        found = [f"{what} {' '.join(sorted(features))}" for what, features in problems.items() if features]
        if not seen.emulated:
            found.insert(0, "the probe ran outside QEMU")
        if found:
            raise CellError(
                f"the proof failed: the CPU mask does not hold for {cpu.name}: {'; '.join(found)}"
            )
    return {
        "model": seen.model,
        "emulated": bool(cpu.qemu_argument),
        "cpuid": " ".join(sorted(seen.features)),
        "cpuinfo": " ".join(sorted(seen.cpuinfo)),
        "traps": " ".join(sorted(seen.traps)),
    }


def known_leak(cpu: Cpu, probe: str) -> str | None:
    """Under a mask that holds only in part, a crash is still real, but a pass is not."""
    if cpu.qemu_argument and read_probe(probe).runs_shlx and "bmi2" not in cpu.features:
        return (
            f"QEMU lets SHLX, SHRX, SARX and BZHI run on {cpu.name}, so that it did not crash proves nothing;"
            " take BMI1 away too: -bmi1,-bmi2"
        )
    return None


def software_job(stack: LayerStack, axes: dict[str, str]) -> Job:
    """Asks the system, the CUDA libraries and the runtime about themselves, under the mask."""
    cpu = parse_cpu(axes["cpu"])
    script = f"{store.HELPERS}/system-probe-{cpu.arch} && exec {_VERSION_COMMANDS[stack.root.runtime_kind]}"
    return Job(stack, cpu, ["/bin/sh", "-c", script])


def prove_software(
    stack: LayerStack, axes: dict[str, str], cuda_errors: Mapping[str, int], recording: Recording
) -> Proof:
    runtime = stack.root.runtime_kind
    prove_cpu(parse_cpu(axes["cpu"]), recording.probe)
    output = recording.observation.output
    version = re.search(r'^\w+ version "?(?:1\.(?=[6-8]\.))?([0-9][0-9._]*)', output, re.MULTILINE)
    if recording.trouble or recording.observation.exit_code != 0 or not version:
        why = recording.trouble or "\n".join(output.strip().splitlines()[-4:])
        raise CellError(f"the proof failed: {runtime} {axes[runtime]} does not start on {axes['cpu']}: {why}")
    running = version[1].replace("_", ".")
    if not f"{running}.".startswith(f"{axes[runtime]}."):
        raise CellError(f"the proof failed: the cell has {runtime} {running}, not {axes[runtime]}")

    glibc = re.findall(r"^glibc (\S+)", output, re.MULTILINE)[0]
    if glibc != stack.root.system.manifest.glibc:
        raise CellError(f"the proof failed: the cell has glibc {glibc}, which is not that of {axes['os']}")
    return {
        runtime: running,
        "glibc": glibc,
        "cuda": _prove_cuda(parse_cuda(axes["cuda"]), cuda_errors, output),
    }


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
