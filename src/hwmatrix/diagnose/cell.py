"""Diagnoses one run of a reproducer."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hwmatrix.base.text import join_words
from hwmatrix.cell.observation import Death, Observation
from hwmatrix.diagnose.logs import weighing
from hwmatrix.diagnose.logs.cause import Cause, cause_of_death, cause_of_sign, plain_cause
from hwmatrix.diagnose.logs.crash import Crash, file_name, read_crash
from hwmatrix.diagnose.logs.reading import log_of
from hwmatrix.diagnose.logs.signs import Sign, find_signs
from hwmatrix.isa.instruction import decode
from hwmatrix.results import Diagnosis, Frame, Kind
from hwmatrix.runtimes.registry import RUNTIMES

_LIMITS = {
    "timeout": ("timeout", "It was stopped at its time-out."),
    "memory": ("out-of-memory", "It was stopped at its memory limit."),
    "processes": ("unknown", "It was stopped at its limit on processes and threads."),
    "output": ("unknown", "It was stopped at its limit on output."),
}
_FAILED_CLASS = re.compile(r"(?m)^java\.lang\.LinkageError: cannot initialise ([\w.$]+):")
"""How the scenario `loads` of a jar names the class that failed."""
_PID = re.compile(r"^#.*\bpid=(\d+)", re.MULTILINE)
_HEADER_CHARACTERS, _SUMMARY_CHARACTERS = 3000, 400
_TESTS_READ = 50
_FACTS_OF_CALLS = {"clone3": "refused-thread", "mmap": "refused-code"}
_TRIED_FIRST = {"faccessat2", "close_range"}
"""Almost every program makes these calls, so their refusal explains no message."""
_TRIED_BY_GLIBC = "rseq"
"""Every thread makes this call as it starts, and does without."""


@dataclass(frozen=True)
class Fault:
    """One process's abnormal end."""

    signal: str
    """The signal that caused it: SIGILL for a process that caught that signal and then aborted."""
    ended_by: str | None
    """The signal that the process died of, if any."""
    diagnosis: Diagnosis
    tests: Sequence[str] = ()
    """The tests of a suite that may have caused it."""
    is_main: bool = False
    is_disguised: bool = False
    """Whether the process caught it and exited with no crash file, so that it looks like a plain exit."""


@dataclass(frozen=True)
class Findings:
    faults: Sequence[Fault]
    """The fault of the main process comes first."""
    diagnosis: Diagnosis

    @property
    def signal(self) -> str | None:
        return self.faults[0].signal if self.faults else None


def diagnose(observation: Observation) -> Findings:
    """Diagnose a failed run. Output can lie, so only the supervisor and crash files can show a fault."""
    found, suite = _diagnose_output(observation), observation.suite
    if found.faults or observation.limit or suite.crashed_ids or not suite.failures:
        return found
    return Findings((), _diagnose_tests(observation))


def _diagnose_tests(observation: Observation) -> Diagnosis:
    """Diagnose failed tests from their own reports, since the output also has handled exceptions."""
    failures = observation.suite.failures
    reports = (observation.of_report(each.traceback) for each in failures[:_TESTS_READ])
    own = (_diagnose_output(each).diagnosis for each in reports)
    if telling := next((each for each in own if each.kind not in (Kind.EXCEPTION, Kind.UNKNOWN)), None):
        return telling
    summary = f"The test {failures[0].test} failed: {failures[0].message}".rstrip(": ")
    return _diagnosis(plain_cause("exception", summary[:_SUMMARY_CHARACTERS]))


def _diagnose_output(observation: Observation) -> Findings:
    text = log_of(observation.output).text
    signs = find_signs(text, facts_of(observation))
    reports = {_pid(text) or name: text for name, text in observation.crash_files.items()}
    deaths = sorted(observation.deaths, key=lambda death: not death.is_main)
    faults = [_fault(death, reports.pop(death.pid, ""), text, signs, observation) for death in deaths]
    # A runtime that is told not to dump core exits with 1 after it has written its crash file.
    faults += [
        _fault(None, report, text, signs, observation)
        for report in reports.values()
        if (header := _header(report)) and header.signal
    ]

    if observation.limit:
        return Findings(faults, _diagnosis(plain_cause(*_LIMITS[observation.limit])))
    if faults:
        told = (fault.diagnosis for fault in faults if fault.diagnosis.kind != "unknown")
        return Findings(faults, next(told, faults[0].diagnosis))
    cause = _from_output(text, signs, observation.exit_code)
    return Findings(faults, _diagnosis(_with_refusals(cause, observation)))


def facts_of(observation: Observation) -> set[str]:
    """List what the rules may know about a cell besides its output. logs/rules.toml explains them."""
    calls = {each.call for each in observation.refusals if each.error == "EPERM"}
    return {
        *observation.quirk.split("+"),
        *(_FACTS_OF_CALLS.get(call, "refused-rare-call") for call in calls - _TRIED_FIRST),
    }


