"""Starts a command in a cell, under masks/c/supervisor."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from hwmatrix.base.files import holding_lock
from hwmatrix.base.workspace import Cancelled, Workspace
from hwmatrix.cell import setup
from hwmatrix.cell.guest import RESULTS, in_guest
from hwmatrix.cell.kernel_layer import has_marks
from hwmatrix.cell.observation import CutShort
from hwmatrix.cell.recording import Recording, read_crash_files, read_recording, read_so_far
from hwmatrix.cell.snapshots import CellFiles, with_stacks
from hwmatrix.cell.stack import LayerStack
from hwmatrix.cell.suite import ChosenTests, record_of_steps
from hwmatrix.config.project import Scenario
from hwmatrix.config.scenario import Limits
from hwmatrix.engines.base import Engine, Launch, Mount
from hwmatrix.errors import UnmaskableError
from hwmatrix.layers import paths
from hwmatrix.runtimes.suite_runner import DeadProcess, Ending

_ENGINE_GRACE = 90
_LONGEST_RUN = 2
"""As a multiple of the time-out, which leaves out the time that the native mask takes."""
_SHELL_TIMEOUT = 24 * 3600


@dataclass(frozen=True)
class Job:
    """A command, and the machine to run it on."""

    stack: LayerStack
    command: Sequence[str]
    timeout: float = 300
    limits: Limits = field(default_factory=Limits)
    env: Mapping[str, str] = field(default_factory=dict)
    scenario: Scenario | None = None
    """Its folder is copied to be the working folder."""
    tests: ChosenTests = field(default_factory=ChosenTests)
    watch: Callable[[Path], AbstractContextManager[object]] = nullcontext
    """Is given the report folder, and entered for as long as the command runs."""
    debug_files: Sequence[Path] = ()
    keeps_all_memory: bool = False
    """Whether the snapshot of a crash is for a debugger."""
    most_crashes: int | None = None
    """After this many, a suite is not started again."""
    mounts: Sequence[Mount] = ()
    """Those that it has besides a cell's usual ones."""


def supervise(engine: Engine, workspace: Workspace, job: Job) -> Recording:
    """Run a job and read its record."""
    with supervised(engine, workspace, job) as (recording, _):
        return recording


@contextmanager
def supervised(engine: Engine, workspace: Workspace, job: Job) -> Iterator[tuple[Recording, CellFiles]]:
    """Run a job and read its record. The cell's files last until the end of the block."""
    cpu, quirk = job.stack.machine.cpu, job.stack.machine.quirk
    options = [
        *("-r", paths.REPORT, "-P", f"{paths.HELPERS}/probe-{cpu.arch.qemu_name}"),
        *("-t", f"{job.timeout * 1000:.0f}", "-m", f"{job.limits.memory:d}"),
        *("-p", f"{job.limits.processes:d}", "-o", f"{job.limits.output:d}"),
    ]
    if quirk.probe_subject:
        options += ["-a", quirk.probe_subject]
    if (kernels := job.stack.mounted.get(paths.KERNELS)) and has_marks(kernels):
        options += ["-k", paths.KERNELS]
    if job.keeps_all_memory:
        options += ["-d"]
    with workspace.scratch() as scratch, quirk.supervisor_arguments(job.stack.mask) as for_quirk:
        longest = _LONGEST_RUN * job.timeout + _ENGINE_GRACE
        launch = _launch(engine, workspace, scratch, job, for_quirk + options, longest)
        shipped = read_crash_files(scratch).values()  # A scenario may keep its report's own.
        folder = setup.on_host(scratch, paths.REPORT)
        job.tests.write(folder)
        started = time.monotonic()
        try:
            with holding_lock(folder), job.watch(folder), _for_engine(engine, job, launch, scratch) as outer:
                engine.run(outer)
        except Cancelled:
            if so_far := read_so_far(folder, time.monotonic() - started):
                raise CutShort(so_far) from None
            raise
        seconds = time.monotonic() - started
        crash_files = {name: text for name, text in read_crash_files(scratch).items() if text not in shipped}
        report = setup.on_host(scratch, paths.REPORT)
        job.stack.mask.keep_work(workspace, report)
        recording = read_recording(report, job.command[0], cpu, crash_files, seconds)
        recording = _with_result_files(recording, job, scratch)
        files = CellFiles(launch, job.debug_files)
        try:
            observation = with_stacks(recording.observation, recording.snapshots, files, workspace)
        except Cancelled:
            raise CutShort(recording.observation) from None
        yield replace(recording, observation=replace(observation, quirk=quirk.name)), files


def _with_result_files(recording: Recording, job: Job, scratch: Path) -> Recording:
    """Fill in the tests of a suite whose runner has them in files of its own."""
    if not (job.scenario and job.scenario.layout):
        return recording
    writable = setup.on_host(scratch, RESULTS) if job.stack.mask.has_own_kernel else scratch
    seen, cell = recording.observation, setup.suite_cell(writable, job.stack, job.scenario)
    deaths = [DeadProcess(death.pid, death.signal, death.program) for death in seen.deaths]
    steps = job.scenario.layout.runner.read_results(cell, Ending(seen.exit_code, seen.output, deaths))
    if steps is None:
        return recording
    return replace(recording, observation=replace(seen, suite=record_of_steps(steps)))


def open_shell(engine: Engine, workspace: Workspace, job: Job) -> int:
    """Run a job on the terminal, and return its exit code. Raise UnmaskableError if the mask stops it."""
    stopped = f"{paths.REPORT}/stopped"
    with (
        workspace.scratch() as scratch,
        job.stack.machine.quirk.supervisor_arguments(job.stack.mask) as for_quirk,
    ):
        launch = _launch(engine, workspace, scratch, job, [*for_quirk, "-u", stopped], _SHELL_TIMEOUT)
        with _for_engine(engine, job, launch, scratch, is_recorded=False) as outer:
            code = engine.attach(outer)
        job.stack.mask.keep_work(workspace, setup.on_host(scratch, paths.REPORT))
        if setup.on_host(scratch, stopped).exists():
            raise UnmaskableError("the command was stopped, since a program cannot run under the CPU mask")
        return code


def _for_engine(
    engine: Engine, job: Job, launch: Launch, scratch: Path, is_recorded: bool = True
) -> AbstractContextManager[Launch]:
    if job.stack.mask.has_own_kernel:
        results = job.scenario.reproducer.result_files if job.scenario else ()
        return in_guest(launch, job.stack, scratch, engine.user, job.limits.memory, is_recorded, results)
    return nullcontext(launch)


def _launch(
    engine: Engine, workspace: Workspace, scratch: Path, job: Job, options: list[str], timeout: float
) -> Launch:
    mask = job.stack.mask.supervisor_arguments(job.stack.machine.cpu)
    supervisor = "supervisor-aarch64" if job.stack.mask.has_own_kernel else "supervisor"
    mounts = setup.lay_out_files(scratch, job.stack, job.scenario, engine.user)
    mounts += [Mount(folder, path) for path, folder in job.stack.mask.folders(workspace).items()]
    mounts += job.mounts
    return Launch(
        root=job.stack.root,
        mounts=mounts,
        command=[f"{paths.HELPERS}/{supervisor}", *mask, *options, "--", *job.command],
        env=setup.environment(job.stack, job.env),
        cwd=job.scenario.reproducer.working_folder if job.scenario else paths.WORKING_FOLDER,
        timeout=timeout,
        memory=2 * job.limits.memory + (1 << 30),
        processes=2 * job.limits.processes + 256,
        devices=job.stack.devices,
    )
