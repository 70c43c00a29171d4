"""Tells a run that LeakSanitizer ended, because it cannot work in a cell, from one that failed by itself.

The leak check stops a program's threads with ptrace, and the supervisor is their tracer already.
"""

import re
from dataclasses import replace

from hwmatrix.errors import UncheckedError
from hwmatrix.results import Verdict
from hwmatrix.verdict.evidence import Evidence
from hwmatrix.verdict.judge import Attempt

_SIGN = "LeakSanitizer has encountered a fatal error"
_FINDING = re.compile(r"(?:ERROR|WARNING): [A-Za-z]+Sanitizer: |: runtime error: ")
_EXPLANATION = (
    "LeakSanitizer's leak check cannot run in a cell, since hwmatrix traces every process with ptrace. That"
    " is a limit of hwmatrix, and no fault of the program. To run without the leak check, give the scenario"
    " `env: {ASAN_OPTIONS: detect_leaks=0}`, or for -fsanitize=leak `env: {LSAN_OPTIONS: detect_leaks=0}`"
)


def with_leak_check_explained(attempt: Attempt, run: Evidence) -> Attempt:
    """Raise UncheckedError if the leak check could not run, unless the attempt also failed by itself.

    The check replaces the exit code and drops unwritten output, so neither shows anything then.
    """
    if _SIGN not in run.observation.output:
        return attempt
    if attempt.verdict is not Verdict.FAIL or not _failed_by_itself(run):
        raise UncheckedError(_EXPLANATION)
    return replace(attempt, reason=f"{attempt.reason.rstrip('.')}. Apart from that, {_EXPLANATION}.")


def _failed_by_itself(run: Evidence) -> bool:
    observation = run.observation
    aborts = sum(fault.signal == "SIGABRT" for fault in run.findings.faults)
    own_aborts = max(0, aborts - observation.output.count(_SIGN))  # With abort_on_error, the check aborts.
    return bool(
        observation.limit
        or own_aborts
        or len(run.findings.faults) > aborts
        or _FINDING.search(observation.output)
        or any(_SIGN not in failure.traceback for failure in run.suite.failures)
    )
