"""Finds the commands that start `node --test`, Vitest or Jest among the scripts of a package.json."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from hwmatrix.runtimes.node.package_json import About, table

_WORD = r"""(?:[^\s;&|'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+"""
_COMMAND = re.compile(rf"{_WORD}(?:[ \t]+{_WORD})*", re.DOTALL)
_SETTINGS = r"(?:(?:cross-env|env)\s+|\w+=" + _WORD + r"\s+)*"
_TOOL = re.compile(
    rf"{_SETTINGS}(?:(?:npx|c8|nyc)\s+(?:{_WORD}\s+)*?)?"
    rf"(?:\S*\b(?:vitest|jest|borp)(?!\S)|(?:node|tsx)\s+(?:{_WORD}\s+)*?(?:--test|\S*(?:jest|vitest)(?:\.m?js)?)(?!\S))"
)
_OTHER_SCRIPT = re.compile(
    rf"({_SETTINGS})(?:npm|yarn|pnpm)\s+(?:run(?:-script)?\s+)?(?:-s\s+|--silent\s+)?([\w:.-]+)(?:\s+--(?!\S))?(.*)",
    re.DOTALL,
)
_SEVERAL_SCRIPTS = re.compile(r"(?:run-[sp]|npm-run-all2?)\s+(.*)", re.DOTALL)
_THROUGH_A_MANAGER = re.compile(r"\b(?:npx|(?:yarn|pnpm)(?: exec)?)\s+(?=(?:vitest|jest)\b)")
_PACKAGES = {"vitest": "vitest run", "jest": "jest"}


def commands_of(about: About) -> list[str]:
    """List the shell commands of the script `test` that run tests, without those that lint or build."""
    scripts = {name: str(text) for name, text in table(about, "scripts").items()}
    return list(dict.fromkeys(_commands(scripts, "test", ())))


def default_commands(about: About, installed: Mapping[str, object]) -> list[str]:
    """Choose how to run a project's tests: as its script does, or else with a tool that is installed."""
    tools = (command for name, command in _PACKAGES.items() if name in installed)
    return commands_of(about) or [next(tools, "node --test")]


def _commands(scripts: Mapping[str, str], name: str, above: tuple[str, ...]) -> Iterator[str]:
    if name in above:
        return
    for found in _COMMAND.findall(scripts.get(name, "").replace("2>&1", "")):
        other, several = _OTHER_SCRIPT.fullmatch(found), _SEVERAL_SCRIPTS.fullmatch(found)
        if other and other[2] in scripts:
            yield from (
                f"{other[1]}{each}{other[3]}" for each in _commands(scripts, other[2], (*above, name))
            )
        elif several:
            patterns = [word.strip("'\"") for word in several[1].split()]
            for each in (each for each in scripts if any(fnmatchcase(each, pattern) for pattern in patterns)):
                yield from _commands(scripts, each, (*above, name))
        elif _TOOL.match(command := _THROUGH_A_MANAGER.sub("", found)):
            yield command
