"""The diagnosis of a log that someone pasted, with what it leaves open and how to replay it."""

import dataclasses
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from hwmatrix.diagnose.logs import weighing
from hwmatrix.diagnose.logs.cause import Cause, cause_of_crash, cause_of_sign, plain_cause
from hwmatrix.diagnose.logs.crash import Crash, read_crash
from hwmatrix.diagnose.logs.reading import CHUNK, Log, read_log
from hwmatrix.diagnose.logs.rules import knowledge
from hwmatrix.diagnose.logs.weighing import Sign
from hwmatrix.errors import InputError

MAX_CHARACTERS = 1 << 30
_MAX_EVIDENCE = 300
_INSTALLED = re.compile(r"(?:site|dist)-packages[/\\]([A-Za-z]\w*)")


@dataclass(frozen=True)
class Evidence:
    line: int
    text: str


@dataclass(frozen=True)
class Triage(Cause):
    signal: str | None = None
    evidence: Sequence[Evidence] = ()
    not_shown: Sequence[str] = ()
    ask: Sequence[str] = ()
    scenario: str | None = None
    replay: str | None = None


def triage_stream(stream: IO[str]) -> Triage:
    name = stream.name
    if os.fstat(stream.fileno()).st_size > MAX_CHARACTERS:
        raise _too_long(name)
    log = read_log(_chunks(stream, name))
    if not log.text.strip():
        raise InputError(f"{name} is empty")
    return triage(log)


def _chunks(stream: IO[str], name: str) -> Iterator[str]:
    size = 0
    while chunk := stream.read(CHUNK):
        if not size and 4 * (chunk.count("\0") + chunk.count("\ufffd")) > len(chunk):
            raise InputError(f"{name} is not UTF-8 text; unpack an archive, and save UTF-16 as UTF-8")
        if (size := size + len(chunk)) > MAX_CHARACTERS:
            raise _too_long(name)
        yield chunk


def _too_long(name: str) -> InputError:
    return InputError(f"{name} is past the limit of {MAX_CHARACTERS >> 30} GiB; pass its end, with `tail -c`")


def triage(log: Log) -> Triage:
    text = log.text
    signs = weighing.find_signs(text)
    sign = weighing.weigh(signs, text)
    if sign is None:
        return _without_a_sign(log, signs)

    crash, positions = Crash(), [sign.position]
    if sign.signal:
        sign, crash = _fullest_report(sign, signs, text)
        cause, positions = cause_of_crash(sign.signal or "", crash), [sign.position, *crash.evidence]
    else:
        cause = cause_of_sign(sign)
        positions += [sign.match.end() - 1]
    deaths = [each for each in signs if each.signal in sign.rule.explains and each.position > sign.position]
    positions += [death.position for death in deaths[:1]]

    not_shown = _not_shown(cause)
    scenario = next(
        (s.name for s in knowledge().scenarios if s.matches(cause.kind, cause.feature, text)), None
    )
    return Triage(
        **dataclasses.asdict(cause),
        signal=sign.signal or (deaths[0].signal if deaths else None),
        evidence=_evidence(log, positions),
        not_shown=not_shown,
        ask=_ask(sign, bool(not_shown), text),
        scenario=scenario,
        replay=_replay(cause, scenario, text),
    )


def _fullest_report(sign: Sign, signs: Sequence[Sign], text: str) -> tuple[Sign, Crash]:
    """One crash is often told twice: by the console and the hs_err file, or by the shell and gdb."""
    reports = []
    alike = [each for each in signs if each.signal == sign.signal][-10:]
    for each in alike:
        later = (
            other.position for other in signs if other.rule is each.rule and other.position > each.position
        )
        reports.append((each, read_crash(text, each.position, next(later, len(text)))))
    reports.append((sign, Crash()))
    return max(reversed(reports), key=lambda report: (bool(report[1].instruction), bool(report[1].library)))


def _without_a_sign(log: Log, signs: Sequence[Sign]) -> Triage:
    known = knowledge()
    success = weighing.last_success(log.text, 0)
    if failures := [
        found.start() for found in re.finditer(known.failure, log.text) if found.start() > success
    ]:
        cause = plain_cause("unknown", "Something failed, but the log does not show why.")
        ask = [known.kinds["unknown"].ask or ""]
        return Triage(**dataclasses.asdict(cause), evidence=_evidence(log, failures[-3:]), ask=ask)
    summary = "The log shows no failure." + (" The program went on after these lines." if signs else "")
    return Triage("none", summary, evidence=_evidence(log, [sign.position for sign in signs[-3:]]))


def _evidence(log: Log, positions: Sequence[int]) -> list[Evidence]:
    lines = dict(map(log.line_at, sorted(positions)))
    return [Evidence(number, line.strip()[:_MAX_EVIDENCE]) for number, line in lines.items()]


def _not_shown(cause: Cause) -> list[str]:
    expected = {
        "illegal-instruction": ["instruction", "library"] + ([] if cause.instruction else ["feature"]),
        "cpu-check": ["feature"],
        "segfault": ["library"],
        "missing-library": ["library"],
    }
    return [name for name in expected.get(cause.kind, ()) if getattr(cause, name) is None]


def _ask(sign: Sign, incomplete: bool, text: str) -> list[str]:
    ask = [sign.rule.ask or knowledge().kinds[sign.kind].ask]
    if sign.signal and (incomplete or sign.kind == "unknown"):
        ask.insert(0, sign.rule.ask_for_place)
    return list(filter(None, ask))


def _replay(cause: Cause, scenario: str | None, text: str) -> str | None:
    """Give the command that runs a matching scenario, or else one that checks the package."""
    if scenario:
        return shlex.join(["hwmatrix", "run", "--profile", "nightly", "--scenario", scenario])
    if cause.kind not in ("illegal-instruction", "cpu-check", "missing-library", "jdk-version"):
        return None
    # A log gives import names, and installing a package of that name could fetch a stranger's.
    modules = set(_INSTALLED.findall(text)) - {"_pytest", "pluggy", "pytest"}
    return "hwmatrix check PACKAGE" + (f" --run 'import {modules.pop()}'" if len(modules) == 1 else "")
