"""Finds a project's pytest configuration, and the plugins that it needs."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from hwmatrix.runtimes.python.project.cibuildwheel import split_words
from hwmatrix.runtimes.python.project.settings import Setting, read_settings

CONFIG_FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg"),
)
"""The files that may hold pytest's configuration, in the order in which it tries them."""

_PLUGINS = {
    "hypothesis": "--hypothesis-*",
    "pytest-asyncio": "--asyncio-mode asyncio_*",
    "pytest-benchmark": "--benchmark-*",
    "pytest-codspeed": "--codspeed*",
    "pytest-cov": "--cov --cov-* --no-cov*",
    "pytest-django": "--ds --reuse-db DJANGO_SETTINGS_MODULE",
    "pytest-doctestplus": "--doctest-plus* --doctest-rst doctest_plus*",
    "pytest-env": "env env_files --envfile",
    "pytest-forked": "--forked",
    "pytest-html": "--html --self-contained-html",
    "pytest-instafail": "--instafail",
    "pytest-mock": "mock_use_standalone_module mock_traceback_monkeypatch",
    "pytest-mpl": "--mpl --mpl-*",
    "pytest-random-order": "--random-order*",
    "pytest-randomly": "--randomly-*",
    "pytest-remotedata": "--remote-data remote_data_strict",
    "pytest-repeat": "--count --repeat-scope",
    "pytest-rerunfailures": "--reruns* --only-rerun reruns",
    "pytest-run-parallel": "--parallel-threads --iterations thread_unsafe_*",
    "pytest-socket": "--disable-socket --allow-hosts --allow-unix-socket",
    "pytest-timeout": "--timeout* --session-timeout timeout timeout_*",
    "pytest-xdist": "-n -n[0-9]* -nauto -nlogical --numprocesses --dist --maxprocesses --max-worker-restart",
}
"""For each plugin, globs of the options and configuration keys that it adds."""

_PLUGIN_MODULES = {"xdist": "pytest-xdist"} | {name.replace("-", "_"): name for name in _PLUGINS}

_UNKNOWN_OPTIONS = re.compile(r"(?m)(?:error: unrecognized arguments|Unknown config option): (.{1,500})")
_UNKNOWN_MARK = re.compile(r"'(\w{1,80})' not found in `markers`|Unknown pytest\.mark\.(\w{1,80})")
_REQUIRED_PLUGINS = re.compile(r"Missing required plugins: (.{1,500})")
_MISSING_MODULE = re.compile(r"No module named '(\w{1,80})'")
_FAILED_IMPORTS = ("while loading conftest", "Error importing plugin", "while parsing the following warning")


def find_pytest_config(folder: Path) -> Setting:
    """Return the section that pytest would read in a folder. If there is none, its `file` is the folder."""
    for name in CONFIG_FILES:
        file = read_settings(folder / name)
        if name == "pyproject.toml":
            section = file["tool"]["pytest"]["ini_options"] or file["tool"]["pytest"]
        else:
            section = file["tool:pytest" if name == "setup.cfg" else "pytest"]
        if section or (file and "pytest" in name):  # pytest's own files count even when they are empty.
            return section
    return Setting(folder)


def find_settings(folders: Sequence[Path]) -> Iterator[Path]:
    """Yield the files that pytest reads on its way up through some folders. It stops at its configuration."""
    for folder in folders:
        if (folder / "conftest.py").is_file():
            yield folder / "conftest.py"
        if (file := find_pytest_config(folder).file) != folder:
            yield file
            return


def needed_plugins(config: Setting, arguments: Sequence[str]) -> Iterator[str]:
    """Yield a requirement for each plugin that a configuration and further arguments rely on."""
    yield from split_words(config["required_plugins"])
    words = [*split_words(config["addopts"]), *arguments]
    used = [*(word.partition("=")[0] for word in words if word.startswith("-")), *config.table()]
    yield from _plugins_that_add(used)
    for name in re.findall(r"(?<!\S)-p *(\w+)", " ".join(words)):
        if plugin := _PLUGIN_MODULES.get(name) or _PLUGIN_MODULES.get(f"pytest_{name}"):
            yield plugin


def has_env_table(folder: Path) -> bool:
    """Say whether a folder has pytest-env's own table, which pytest passes over without that plugin."""
    tables = [read_settings(folder / name)["pytest_env"] for name in ("pytest.toml", ".pytest.toml")]
    return any([*tables, read_settings(folder / "pyproject.toml")["tool"]["pytest_env"]])


def _plugins_that_add(names: Sequence[str]) -> Iterator[str]:
    for plugin, globs in _PLUGINS.items():
        if any(fnmatchcase(name, glob) for name in names for glob in globs.split()):
            yield plugin


def advice_on_start(output: str) -> str | None:
    """Say what to add to the recipe, if pytest's output shows that its settings need a missing package."""
    lacking = [name for line in _REQUIRED_PLUGINS.findall(output) for name in line.split(", ")]
    words = [word for line in _UNKNOWN_OPTIONS.findall(output) for word in line.split()]
    options = [word.partition("=")[0] for word in words]
    lacking += _plugins_that_add(options)
    if options and not lacking:
        lacking.append(f"the plugin that has `{options[0]}`")
    for mark in map("".join, _UNKNOWN_MARK.findall(output)):
        lacking.append(_PLUGIN_MODULES.get(f"pytest_{mark}", f"the plugin that has the mark `{mark}`"))
    if any(sign in output for sign in _FAILED_IMPORTS):
        for module in _MISSING_MODULE.findall(output):
            lacking.append(_PLUGIN_MODULES.get(module, f"the package that has the module `{module}`"))
    if not lacking:
        return None
    return (
        "pytest cannot start with the project's settings."
        f" Add {' and '.join(dict.fromkeys(lacking))} to the framework's recipe, under `pip`."
    )
