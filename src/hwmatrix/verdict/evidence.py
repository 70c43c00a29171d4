"""One run of a scenario, with what is worked out from it for the checks that judge it."""

import dataclasses
from functools import cached_property

from hwmatrix.cell.observation import Death, Observation
from hwmatrix.cell.suite import Failure
from hwmatrix.config.scenario import ScenarioFile
from hwmatrix.diagnose.cell import Findings, diagnose
from hwmatrix.results import Diagnosis
from hwmatrix.verdict.matching import Output


class Evidence:
    def __init__(self, observation: Observation, spec: ScenarioFile) -> None:
        self.spec = spec
        self.observation = _without_allowed_deaths(observation, spec.allow_child_signals)
        self.suite = observation.suite
        self._diagnoses: dict[Failure, Diagnosis] = {}

    @cached_property
    def output(self) -> Output:
        return Output(self.observation.output)

    @cached_property
    def findings(self) -> Findings:
        return diagnose(self.observation)

    @property
    def reached_its_end(self) -> bool:
        """Whether it did all its work. A suite can do that and still exit with 1, and a reproducer cannot."""
        return self.suite.finished if self.spec.suite else self.observation.exit_code == 0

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
