"""Reads cibuildwheel's test settings, as they apply to one Python on Linux."""

import re
import shlex
from collections.abc import Iterator
from fnmatch import fnmatchcase

from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.runtimes.python.project.settings import Setting


class Cibuildwheel:
    def __init__(self, pyproject: Setting, python_version: str) -> None:
        top = pyproject["tool"]["cibuildwheel"]
        build = f"cp{python_version.replace('.', '')}-manylinux_{HOST_ARCH}"
        overrides = [each for each in top["overrides"].tables() if _selects(each["select"], build)]
        self._tables = [top, top["linux"], *overrides]

    def settings(self, key: str) -> list[Setting]:
        """Return what applies for a key. That is one setting, unless an override adds to an earlier one."""
        found: list[Setting] = []
        for table in self._tables:
            if setting := table[key]:
                inherit = table["inherit"][key].text()
                found = {"append": [*found, setting], "prepend": [setting, *found]}.get(inherit, [setting])
        return found

    def names(self, key: str) -> Iterator[tuple[Setting, str]]:
        """Yield each name of `test-extras` or `test-groups`."""
        for setting in self.settings(key):
            yield from ((setting, name) for name in re.findall(r"[^\s,]+", " ".join(setting.texts())))

    def commands(self, key: str) -> Iterator[list[str]]:
        """Yield the words of each simple command in a setting that holds shell commands."""
        for setting in self.settings(key):
            script = "\n".join(setting.texts()).replace("\\\n", "")
            lexer = shlex.shlex(script, posix=True, punctuation_chars=";&|\n")
            lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
            commands: list[list[str]] = [[]]
            try:
                for word in lexer:
                    if word and not word.strip(";&|\n"):
                        commands.append([])
                    else:
                        commands[-1].append(word)
            except ValueError as error:
                raise setting.error(f"this is not a shell command: {error}") from None
            yield from (words for words in commands if words and not words[0].startswith("#"))

    def test_environment(self) -> dict[str, str]:
        variables: dict[str, str] = {}
        for setting in self.settings("test-environment"):
            if isinstance(setting.value, dict):
                variables |= {name: str(value) for name, value in setting.value.items()}
            else:
                pairs = (word.partition("=") for word in split_words(setting))
                variables |= {name: value for name, _, value in pairs}
        return variables


def split_words(setting: Setting) -> list[str]:
    """Return the words of a setting that is either a list, or one text that a shell would split."""
    try:
        return shlex.split(setting.value) if isinstance(setting.value, str) else setting.texts()
    except ValueError as error:
        raise setting.error(f"its quotes do not match: {error}") from None


def from_project(word: str) -> str:
    """Turn the paths in a word that start with `{project}` or `{package}` into ones relative to it."""
    return re.sub(r"\{(?:project|package)\}(/(?=.))?/?", lambda found: "" if found[1] else ".", word)


def _selects(select: Setting, build: str) -> bool:
    return any(fnmatchcase(build, each) for each in _expand_braces(" ".join(select.texts()).split()))


def _expand_braces(patterns: list[str]) -> Iterator[str]:
    for pattern in patterns:
        if found := re.search(r"\{([^{}]*)\}", pattern):
            before, after = pattern[: found.start()], pattern[found.end() :]
            yield from _expand_braces([before + choice + after for choice in found[1].split(",")])
        else:
            yield pattern