def _with_refusals(cause: Cause, observation: Observation) -> Cause:
    """Name the calls that the kernel refused, if the output points to them or a process gave up at one."""
    fatal = [each for each in observation.refusals if each.was_fatal]
    if fatal and cause.kind == Kind.UNKNOWN:
        cause = plain_cause(Kind.REFUSED_SYSTEM_CALL, cause.summary)
    refusals = fatal or [each for each in observation.refusals if each.call != _TRIED_BY_GLIBC]
    if cause.kind != Kind.REFUSED_SYSTEM_CALL or not refusals:
        return cause
    by_error = (
        f"{join_words(each.call for each in refusals if each.error == error)} with {error}"
        for error in dict.fromkeys(each.error for each in refusals)
    )
    return dataclasses.replace(
        cause, summary=f"The kernel refused {', and '.join(by_error)}. {cause.summary}"
    )


def _with_full_shared_memory(cause: Cause, signal: str, observation: Observation) -> Cause:
    """Explain a bus error that came while /dev/shm was full. A mapping gets each page on first use."""
    if signal != "SIGBUS" or not any(each.error == "ENOSPC" for each in observation.refusals):
        return cause
    summary = f"/dev/shm was full, so shared memory could not get a page: {cause.summary}"
    advice = "Give /dev/shm more room; for Docker, pass --shm-size."
    return dataclasses.replace(cause, kind=Kind.RESOURCE_LIMIT, summary=summary, advice=advice)


def _diagnosis(cause: Cause) -> Diagnosis:
    return Diagnosis.model_validate(dataclasses.asdict(cause))


def _pid(report: str) -> int | None:
    found = _PID.search(report)
    return int(found[1]) if found else None


def _header(report: str) -> Sign | None:
    """Find the reason that a crash file gives in its header."""
    signs = find_signs(report[:_HEADER_CHARACTERS])
    return next((sign for sign in signs if sign.role == "death"), None)


def _fault(
    death: Death | None, report: str, text: str, signs: Sequence[Sign], observation: Observation
) -> Fault:
    header, arch = _header(report), observation.arch
    signal = (header and header.signal) or (death.cause if death else "SIGABRT")
    last_words = weighing.last_words(signs, text, (header.signal or "") if header else signal, len(text))
    if header and not header.signal:
        # The JVM ran out of memory or gave up, perhaps for a cause that it logged.
        cause = cause_of_sign(last_words or header)
    else:
        crash = read_crash(report, 0, len(report), arch) if header else _crash_at(death, arch)
        crash = dataclasses.replace(crash, cpu_features=observation.cpu_features)
        program = file_name(death.program) if death else header.rule.program if header else None
        cause = cause_of_death(signal, crash, last_words, program)
        cause = _with_full_shared_memory(cause, signal, observation)
    diagnosis = _diagnosis(_with_refusals(cause, observation))
    stack = death.stack if death and death.stack and death.cause == signal else diagnosis.stack
    stacks = {"stack": stack, "runtime_stack": _runtime_stack(death, report, observation)}
    diagnosis = diagnosis.model_copy(update=stacks)
    if not death:
        return Fault(signal, None, diagnosis)
    return Fault(
        signal,
        ended_by=None if death.was_caught else death.signal,
        diagnosis=diagnosis,
        tests=observation.suite.timeline.suspects(death.position, death.lineage),
        is_main=death.is_main,
        is_disguised=death.was_caught and not report,
    )


def _runtime_stack(death: Death | None, report: str, observation: Observation) -> tuple[Frame, ...]:
    """Find a crash's Python or Java frames. A dump in the output counts only if it is clearly its own."""
    for runtime in RUNTIMES.values():
        own = [each for each in observation.deaths if file_name(each.program).startswith(runtime.name)]
        if report and (stacks := runtime.crash_stacks(report)):
            return stacks[0]
        if death in own and len(stacks := runtime.crash_stacks(observation.output)) == len(own):
            return stacks[own.index(death)]
    return ()


def _crash_at(death: Death | None, arch: str) -> Crash:
    if not death or not (site := death.site):
        return Crash()
    in_file = hex(site.offset) if site.file and site.offset is not None else None
    return Crash(
        library=file_name(site.file) if site.file else None,
        offset=next((frame.offset for frame in death.stack[:1] if frame.offset), in_file),
        instruction=decode(site.code, arch),
    )


def _from_output(text: str, signs: Sequence[Sign], exit_code: int | None) -> Cause:
    signs = [sign for sign in signs if not sign.signal]
    own_end = next((sign for sign in signs if sign.role == "death" and sign.kind != "unknown"), None)
    error = weighing.final_error(signs, text)
    if exit_code:
        cause_of_end = own_end and weighing.last_words(signs, text, "", own_end.position)
        sign = cause_of_end or own_end or error or weighing.warning(signs, with_logged_errors=True)
    else:
        sign = weighing.warning(signs, with_logged_errors=True) or error
    cause = cause_of_sign(sign) if sign else plain_cause("unknown", f"It exited with {exit_code}.")
    if (found := _FAILED_CLASS.search(text)) and found[1] not in cause.summary:
        return dataclasses.replace(cause, summary=f"{cause.summary.rstrip('.')}. It happened in {found[1]}.")
    return cause
