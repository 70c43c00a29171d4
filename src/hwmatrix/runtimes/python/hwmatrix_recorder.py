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
_NO_TESTS = 5

_record = os.fdopen(
    os.open(os.environ["HWMATRIX_TEST_RECORD"], os.O_WRONLY | os.O_APPEND | os.O_CREAT), "ab", buffering=0
)
# The main process writes the outcomes. It hears the reports of pytest-xdist's workers and of forked tests.
_writer, _worker = (None, getpid()) if "PYTEST_XDIST_WORKER" in os.environ else (getpid(), None)
_waiting: Counter[str] = Counter()
_repeated: set[str] = set()
_count = {"done": 0, "total": 0}


def _chosen(mark: str) -> Counter[str]:
    """Read the ids with this mark from the file that says what is left after a crash."""
    try:
        with open(f"{os.environ['HWMATRIX_TEST_RECORD']}.chosen", "rb") as stream:  # noqa: PTH123
            entries = stream.read().decode().split("\0")
    except FileNotFoundError:
        entries = []
    return Counter(entry[1:] for entry in entries if entry.startswith(mark))


_done, _crashed = _chosen("-"), _chosen("!")


def _as_recorded(text: str) -> str:
    return text.encode(errors="replace").decode()


def _write(*fields: object) -> None:
    if getpid() == _writer:
        whole = [_as_recorded(f) if isinstance(f, str) else f for f in fields]
        _record.write(f"{dumps(whole)}\n".encode())


def _turn_to(name: str) -> None:
    """Record what a worker does next, so that a fault in it or in its children can be tied to that."""
    if getpid() == _worker:
        _record.write(f"{dumps(['worker', _worker, _as_recorded(name)])}\n".encode())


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
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message)
    # A module that cannot be imported has only a text, in which pytest marks the exception's lines.
    marked = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E   ")]
    return "\n".join(marked) or str(report.longreprtext[-400:])


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: Any) -> None:
    """Drop the arguments that name a test in a module that crashed, since pytest would not find it."""
    modules = tuple(f"/{name}" for name in _crashed if "::" not in name)
    if modules:
        arguments = session.config.args
        arguments[:] = [each for each in arguments if not f"/{each.partition('::')[0]}".endswith(modules)]


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: Any) -> Iterator[None]:
    """Record the import of each module, since that is where a native library often crashes."""
    is_module = collector.nodeid.endswith(".py")
    if is_module and _as_recorded(collector.nodeid) in _crashed:
        collector.collect = list  # Its import has crashed an earlier start.
    if is_module:
        _write("start group", collector.nodeid, collector.nodeid, "")
        _turn_to(collector.nodeid)
    yield
    if is_module:
        _turn_to("")
        _write("finish", collector.nodeid)


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        _write_result(report, "unloadable" if report.failed else "skipped")


@pytest.hookimpl(hookwrapper=True)
def pytest_collection_modifyitems(config: Any, items: list[Any]) -> Iterator[None]:
    """Leave out the tests that an earlier start has dealt with, once other plugins have made their choice."""
    yield
    if _crashed or _done:
        settled = _done + _crashed
        kept: list[Any] = []
        dropped: list[Any] = []
        for item in items:
            name = _as_recorded(item.nodeid)
            is_wanted = settled[name] <= 0
            settled[name] -= 1
            (kept if is_wanted else dropped).append(item)
        items[:] = kept
        config.hook.pytest_deselected(items=dropped)


def _select(ids: list[str]) -> None:
    _waiting.update(ids)
    _count["total"] += len(ids)
    _write("count", _count["done"], _count["total"])


def pytest_collection_finish(session: Any) -> None:
    _select([item.nodeid for item in session.items])


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_node_collection_finished(ids: list[str]) -> None:
    """Note the selected tests once, although each worker reports them."""
    if not _waiting:
        _select(ids)


def pytest_runtest_logstart(nodeid: str) -> None:
    _write("start", nodeid, nodeid, "")
    _turn_to(nodeid)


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
    _count["done"] += _waiting[nodeid] > 0
    _waiting[nodeid] -= 1
    _turn_to("")
    _write("finish", nodeid)
    _write("count", _count["done"], _count["total"])


@pytest.hookimpl(hookwrapper=True)
def pytest_sessionfinish(session: Any) -> Iterator[None]:
    """Record the end both before and after other plugins, which may change the status or end the process."""
    if (_crashed or _done) and session.exitstatus == _NO_TESTS:  # The crash was in the last test.
        session.exitstatus = 0
    not_run = sum((+_waiting).values())
    _write("end", int(session.exitstatus), not_run)
    yield
    _write("end", int(session.exitstatus), not_run)
