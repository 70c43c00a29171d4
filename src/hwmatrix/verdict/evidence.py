"""One run of a scenario, with what is worked out from it for the checks that judge it."""

import dataclasses
from functools import cached_property

from hwmatrix.cell.observation import Death, Observation
from hwmatrix.cell.suite import Failure
from hwmatrix.config.scenario import ScenarioFile
from hwmatrix.diagnose.cell import Findings, diagnose
from hwmatrix.results import Diagnosis, SuiteTest
from hwmatrix.verdict.matching import Output


class Evidence:
    def __init__(self, observation: Observation, spec: ScenarioFile) -> None:
        self.spec = spec
        self.observation = _without_allowed_deaths(observation, spec.allow_child_signals)
        self.suite = observation.suite
        self._starts = [Evidence(each, spec) for each in observation.starts]
        self._diagnoses: dict[Failure, Diagnosis] = {}

    @property
    def starts(self) -> list["Evidence"]:
        """List each start of the command. Only a suite whose tests crashed its runner has several."""
        return self._starts or [self]

    @property
    def was_restarted(self) -> bool:
        return bool(self._starts)

    @property
    def unreported_failures(self) -> list[Failure]:
        """List the tests that failed before a crash, so that no summary and no exit 1 tell of them."""
        crashed = self.suite.status is None and self.suite.crashed_ids
        return [each for each in self.suite.failures if each.outcome != "crashed"] if crashed else []

    @cached_property
    def output(self) -> Output:
        return Output(self.observation.output)

    @cached_property
    def findings(self) -> Findings:
        if not self._starts:
            return diagnose(self.observation)
        faults = [fault for start in self._starts for fault in start.findings.faults]
        return Findings(faults, self._starts[0].findings.diagnosis)

    @cached_property
    def tests(self) -> list[SuiteTest]:
        """List the tests of a suite, each crashed one with the diagnosis of its own crash."""
        tests = dict(self.suite.tests_by_id)
        for start in self.starts:
            for key in start.suite.crashed_ids:
                if start.has_one_cause:
                    signal, diagnosis = start.findings.signal, start.findings.diagnosis
                    changes = {"signal": signal, "diagnosis": diagnosis, "message": diagnosis.summary}
                    tests[key] = tests[key].model_copy(update=changes)
        return list(tests.values())

    @property
    def has_one_cause(self) -> bool:
        """Whether one diagnosis fits every crashed test. Nothing pairs a dead worker with its test."""
        return self.suite.status is None or len({fault.diagnosis for fault in self.findings.faults}) == 1

    @property
    def reached_its_end(self) -> bool:
        """Whether it did all its work. A suite can do that and still exit with 1, and a reproducer cannot."""
        if self.spec.suite:
            return self.suite.finished and not self.was_restarted
        return self.observation.exit_code == 0

    def diagnosis_of(self, failure: Failure) -> Diagnosis:
        """Diagnose one test from its own report."""
        if failure not in self._diagnoses:
            self._diagnoses[failure] = diagnose(Observation(1, failure.traceback)).diagnosis
        return self._diagnoses[failure]


def _without_allowed_deaths(observation: Observation, allowed: list[str]) -> Observation:
    """Leave out the children that the scenario crashes on purpose, and their crash files."""
    crash_files = dict(observation.crash_files)
    deaths: list[Death] = []
    for death in observation.deaths:
        name, cause = f"hs_err_pid{death.pid}.log", death.signal
        if allowed and name in crash_files:  # A JVM aborts whatever it caught, even SIGILL.
            cause = diagnose(Observation(1, "", [death], crash_files={name: crash_files[name]})).signal or ""
        if death.is_main or cause not in allowed:
            deaths.append(death)
        else:
            crash_files.pop(name, None)
    return dataclasses.replace(observation, deaths=deaths, crash_files=crash_files)
