"""Ties the processes that died to the tests that a file of results says were killed."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from hwmatrix.runtimes.junit_xml.reading import Case
from hwmatrix.runtimes.suite_runner import DeadProcess

_SPELLINGS = {
    "SIGILL": r"ILLEGAL|Illegal instruction|signal:? 4\b",
    "SIGSEGV": r"SEGFAULT|Segmentation fault|signal:? 11\b",
    "SIGABRT": r"(Subprocess|Child) aborted|signal:? 6\b",
    "SIGBUS": r"Bus error|signal:? 7\b",
    "SIGFPE": r"NUMERICAL|Floating point exception|signal:? 8\b",
}
_REASON_OF_CTEST = re.compile(r"(?m)^\s*\d+ - (.{1,1000}?) \(([\w ]+)\)(?:\s|$)")


def with_reasons(cases: Sequence[Case], output: str) -> list[Case]:
    """Add why each of CTest's tests failed, which its older versions only print."""
    reasons = dict(_REASON_OF_CTEST.findall(output))
    return [
        case._replace(message=case.message or reason, report=f"{reason}\n{case.report}")
        if case.outcome == "failed" and (reason := reasons.get(case.name))
        else case
        for case in cases
    ]


def culprits(cases: Sequence[Case], deaths: Sequence[DeadProcess]) -> Iterator[tuple[DeadProcess, list[int]]]:
    """Yield each death with the places of the failed tests that it may have ended.

    They name its signal, or one alone names its program. Where that leaves as many tests as deaths, they are
    paired in their order. Only the supervisor's record makes a crash: a test's own words never do.
    """
    failed = [place for place, case in enumerate(cases) if case.outcome == "failed"]
    shared: dict[tuple[int, ...], list[DeadProcess]] = {}
    for death in deaths:
        signal = re.compile(rf"{death.signal}|{_SPELLINGS.get(death.signal, death.signal)}")
        program = re.sub(r"-[0-9a-f]{16}$", "", PurePosixPath(death.program).name)  # Cargo adds a hash.
        by_signal = [place for place in failed if signal.search(cases[place].report)]
        by_name = [
            place for place in by_signal or failed if program in re.split(r"::|[./ ]", cases[place].name)
        ]
        places = by_name if by_name and (by_signal or len(by_name) == 1) else by_signal
        shared.setdefault(tuple(places), []).append(death)
    for suspects, group in shared.items():
        for number, death in enumerate(group):
            yield death, [suspects[number]] if len(suspects) == len(group) else list(suspects)
