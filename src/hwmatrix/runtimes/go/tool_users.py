"""Finds the tests that run the `go` command themselves. A cell has no compiler, so they cannot pass there."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_FUNCTION = re.compile(r"(?ms)^func (?:\([^)]*\) )?(\w+)(.*?)(?=^func |\Z)")
_RUNS_GO = re.compile(r'(?m)^[^/\n]*\bexec\.Command(?:Context)?\(\s*(?:[\w.()]+,\s*)?"go"')
_TEST = re.compile(r"(Test|Example|Fuzz)(?![a-z])")


class ToolUsers(NamedTuple):
    tests: list[str]
    """Their names. No other test has one of these, so `-skip` leaves out nothing else."""
    packages: list[Path]
    """The folders whose TestMain does it, and so none of whose tests can run."""


def find_tool_users(folders: Iterable[Path]) -> ToolUsers:
    users: Counter[str] = Counter()
    everyone: Counter[str] = Counter()
    packages = []
    for folder in folders:
        texts = (file.read_text(encoding="utf-8-sig", errors="replace") for file in folder.glob("*_test.go"))
        bodies = dict(found for text in texts for found in _FUNCTION.findall(text))
        names = _with_callers({name for name, body in bodies.items() if _RUNS_GO.search(body)}, bodies)
        if "TestMain" in names:
            packages.append(folder)
        else:
            users.update(filter(_TEST.match, names))
            everyone.update(bodies.keys())
    return ToolUsers(sorted(name for name in users if users[name] == everyone[name]), packages)


def _with_callers(names: set[str], bodies: dict[str, str]) -> set[str]:
    callers = {
        caller for caller, body in bodies.items() if any(re.search(rf"\b{name}\(", body) for name in names)
    }
    return names if callers <= names else _with_callers(names | callers, bodies)
