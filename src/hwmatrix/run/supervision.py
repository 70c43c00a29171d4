"""Starts a command under native/supervisor.c, and reads back what that recorded."""

import os
import shutil
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

from hwmatrix.axes.cpu import Cpu
from hwmatrix.config.project import Scenario
from hwmatrix.config.scenario import Limits
from hwmatrix.engines.base import Engine, Launch
from hwmatrix.errors import CellError
from hwmatrix.files import file_hash
from hwmatrix.layers import store
from hwmatrix.layers.stack import Stack
from hwmatrix.run import interior
from hwmatrix.run.observation import FAULT_SIGNALS, Death, Limit, Observation, Site
from hwmatrix.run.suite import read_tests
from hwmatrix.workspace import Workspace

_ENGINE_GRACE = 90
_ALMOST_FULL = 2 << 30
_SHELL_TIMEOUT = 24 * 3600
_MAX_CRASH_FILES, _MAX_CRASH_FILE_BYTES = 20, 4 << 20
_SIGNAL_NAMES = {number.value: number.name for number in signal.Signals}
_QEMU_CRASHES = ("QEMU internal SIG", "Bail out! ERROR:../", "qemu-x86_64: ../", "qemu-aarch64: ../")


@dataclass(frozen=True)
class Job:
    """A command, and the machine to run it on."""

    stack: Stack
    cpu: Cpu
    command: Sequence[str]
    timeout: float = 300
    limits: Limits = field(default_factory=Limits)
    env: Mapping[str, str] = field(default_factory=dict)
    scenario: Scenario | None = None
    """Its folder is copied to be the working folder."""
    log_signals: bool = False


@dataclass(frozen=True)
class Recording:
    probe: str
    """What the CPU probe printed, just before the command and under the same supervisor."""
    observation: Observation
    trouble: str | None
    """Why the observation says nothing about the reproducer, if it does not."""


def supervise(engine: Engine, workspace: Workspace, job: Job) -> Recording:
    """After a SIGILL under QEMU the command runs again, since only a slow log tells where it was."""
    recording = _record(engine, workspace, job)
    deaths = recording.observation.deaths
    if recording.trouble or not job.cpu.qemu_argument or all(death.signal != "SIGILL" for death in deaths):
        return recording
    again = list(_record(engine, workspace, replace(job, log_signals=True)).observation.deaths)
    located = [_with_site(death, again) for death in deaths]
    return replace(recording, observation=replace(recording.observation, deaths=located))


def _with_site(death: Death, again: list[Death]) -> Death:
    """Takes its twin out of `again`."""
    for twin in again:
        if (twin.signal, twin.program, twin.is_main) == (death.signal, death.program, death.is_main):
            again.remove(twin)
            return replace(death, site=twin.site)
    return death


def _record(engine: Engine, workspace: Workspace, job: Job) -> Recording:
    options = [
        *("-r", interior.REPORT, "-P", f"{store.HELPERS}/probe-{job.cpu.arch}"),
        *("-t", f"{job.timeout * 1000:.0f}", "-m", f"{job.limits.memory:d}"),
        *("-p", f"{job.limits.processes:d}", "-o", f"{job.limits.output:d}"),
    ]
    with workspace.scratch() as scratch:
        launch = _launch(scratch, job, options, job.timeout + _ENGINE_GRACE)
        shipped = {file_hash(path) for path in _crash_files(scratch)}
        started = time.monotonic()
        with _held(interior.on_host(scratch, interior.REPORT)):
            engine.run(launch)
        seconds = time.monotonic() - started
        crash_files = {
            path.name: _read(path, _MAX_CRASH_FILE_BYTES)
            for path in _crash_files(scratch)
            if file_hash(path) not in shipped
        }
        return _read_report(interior.on_host(scratch, interior.REPORT), job, crash_files, seconds)


@contextmanager
def _held(folder: Path) -> Iterator[None]:
    """The supervisor ends the cell once this lock is free, so a cell dies with a harness that is killed."""
    import fcntl  # Commands that run no cell import this module on any system.

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def open_shell(engine: Engine, workspace: Workspace, job: Job) -> int:
    with workspace.scratch() as scratch:
        return engine.attach(_launch(scratch, job, [], _SHELL_TIMEOUT))


