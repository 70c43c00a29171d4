"""Starts a test runner again after a crash or a known limit, so that the remaining tests run.

Each start is a launch of its own. Its output, deaths and crash files therefore belong to its crash alone.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePath

from hwmatrix.base.text import count
from hwmatrix.base.workspace import Cancelled, Workspace
from hwmatrix.cell import proof
from hwmatrix.cell.observation import CutShort, Observation
from hwmatrix.cell.recording import Recording
from hwmatrix.cell.suite import ChosenTests, join_records
from hwmatrix.cell.supervision import Job, supervise
from hwmatrix.engines.base import Engine

MAX_CRASHES_IN_A_ROW = 50
"""The runner is not started again after this many crashes with no passed test between them."""
MAX_TIMEOUTS = 5
"""The runner is started again after this many known time-outs, each time with the whole `timeout`."""

_logger = logging.getLogger(__name__)


def run_to_the_end(
    engine: Engine,
    workspace: Workspace,
    job: Job,
    is_known_limit: Callable[[Observation], bool],
    after_each_start: Callable[[Observation], None],
) -> Recording:
    """Run a job, and go on with a suite after each crash, and after each limit that is a known failure.

    The job's limits cover all the starts together, except that a time-out sets the clock back.
    """
    whole_timeout = job.timeout
    recordings: list[Recording] = []
    gave_up = None
    while True:
        try:
            recording = supervise(engine, workspace, job)
        except Cancelled as stop:
            starts = [each.observation for each in recordings]
            starts += [stop.observation] if isinstance(stop, CutShort) else []
            if starts:
                raise CutShort(_join(starts)) from None
            raise
        recordings.append(recording)
        if recording.trouble:
            break

        last = recording.observation
        after_each_start(last)
        if not _may_go_on(last, is_known_limit):
            break
        if gave_up := _reason_to_give_up(job, [each.observation for each in recordings]):
            break
        _logger.debug("Starting the test runner again after it ended in %s", last.suite.names("crashed"))
        job = _job_after(job, last)
        if last.limit == "timeout":
            job = replace(job, timeout=whole_timeout)

    for later in recordings[1:]:
        proof.prove_launch(job.stack, later.probe)
    whole = replace(_join([each.observation for each in recordings]), gave_up=gave_up)
    return replace(recordings[-1], probe=recordings[0].probe, observation=whole)


def _may_go_on(last: Observation, is_known_limit: Callable[[Observation], bool]) -> bool:
    suite = last.suite
    if suite.status is not None or suite.why_unfinished:
        return False
    if last.limit:  # It can also strike between two tests.
        return bool(suite.crashed_ids or suite.not_run) and is_known_limit(last)
    return bool(suite.crashed_ids)


def _reason_to_give_up(job: Job, processes: Sequence[Observation]) -> str | None:
    last, recent = processes[-1], processes[-MAX_CRASHES_IN_A_ROW:]
    if not set(last.suite.crashed_ids).isdisjoint(job.tests.crashed):
        return "it cannot leave out the test that crashed"
    if job.most_crashes and len(processes) >= job.most_crashes:
        return f"the suite's `args` stop it after {count(job.most_crashes, 'failure')}"
    if len(recent) == MAX_CRASHES_IN_A_ROW and not any(each.suite.names("passed") for each in recent[1:]):
        return f"{count(len(recent), 'test')} crashed with no pass between them"
    if last.limit == "timeout":
        timeouts = sum(each.limit == "timeout" for each in processes)
        return f"it met its time-out {timeouts} times" if timeouts > MAX_TIMEOUTS else None
    # Being stopped at the time-out would hide that the suite does nothing but crash.
    time_needed = 0 if last.suite.names("passed") else 2 * last.own_seconds
    if job.timeout - last.own_seconds <= time_needed:
        return "the scenario's `timeout` leaves no time for another start"
    return None


def _job_after(job: Job, last: Observation) -> Job:
    """Return the job for the remaining tests, with the time and the output that are left."""
    done, crashed = last.suite.done_ids, last.suite.crashed_ids
    output_left = max(1, job.limits.output - len(last.output.encode()))
    return replace(
        job,
        tests=ChosenTests(done=(*job.tests.done, *done), crashed=(*job.tests.crashed, *crashed)),
        timeout=job.timeout - last.own_seconds,
        limits=job.limits.model_copy(update={"output": output_left}),
    )


def _join(processes: Sequence[Observation]) -> Observation:
    """Join the starts. The exit code is the first one's, which is what the runner alone would have given."""
    first, *later = processes
    if not later:
        return first
    output, crash_files = [first.output], dict(first.crash_files)
    for number, process in enumerate(later, 2):
        output += [
            f"\n[hwmatrix: start {number} of the test runner, for the remaining tests]\n",
            process.output,
        ]
        for name, text in process.crash_files.items():  # Process ids repeat from one start to the next.
            crash_files[PurePath(name).with_stem(f"{PurePath(name).stem}-start{number}").name] = text
    return replace(
        first,
        exit_code=None if later[-1].limit else first.exit_code,
        output="".join(output),
        deaths=[death for process in processes for death in process.deaths],
        loaded=list(dict.fromkeys(file for process in processes for file in process.loaded)),
        marks=[mark for process in processes for mark in process.marks],
        refusals=list(dict.fromkeys(each for process in processes for each in process.refusals)),
        limit=later[-1].limit,
        crash_files=crash_files,
        seconds=sum(process.seconds for process in processes),
        suite=join_records([process.suite for process in processes]),
        starts=tuple(processes),
    )
