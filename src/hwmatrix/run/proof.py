"""Holds what was seen inside a cell against what the cell claims to be."""

import re
from dataclasses import dataclass

from pydantic import JsonValue

from hwmatrix.axes import Runtime
from hwmatrix.axes.cpu import Cpu, parse_cpu
from hwmatrix.axes.cuda import RUNTIME_SONAMES, Cuda, parse_cuda
from hwmatrix.axes.features import decode_cpuid
from hwmatrix.axes.software import parse_os
from hwmatrix.errors import CellError
from hwmatrix.layers import store
from hwmatrix.layers.stack import Stack
from hwmatrix.run.supervision import Job, Recording

Proof = dict[str, JsonValue]

_INSUFFICIENT_DRIVER = 35
_VERSION_COMMANDS: dict[Runtime, str] = {
    "jdk": "java -XX:-UsePerfData -version",
    "python": "python -c 'import sys; print(\"python version\", sys.version.split()[0])'",
}


@dataclass(frozen=True)
class CpuReading:
    """What native/probe_x86_64.c printed."""

    features: frozenset[str]
    cpuinfo: frozenset[str]
    traps: frozenset[str]
    runs: frozenset[str]
    brand: str
    emulated: bool


def read_probe(text: str) -> CpuReading:
    def all_of(key: str) -> list[str]:
        return re.findall(rf"^{key} (.*)", text, re.MULTILINE)

    if not (all_of("cpuid") and all_of("brand") and all_of("traps") + all_of("runs")):
        raise CellError(f"the proof failed: the CPU probe did not run in the cell: {text.strip()[:500]}")
    rows = [[int(number, 16) for number in row.split()] for row in all_of("cpuid")]
    return CpuReading(
        features=decode_cpuid({(leaf, subleaf): registers for leaf, subleaf, *registers in rows}),
        cpuinfo=frozenset(" ".join(all_of("cpuinfo")).split()),
        traps=frozenset(all_of("traps")),
        runs=frozenset(all_of("runs")),
        brand=all_of("brand")[0].strip(),
        emulated=all_of("emulated") == ["yes"],
    )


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
        "model": seen.brand,
        "emulated": bool(cpu.qemu_argument),
        "cpuid": " ".join(sorted(seen.features)),
        "cpuinfo": " ".join(sorted(seen.cpuinfo)),
        "traps": " ".join(sorted(seen.traps)),
    }


def software_job(stack: Stack, axes: dict[str, str]) -> Job:
    """Asks the system, the CUDA libraries and the runtime about themselves, under the mask."""
    cpu = parse_cpu(axes["cpu"])
    script = f"{store.HELPERS}/system-probe-{cpu.arch} && exec {_VERSION_COMMANDS[stack.root.runtime_kind]}"
    return Job(stack, cpu, ["/bin/sh", "-c", script])


def prove_software(runtime: Runtime, axes: dict[str, str], recording: Recording) -> Proof:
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
    if glibc != parse_os(axes["os"]).glibc:
        raise CellError(f"the proof failed: the cell has glibc {glibc}, which is not that of {axes['os']}")
    return {runtime: running, "glibc": glibc, "cuda": _prove_cuda(parse_cuda(axes["cuda"]), output)}


def _prove_cuda(cuda: Cuda, output: str) -> Proof:
    calls = re.findall(r"^(libcuda\S+) (\w+) (-?\d+) ", output, re.MULTILINE)
    answers: Proof = {f"{soname} {function}": int(status) for soname, function, status in calls}
    expected = (
        {f"{RUNTIME_SONAMES[cuda.runtime]} cudaGetDeviceCount": _INSUFFICIENT_DRIVER} if cuda.runtime else {}
    )
    if answers != expected:
        raise CellError(
            f"the proof failed: with `cuda: {cuda.name}` CUDA should answer {expected}, not {answers}"
        )
    return answers
