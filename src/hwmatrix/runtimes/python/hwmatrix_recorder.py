"""A pytest plugin that runs inside cells. It writes each step at once, so that a crash cannot lose it.

cell/suite.py reads the record. This file must suit every Python and pytest that a matrix may name.
"""

from __future__ import annotations

import os
import re
from typing import Any

_record = os.open(os.environ["HWMATRIX_TEST_RECORD"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
_in_a_worker = "PYTEST_XDIST_WORKER" in os.environ  # Its controller hears the same reports.


def _write(*fields: object) -> None:
    line = "\t".join(re.sub(r"[\t\r\n]", " ", str(field))[:500] for field in fields)
    if not _in_a_worker:
        os.write(_record, f"{line}\n".encode(errors="replace"))


def _message(report: Any) -> str:
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[-1])
    return str(getattr(getattr(report.longrepr, "reprcrash", None), "message", report.longreprtext[-400:]))


def pytest_collectstart(collector: Any) -> None:
    if collector.nodeid.endswith(".py"):
        _write("start", collector.nodeid)


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        _write("result", report.nodeid, report.outcome, 0, _message(report))
    _write("finish", report.nodeid)


def pytest_runtest_logstart(nodeid: str) -> None:
    _write("start", nodeid)


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        _write("result", report.nodeid, report.outcome, report.duration, _message(report))


def pytest_runtest_logfinish(nodeid: str) -> None:
    _write("finish", nodeid)
