"""The diagnosis of one run of a reproducer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from hwmatrix.diagnose import x86
from hwmatrix.diagnose.jvm import JvmCrash, read_hs_err
from hwmatrix.observation import Death, Observation
from hwmatrix.results import Diagnosis, Kind

_LIMITS = {
    "timeout": (Kind.TIMEOUT, "It was stopped at its time-out."),
    "memory": (Kind.OUT_OF_MEMORY, "It was stopped at its memory limit."),
    "processes": (Kind.UNKNOWN, "It was stopped at its limit on processes and threads."),
    "output": (Kind.UNKNOWN, "It was stopped at its limit on output."),
}
_HEAP = re.compile(
    r"^(?:(?:malloc|free|realloc|munmap_chunk)\(\): |double free|corrupted |malloc\w*\(\): ).*", re.M
)
_EXCEPTION = re.compile(r'^(?:Exception in thread "[^"]*" )?([\w.$]+(?:Error|Exception)\b.*)', re.M)


@dataclass(frozen=True)
class Fault:
    """One process's abnormal end."""

    signal: str
    """The cause: SIGILL for a JVM that caught it and then aborted."""
    ended_by: str | None
    """The signal that the process died of, if any."""
    diagnosis: Diagnosis


@dataclass(frozen=True)
class Findings:
    faults: Sequence[Fault]
    """That of the main process first."""
    diagnosis: Diagnosis

    @property
    def signal(self) -> str | None:
        return self.faults[0].signal if self.faults else None


def diagnose(observation: Observation) -> Findings:
    """For a run that did not pass."""
    crashes = [read_hs_err(text) for text in observation.crash_files.values()]
    by_pid = {crash.pid: crash for crash in crashes}
    deaths = sorted(observation.deaths, key=lambda death: not death.is_main)
    faults = [_fault(death, by_pid.get(death.pid), observation.output) for death in deaths]
    # A JVM told not to dump core exits with 1 after its report.
    dead = {death.pid for death in deaths}
    faults += [
        _fault(None, crash, observation.output) for crash in crashes if crash.signal and crash.pid not in dead
    ]

    if observation.limit:
        kind, summary = _LIMITS[observation.limit]
        return Findings(faults, Diagnosis(kind=kind, summary=summary))
    return Findings(faults, faults[0].diagnosis if faults else _from_output(observation))


def _fault(death: Death | None, crash: JvmCrash | None, output: str) -> Fault:
    signal = (crash and crash.signal) or (death.signal if death else "SIGABRT")
    where = f"{crash.library}+{crash.offset}" if crash and crash.library else None
    summary = (
        f"{signal} at {where}"
        if where
        else f"{signal} in {PurePosixPath(death.program).name if death else 'java'}"
    )
    instruction = x86.decode(crash.code) if crash and signal == "SIGILL" else None
    kind = {"SIGILL": Kind.ILLEGAL_INSTRUCTION, "SIGSEGV": Kind.SEGFAULT, "SIGBUS": Kind.SEGFAULT}.get(
        signal, Kind.UNKNOWN
    )
    if instruction:
        summary += f": `{instruction.text}`" + (
            f" needs {instruction.feature}" if instruction.feature else ""
        )
    if signal == "SIGABRT" and (complaint := _HEAP.search(output)):
        kind, summary = Kind.HEAP_CORRUPTION, f"glibc found the heap corrupted: {complaint[0]}"
    diagnosis = Diagnosis(
        kind=kind,
        summary=summary,
        feature=instruction.feature if instruction else None,
        instruction=instruction.text if instruction else None,
        library=crash.library if crash else None,
        offset=crash.offset if crash else None,
        symbol=crash.symbol if crash else None,
    )
    return Fault(signal, death.signal if death else None, diagnosis)


def _from_output(observation: Observation) -> Diagnosis:
    if observation.exit_code and (thrown := _EXCEPTION.findall(observation.output)):
        return Diagnosis(kind=Kind.EXCEPTION, summary=thrown[-1][:300])
    if "Could not find cuda drivers" in observation.output:
        summary = "TensorFlow could not load the CUDA runtime, and fell back to the CPU."
        return Diagnosis(kind=Kind.MISSING_LIBRARY, summary=summary, library="libcudart")
    return Diagnosis(kind=Kind.UNKNOWN, summary=f"It exited with {observation.exit_code}.")
