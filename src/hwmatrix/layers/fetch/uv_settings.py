"""Picks out those of the user's uv settings that only say how to reach a registry.

All others, such as overrides, constraints and `exclude-newer`, would change what a layer holds without the
matrix saying so. uv can only read all of a file or none of it, so it is given a filtered copy.
"""

import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import site_config_dir, user_config_path

from hwmatrix.base.files import upwards
from hwmatrix.errors import CellError

_LOCATION_KEYS = ("index", "index-url", "extra-index-url", "find-links")
_KEPT_KEYS = frozenset(
    {
        *_LOCATION_KEYS,
        *("no-index", "index-strategy", "keyring-provider", "offline", "concurrent-downloads"),
        *("native-tls", "system-certs", "allow-insecure-host", "http-proxy", "https-proxy", "no-proxy"),
    }
)
_KEPT_KEYS_OF_AN_INDEX = frozenset(
    {"name", "url", "default", "explicit", "format", "authenticate", "ignore-error-codes"}
)
_LOCATION_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
_KEPT_VARIABLES = re.compile(
    r"UV_(DEFAULT_INDEX|INDEX(_\w+)?|EXTRA_INDEX_URL|FIND_LINKS|KEYRING_PROVIDER|CREDENTIALS_DIR|OFFLINE"
    r"|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST|HTTP_\w+|REQUEST_TIMEOUT|CONCURRENT_\w+|LOCK_TIMEOUT"
    r"|\w+_ENDPOINT_URL)"
)
_INSTALLER_VARIABLES = re.compile(r"UV_\w+|PYTHON\w+|PYC_INVALIDATION_MODE|SOURCE_DATE_EPOCH|VIRTUAL_ENV")
_TRUE = ("1", "true", "yes", "on", "y", "t")


@dataclass(frozen=True)
class UvSettings:
    config: dict[str, Any]
    """The contents of a uv.toml."""
    environment: dict[str, str]

    @property
    def locations(self) -> list[str]:
        """List the indexes and find-links places that the user has set: URLs, and absolute paths."""
        found = [
            each["url"] if isinstance(each, dict) else each
            for table in (self.config, self.config.get("pip", {}))
            for key in _LOCATION_KEYS
            for each in _as_list(table.get(key, []))
        ]
        indexes = " ".join(self.environment.get(name, "") for name in _LOCATION_VARIABLES)
        found += [re.sub(r"^[\w.-]+=", "", index) for index in indexes.split()]
        found += self.environment.get("UV_FIND_LINKS", "").split(",")
        return [absolute_location(place, Path.cwd()) for place in found if place]

    @property
    def is_offline(self) -> bool:
        return self.environment.get("UV_OFFLINE", str(self.config.get("offline"))).lower() in _TRUE


def read_uv_settings() -> UvSettings:
    config: dict[str, Any] = {}
    for path, table in _config_files():
        try:
            _merge_below(config, _kept_settings(table, path.parent))
        except (TypeError, AttributeError, KeyError):
            raise CellError(f"{path} does not hold valid uv settings; `uv pip list` says why") from None
    environment = {
        name: value
        for name, value in os.environ.items()
        if _KEPT_VARIABLES.fullmatch(name) or not _INSTALLER_VARIABLES.fullmatch(name)
    }
    return UvSettings(config, environment)


def absolute_location(place: str, folder: Path) -> str:
    return place if "://" in place else str(folder / place)


def _config_files() -> Iterator[tuple[Path, Any]]:
    """Yield each file that uv would read, with its settings. The first has the highest priority."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        yield Path(named).absolute(), _read_toml(Path(named))
    elif os.environ.get("UV_NO_CONFIG", "").lower() not in _TRUE:
        yield from _project_files(Path(os.environ.get("UV_PROJECT", "")).absolute())
        system = [*site_config_dir("uv", multipath=True).split(os.pathsep), "/etc/uv"]
        for folders in ([user_config_path("uv")], system):
            if path := next(filter(Path.is_file, (Path(folder, "uv.toml") for folder in folders)), None):
                yield path, _read_toml(path)


def _project_files(start: Path) -> Iterator[tuple[Path, Any]]:
    """Yield the first settings from the project's root upwards, and those of its workspace."""
    if root_file := next(upwards(start, "pyproject.toml"), None):
        start = root_file.parent
    is_nearest = True
    for folder in (start, *start.parents):
        try:
            project = _read_toml(folder / "pyproject.toml").get("tool", {}).get("uv")
        except (CellError, AttributeError):  # uv also goes on without a pyproject.toml that it cannot read.
            project = None
        if is_nearest or (isinstance(project, dict) and "workspace" in project):
            if (folder / "uv.toml").is_file():
                is_nearest = False
                yield folder / "uv.toml", _read_toml(folder / "uv.toml")
            elif project is not None:
                is_nearest = False
                yield folder / "pyproject.toml", project


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CellError(f"cannot read uv's settings in {path}: {error}") from None


def _kept_settings(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Keep what says how to reach a registry. Paths are relative to the folder of the file."""

    def located(value: Any) -> Any:
        if isinstance(value, list):
            return [located(each) for each in value]
        if isinstance(value, dict):
            index = {key: each for key, each in value.items() if key in _KEPT_KEYS_OF_AN_INDEX}
            return index | {"url": located(value["url"])}
        return absolute_location(value, folder)

    kept = {
        key: located(value) if key in _LOCATION_KEYS else value
        for key, value in table.items()
        if key in _KEPT_KEYS
    }
    return kept | ({"pip": _kept_settings(table["pip"], folder)} if "pip" in table else {})


def _merge_below(config: dict[str, Any], lower: dict[str, Any]) -> None:
    """Merge as uv does: lists are joined, and otherwise the setting of higher priority stays."""
    for key, value in lower.items():
        if isinstance(value, dict):
            _merge_below(config.setdefault(key, {}), value)
        elif isinstance(value, list):
            config[key] = config.get(key, []) + value
        else:
            config.setdefault(key, value)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
