"""Adds the matrix sessions to a noxfile. Prints nothing on import, so `nox --json -l` stays JSON."""

import argparse
import functools
import glob
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import nox

from hwmatrix.config.project import load_project
from hwmatrix.errors import InputError
from hwmatrix.plan.cell import slug
from hwmatrix.plan.planner import make_plan
from hwmatrix.results import Selection

__all__ = ["add_matrix_sessions"]


def add_matrix_sessions(
    matrix: str = "matrix.yaml", *, install: Sequence[str] = (), requires: Sequence[str] = ()
) -> None:
    """Define `matrix`, `signoff`, `build(framework)` and `replay(scenario, framework)`.

    The last two follow the plan of the default profile, or of $HWMATRIX_PROFILE. With `install`, the
    arguments of `pip install` for hwmatrix, each session gets an environment; without, it uses nox's own.
    `requires` names sessions to run first, such as the one that builds a wheel.
    """
    # A bare `nox` should not run them all, yet `nox --json -l` lists only what it would run.
    define = functools.partial(nox.session, python=None if install else False, default="--json" in sys.argv)
    file = [] if matrix == "matrix.yaml" else ["-f", matrix]
    profile = os.environ.get("HWMATRIX_PROFILE") or None
    common = [*file, *(["--profile", profile] if profile else [])]

    def hwmatrix(session: nox.Session, subcommand: str, *arguments: str) -> None:
        if install:
            session.install(*install)
        python = "python" if install else sys.executable
        rerun = {"HWMATRIX_RERUN": os.environ.get("HWMATRIX_RERUN", "nox -s matrix --")}
        command = [subcommand, *common, *arguments, *session.posargs]
        session.log(shlex.join(["hwmatrix", *command]))
        session.run(python, "-m", "hwmatrix", *command, env=rerun, log=False, interrupt_timeout=30)

    def selecting(framework: str) -> list[str]:
        exact = framework if "@" in framework else f"{framework}@"  # A bare name selects all versions.
        return ["--only", f"framework={exact}"]

    def run_matrix(session: nox.Session) -> None:
        """Run the plan's cells in parallel. Arguments after -- go to `hwmatrix run`."""
        hwmatrix(session, "run")

    def signoff(session: nox.Session) -> None:
        """Give a go or no-go. Arguments after -- go to `hwmatrix signoff`."""
        hwmatrix(session, "signoff")

    def build(session: nox.Session, framework: str) -> None:
        """Build a framework version's layers and images."""
        hwmatrix(session, "build", *selecting(framework))

    def replay(session: nox.Session, scenario: str, framework: str) -> None:
        """Replay a scenario on a framework version."""
        out = f"reports/replay/{slug(scenario)}__{slug(framework)}"
        hwmatrix(session, "run", "--scenario", glob.escape(scenario), *selecting(framework), "--out", out)

    def withdraw_reports(session: nox.Session) -> None:
        """Withdraw the earlier reports. `matrix` does this first, since its build or install may fail."""
        _withdraw_reports(session.posargs)

    # With `--json` nothing runs, and the listing would gain this session.
    first = ["withdraw_reports"] if (install or requires) and "--json" not in sys.argv else []
    if first:
        nox.session(python=False, default=False)(withdraw_reports)
    define(name="matrix", requires=[*first, *requires])(run_matrix)
    define()(signoff)
    try:
        cells = make_plan(load_project(Path(matrix)), Selection(profile=profile)).cells
    except (InputError, OSError) as error:
        for name in ("build", "replay"):
            _add_failing_session(name, str(error))
        return
    pairs = list(dict.fromkeys((cell.scenario.name, cell.framework) for cell in cells))
    define(requires=requires)(
        nox.parametrize("framework", list(dict.fromkeys(name for _, name in pairs)))(build)
    )
    define(requires=requires)(nox.parametrize("scenario,framework", pairs)(replay))


def _withdraw_reports(run_arguments: Sequence[str]) -> None:
    from hwmatrix.reports.withdrawal import withdraw_reports

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=Path("reports"))
    parser.add_argument("-h", "--help", action="store_true")
    given, _ = parser.parse_known_args(run_arguments)
    if not given.help:
        withdraw_reports(given.out)


def _add_failing_session(name: str, problem: str) -> None:
    """Add a session that only reports a mistake in the matrix, so that the other sessions still work."""

    def broken(session: nox.Session) -> None:
        """Report the mistake in the matrix that keeps this session from working."""
        session.error(problem)

    nox.session(name=name, python=False, default=False)(broken)