def _launch(scratch: Path, job: Job, options: list[str], timeout: float) -> Launch:
    mask = []
    if job.cpu.qemu_argument:
        mask += ["-q", f"{store.QEMU}/qemu-{job.cpu.arch}", "-c", job.cpu.qemu_argument]
        mask += ["-f"] if job.cpu.arch != "x86_64" else []
        mask += ["-l", interior.REPORT] if job.log_signals else []
    return Launch(
        root=job.stack.root,
        mounts=interior.furnish(scratch, job.stack, job.cpu, job.scenario),
        command=[f"{store.HELPERS}/supervisor", *mask, *options, "--", *job.command],
        env=interior.environment(job.stack, job.env),
        cwd=interior.WORKING_FOLDER,
        timeout=timeout,
        memory=2 * job.limits.memory + (1 << 30),
        processes=2 * job.limits.processes + 256,
        devices=job.stack.devices,
    )


def _read_report(report: Path, job: Job, crash_files: dict[str, str], seconds: float) -> Recording:
    """The events of the probe come first, and each of the two commands closes with `end`."""
    events = [line.split("\t") for line in _read(report / "events").split("\n") if line]
    ends = [number for number, event in enumerate(events) if event[0] == "end"]
    if len(ends) != 2:
        raise CellError("the supervisor's record of the cell is incomplete")
    *happened, (_, main, exit_code, main_signal) = events[ends[0] + 1 :]

    limit = next((cast(Limit, event[1]) for event in happened if event[0] == "limit"), None)
    sites = {event[1]: _site(*event[2:]) for event in happened if event[0] == "site"}
    deaths = [
        Death(
            pid=int(event[1]),
            signal=_signal_name(event[2]),
            program=event[3],
            is_main=event[1] == main,
            site=sites.get(event[1]) if int(event[2]) == signal.SIGILL else None,
        )
        for event in happened
        if event[0] == "death" and (event[1] == main or _signal_name(event[2]) in FAULT_SIGNALS)
    ]
    if int(main_signal) == signal.SIGKILL and not limit:  # The supervisor does not list these.
        deaths.append(Death(int(main), "SIGKILL", job.command[0], is_main=True))

    output = _read(report / "output")
    tests = read_tests(_read(report / "tests")) if (report / "tests").exists() else []
    observation = Observation(
        None if limit else int(exit_code), output, deaths, limit, crash_files, seconds, job.cpu.arch, tests
    )
    return Recording(
        _read(report / "proof"), observation, _trouble(events, job, output) or _full_disk(report, output)
    )


def _full_disk(report: Path, output: str) -> str | None:
    """A program that meets one often deletes what it had written, so some space is free again."""
    free = shutil.disk_usage(report).free
    if free < _ALMOST_FULL and "No space left on device" in output:
        return f"the cell found no space left on device; the cache's disk has {free >> 20} MiB free"
    return None


def _trouble(events: list[list[str]], job: Job, output: str) -> str | None:
    for event in events:
        if event[0] == "unmaskable":
            return f"{event[1]} cannot run under the CPU mask, because {event[2]}; the cell was stopped"
        if event[0] == "unstartable":
            return f"cannot start {job.command[0]} in the cell: {event[1]}"
    return crash_of_qemu(output) if job.cpu.qemu_argument else None


def crash_of_qemu(output: str) -> str | None:
    for sign in _QEMU_CRASHES:
        if (start := output.find(sign)) >= 0:
            return f"QEMU itself crashed: {output[start : start + 300].splitlines()[0]}"
    return None


def _site(code: str, offset: str, file: str) -> Site:
    return Site(bytes.fromhex(code), file or None, int(offset) if file else None)


def _signal_name(number: str) -> str:
    return _SIGNAL_NAMES.get(int(number), f"SIG{number}")


def _crash_files(scratch: Path) -> list[Path]:
    """A JVM writes its report to its working folder or to /tmp. Links could lead out of the cell."""
    found = (path for path in scratch.rglob("hs_err_pid*.log") if not path.is_symlink() and path.is_file())
    return sorted(found)[:_MAX_CRASH_FILES]


def _read(path: Path, limit: int = -1) -> str:
    if path.resolve() != path or not path.is_file():
        raise CellError(f"the cell removed or replaced its own record, {path.name}")
    with path.open(encoding="utf-8", errors="replace", newline="\n") as stream:
        return stream.read(limit)
