"""A pytest plugin that runs inside cells, and records each step at once so that a crash cannot lose it.

cell/suite.py describes the record. This file must suit every Python and pytest that a matrix may name.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from json import dumps  # These two are bound now, since a test may patch their modules.
from os import getpid
from typing import Any

import pytest

_MESSAGE_CHARACTERS, _TRACEBACK_CHARACTERS = 500, 8000

_record = os.fdopen(
    os.open(os.environ["HWMATRIX_TEST_RECORD"], os.O_WRONLY | os.O_APPEND | os.O_CREAT), "ab", buffering=0
)
# Only the main process writes. It hears the reports of pytest-xdist's workers and of forked tests.
_writer = None if "PYTEST_XDIST_WORKER" in os.environ else getpid()
_waiting: Counter[str] = Counter()
_repeated: set[str] = set()


def _write(*fields: object) -> None:
    if getpid() == _writer:
        whole = [f.encode(errors="replace").decode() if isinstance(f, str) else f for f in fields]
        _record.write(f"{dumps(whole)}\n".encode())


def _write_result(report: Any, outcome: str) -> None:
    traceback = report.longreprtext if report.failed else ""
    if len(traceback) > _TRACEBACK_CHARACTERS:
        traceback = f"{traceback[: _TRACEBACK_CHARACTERS // 2]}\n{traceback[-_TRACEBACK_CHARACTERS // 2 :]}"
    message = " ".join(_message(report)[:_MESSAGE_CHARACTERS].splitlines())
    _write(
        "result", report.nodeid, report.nodeid, outcome, getattr(report, "duration", 0), message, traceback
    )


def _message(report: Any) -> str:
    if hasattr(report, "wasxfail") and not report.failed:
        return f"expected to fail: {report.wasxfail}" if report.wasxfail else "expected to fail"
    if report.passed:
        return "passed on a rerun" if report.nodeid in _repeated else ""
    if isinstance(report.longrepr, (tuple, list)):
        return str(report.longrepr[-1])
    return str(getattr(getattr(report.longrepr, "reprcrash", None), "message", report.longreprtext[-400:]))


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: Any) -> Iterator[None]:
    """Record the import of each module, since that is where a native library often crashes."""
    is_module = collector.nodeid.endswith(".py")
    if is_module:
        _write("start", collector.nodeid, collector.nodeid, "")
    yield
    if is_module:
        _write("finish", collector.nodeid)


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        _write_result(report, "unloadable" if report.failed else "skipped")


def pytest_collection_finish(session: Any) -> None:
    _waiting.update(item.nodeid for item in session.items)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_node_collection_finished(ids: list[str]) -> None:
    """Note the selected tests once, although each worker reports them."""
    if not _waiting:
        _waiting.update(ids)


def pytest_runtest_logstart(nodeid: str) -> None:
    _write("start", nodeid, nodeid, "")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_logreport(report: Any) -> None:
    if report.outcome not in ("passed", "failed", "skipped"):  # A plugin is going to run it again.
        _repeated.add(report.nodeid)
    elif report.when not in ("setup", "call", "teardown"):  # The process that ran it died.
        _write_result(report, "crashed")
        pytest_runtest_logfinish(report.nodeid)
    elif report.failed:
        _write_result(report, "failed" if report.when == "call" else "error")
    elif report.when == "call" or (report.when == "setup" and report.skipped):
        _write_result(report, report.outcome)


def pytest_runtest_logfinish(nodeid: str) -> None:
    _waiting[nodeid] -= 1
    _write("finish", nodeid)


@pytest.hookimpl(hookwrapper=True)
def pytest_sessionfinish(session: Any) -> Iterator[None]:
    """Record the end both before and after other plugins, which may change the status or end the process."""
    not_run = sum((+_waiting).values())
    _write("end", int(session.exitstatus), not_run)
    yield
    _write("end", int(session.exitstatus), not_run)
