"""The diagnosis of one run of a reproducer."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hwmatrix.cell.observation import Death, Observation
from hwmatrix.diagnose.logs import weighing
from hwmatrix.diagnose.logs.cause import Cause, cause_of_crash, cause_of_sign, plain_cause
from hwmatrix.diagnose.logs.crash import Crash, file_name, read_crash
from hwmatrix.diagnose.logs.reading import log_of
from hwmatrix.diagnose.logs.weighing import Sign
from hwmatrix.isa.instruction import decode
from hwmatrix.results import Diagnosis

_LIMITS = {
    "timeout": ("timeout", "It was stopped at its time-out."),
    "memory": ("out-of-memory", "It was stopped at its memory limit."),
    "processes": ("unknown", "It was stopped at its limit on processes and threads."),
    "output": ("unknown", "It was stopped at its limit on output."),
}
_PID = re.compile(r"^#.*\bpid=(\d+)", re.MULTILINE)
_HEADER_CHARACTERS = 3000


@dataclass(frozen=True)
class Fault:
    """One process's abnormal end."""

    signal: str
    """The signal that caused it: SIGILL for a process that caught that signal and then aborted."""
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


class _Output:
    def __init__(self, output: str) -> None:
        self.text = log_of(output).text
        self.signs = weighing.find_signs(self.text)

    def last_words(self, signal: str) -> Cause | None:
        sign = weighing.last_words(self.signs, self.text, signal, len(self.text))
        return cause_of_sign(sign) if sign else None


def diagnose(observation: Observation) -> Findings:
    """For a run that did not pass. Only the supervisor and crash files can show a fault: output can lie."""
    output = _Output(observation.output)
    reports = {_pid(text) or name: text for name, text in observation.crash_files.items()}
    deaths = sorted(observation.deaths, key=lambda death: not death.is_main)
    faults = [_fault(death, reports.pop(death.pid, ""), output, observation.arch) for death in deaths]
    # A runtime that is told not to dump core exits with 1 after it has written its crash file.
    faults += [
        _fault(None, report, output, observation.arch)
        for report in reports.values()
        if (header := _header(report)) and header.signal
    ]

    if observation.limit:
        return Findings(faults, _diagnosis(plain_cause(*_LIMITS[observation.limit])))
    if faults:
        told = (fault.diagnosis for fault in faults if fault.diagnosis.kind != "unknown")
        return Findings(faults, next(told, faults[0].diagnosis))
    return Findings(faults, _diagnosis(_from_output(output, observation.exit_code)))


def _diagnosis(cause: Cause) -> Diagnosis:
    return Diagnosis.model_validate(dataclasses.asdict(cause))


def _pid(report: str) -> int | None:
    found = _PID.search(report)
    return int(found[1]) if found else None


def _header(report: str) -> Sign | None:
    """Find the reason that a crash file gives in its header."""
    signs = weighing.find_signs(report[:_HEADER_CHARACTERS])
    return next((sign for sign in signs if sign.role == "death"), None)


def _fault(death: Death | None, report: str, output: _Output, arch: str) -> Fault:
    header = _header(report)
    signal = (header and header.signal) or (death.signal if death else "SIGABRT")
    if header and not header.signal:
        cause = cause_of_sign(header)
    else:
        crash = read_crash(report, 0, len(report), arch) if header else _crash_at(death, arch)
        program = file_name(death.program) if death else header.rule.program if header else None
        cause = output.last_words(signal) or cause_of_crash(signal, crash, program)
        if cause.kind == "heap-corruption":
            cause = dataclasses.replace(
                cause, library=crash.library, offset=crash.offset, symbol=crash.symbol
            )
    return Fault(signal, death.signal if death else None, _diagnosis(cause))


def _crash_at(death: Death | None, arch: str) -> Crash:
    if not death or not (site := death.site):
        return Crash()
    return Crash(
        library=file_name(site.file) if site.file else None,
        offset=hex(site.offset) if site.file and site.offset is not None else None,
        instruction=decode(site.code, arch),
    )


def _from_output(output: _Output, exit_code: int | None) -> Cause:
    signs = [sign for sign in output.signs if not sign.signal]
    own_end = next((sign for sign in signs if sign.role == "death" and sign.kind != "unknown"), None)
    error = weighing.final_error(signs, output.text)
    if exit_code:
        sign = own_end or error or weighing.warning(signs, ours_only=False)
    else:
        sign = weighing.warning(signs, ours_only=False) or error
    return cause_of_sign(sign) if sign else plain_cause("unknown", f"It exited with {exit_code}.")
