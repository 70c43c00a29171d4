"""Has uv resolve requirements to exact files, and then install those very files."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli_w

from hwmatrix.errors import CellError
from hwmatrix.layers.build import Build, ToolError
from hwmatrix.layers.fetch.uv import constraints, uv
from hwmatrix.layers.fetch.uv_settings import read_uv_settings
from hwmatrix.runtimes.python.wheel_platform import WheelPlatform


@dataclass(frozen=True)
class ResolvedFile:
    """The file that was chosen for one package."""

    package: str
    version: str
    url: str
    sha256: str
    is_direct: bool
    """Whether a requirement named the file itself, so that no index was asked."""

    @property
    def name(self) -> str:
        return Path(unquote(urlsplit(self.url).path)).name

    @property
    def path(self) -> Path | None:
        return local_path(self.url)


def local_path(location: str) -> Path | None:
    """Return the path of a location on this host, or None for a remote one."""
    if location.startswith("file:"):
        return Path(unquote(urlsplit(location).path))
    return None if "://" in location else Path(location)


@dataclass(frozen=True)
class Resolver:
    build: Build
    python: Path
    """An interpreter or a virtual environment of the cell's Python version, which runs on this host."""
    platform: WheelPlatform
    retries: bool = True

    def resolve(self, requirements: Sequence[str], options: Sequence[str]) -> list[ResolvedFile]:
        """Choose only wheels: a build from source would be made for this host, and not for the cell."""
        wanted, answer = self.build.scratch / "requirements.in", self.build.scratch / "pylock.toml"
        wanted.write_text("\n".join(requirements), encoding="utf-8")
        answer.unlink(missing_ok=True)  # uv would prefer the versions and hashes in it.
        options = ["--quiet", "--only-binary=:all:", *options, *constraints(self.build)]
        self._uv("compile", *options, *_bypassing_the_cache(requirements), wanted, "-o", answer)
        packages = tomllib.loads(answer.read_text(encoding="utf-8")).get("packages", [])
        return [self._chosen_file(package) for package in packages]

    def install(self, files: Sequence[ResolvedFile]) -> None:
        """Install exactly these files. uv refuses one whose content has another hash."""
        exact = self.build.scratch / "pylock.exact.toml"
        content = {"lock-version": "1.0", "created-by": "hwmatrix", "packages": list(map(_lock_entry, files))}
        exact.write_text(tomli_w.dumps(content), encoding="utf-8")
        arguments = ("--compile-bytecode", "--link-mode=copy", "-r", str(exact))
        try:
            try:
                self._uv("install", *arguments)
            except ToolError as error:
                if "Hash mismatch" not in str(error):
                    raise
                self._uv("install", "--no-cache", *arguments)  # The cache had an earlier file of that URL.
        except ToolError as error:
            # The registry has answered, so an older layer must not stand in for this one.
            raise CellError(str(error)) from None

    def _uv(self, command: str, *arguments: str | Path) -> None:
        machine = ("--python", str(self.python), "--python-platform", self.platform.uv_name)
        uv(self.build, "pip", command, *machine, *arguments, retries=self.retries)

    def _chosen_file(self, package: dict[str, Any]) -> ResolvedFile:
        name, is_direct = package["name"], "archive" in package
        entries = [package["archive"]] if is_direct else package.get("wheels", [])
        files = [
            ResolvedFile(name, package.get("version", ""), self._url(entry), _sha256(entry), is_direct)
            for entry in entries
        ]
        wheels = {file.name: file for file in files if file.name.endswith(".whl")}
        if not wheels:
            raise CellError(f"{name} is not given as a wheel; build one with `pip wheel`, and name that")
        file = wheels[self.platform.best(wheels) or next(iter(wheels))]
        if file.sha256:
            return file
        if is_direct:
            raise CellError(f"uv gave no SHA-256 for {file.name}; end its URL with #sha256=DIGEST")
        # The index publishes no SHA-256. uv computes one for a file that a requirement names.
        (hashed,) = self.resolve([f"{name} @ {file.url}"], ["--no-deps", "--generate-hashes"])
        return ResolvedFile(name, file.version, file.url, hashed.sha256, is_direct)

    def _url(self, entry: dict[str, Any]) -> str:
        return str(entry.get("url") or (self.build.scratch / entry["path"]).resolve().as_uri())


def _bypassing_the_cache(requirements: Sequence[str]) -> list[str]:
    """Return the option that makes uv ask again.

    Where a file can be replaced, asking whether it has changed is not enough: servers compare whole seconds.
    """
    settings = read_uv_settings()
    if settings.is_offline:
        return []
    return ["--no-cache" if settings.locations or "://" in "".join(requirements) else "--refresh"]


def _sha256(entry: dict[str, Any]) -> str:
    return str(entry.get("hashes", {}).get("sha256", ""))


def _lock_entry(file: ResolvedFile) -> dict[str, Any]:
    location = {"path": str(file.path)} if file.path else {"url": file.url}
    entry = {**location, "hashes": {"sha256": file.sha256}}
    source = {"archive": entry} if file.is_direct else {"wheels": [{"name": file.name, **entry}]}
    return {"name": file.package, "version": file.version, **source}
