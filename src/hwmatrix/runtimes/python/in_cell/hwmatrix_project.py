"""A pytest plugin that checks where the project was imported from, and copes with its settings."""

from __future__ import annotations

import atexit
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pytest

_guard: Any = __import__("hwmatrix_imports")
_LAYOUT = _guard.LAYOUT
_COMMAND, _ENVIRONMENT = [sys.executable, "-m", "pytest", *sys.argv[1:]], dict(os.environ)
_USAGE_ERROR = 4
_UNKNOWN_SETTING = re.compile(r"not found in `markers`|Unknown pytest\.mark|Unknown config option")
_errors: list[str] = []


def _loaded_files() -> dict[str, str]:
    """Return the real file of each loaded module that belongs to one of the project's packages."""
    packages = tuple(f"{name}." for name in _LAYOUT["installed"])
    files = {}
    for name, module in list(sys.modules.items()):
        with suppress(AttributeError):  # Going past the module's own hooks keeps a lazy module unloaded.
            if f"{name}.".startswith(packages):
                file = object.__getattribute__(module, "__dict__").get("__file__")
                if isinstance(file, str):
                    files[name] = os.path.realpath(file)
    return files


@pytest.hookimpl(hookwrapper=True)
def pytest_runtestloop(session: Any) -> Iterator[None]:
    """Add a failure for each module of the project that the tests loaded from the source tree after all."""
    yield
    for name, file in _loaded_files().items():
        if _guard.is_source(file):
            problem = f"{name} was loaded from {file}, and not from the installed package; import it by name"
            report = pytest.CollectReport(f"import {name}", "failed", problem, [])
            session.config.hook.pytest_collectreport(report=report)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    for name, file in _loaded_files().items():
        if name in _LAYOUT["installed"] and _LAYOUT["trees"]:
            terminalreporter.write_line(f"hwmatrix: {name} was imported from {file}")


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: Any) -> Iterator[None]:
    if early_config.known_args_namespace.pyargs:  # pytest then collects the tests that the wheel ships.
        for name in set(_LAYOUT["tests"]) - set(_LAYOUT["unshipped_tests"]):
            del _LAYOUT["tests"][name]
    outcome: Any = yield
    if outcome.excinfo and not _is_for_lack_of_a_package(outcome.excinfo[1]):
        atexit.unregister(_start_again_without_settings)


def _is_for_lack_of_a_package(error: BaseException) -> bool:
    """Say whether pytest could not start because a package other than the project is not installed."""
    cause = error.__cause__ or error.__context__
    if isinstance(cause, ModuleNotFoundError) and cause.name:
        return cause.name.partition(".")[0] not in {name.partition(".")[0] for name in _LAYOUT["installed"]}
    return isinstance(error, pytest.UsageError)


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main() -> Iterator[None]:
    outcome: Any = yield
    error = outcome.excinfo[1] if outcome.excinfo else None
    is_misused = isinstance(error, pytest.UsageError) if error else outcome.get_result() == _USAGE_ERROR
    if not (is_misused or any(map(_UNKNOWN_SETTING.search, _errors))):
        atexit.unregister(_start_again_without_settings)


def pytest_collectreport(report: Any) -> None:
    if report.failed:
        _errors.append(report.longreprtext)


def pytest_internalerror(excinfo: Any) -> None:
    _errors.append(str(excinfo.value))


def pytest_runtest_logstart() -> None:
    atexit.unregister(_start_again_without_settings)


def _start_again_without_settings() -> None:
    """Run pytest without the project's settings, since they kept it from running any test.

    This is only for a scenario that did not ask for them, whose recipe may lack the plugins that they need.
    """
    present = list(filter(os.path.isfile, _LAYOUT["optional_settings"]))
    if present:
        for path in present:
            os.remove(path)
        print(
            "hwmatrix: pytest cannot start with the project's settings, so it starts again without"
            f" {', '.join(map(os.path.basename, present))}. To use them, add what they need to the recipe.",
            flush=True,
        )
        os.truncate(_ENVIRONMENT["HWMATRIX_TEST_RECORD"], 0)
        os.execve(sys.executable, _COMMAND, _ENVIRONMENT)


if "PYTEST_XDIST_WORKER" not in os.environ:
    atexit.register(_start_again_without_settings)
