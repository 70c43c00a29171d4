"""A pytest plugin that checks where the project was imported from."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pytest

_guard: Any = __import__("hwmatrix_imports")
_LAYOUT = _guard.LAYOUT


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
    yield
