"""The commands with which npm, pnpm and Yarn install, build and pack a project."""

import os
import re
from abc import ABC, abstractmethod
from pathlib import Path

from hwmatrix.runtimes.node.npm import LOCK_FILES
from hwmatrix.runtimes.node.package_json import FILE, read_json


class Manager(ABC):
    packs_before_installing: bool

    @abstractmethod
    def install(self) -> list[str]:
        """Install the locked dependencies, without their install scripts."""

    @abstractmethod
    def command(self, package: str, *words: str) -> list[str]:
        """Return a command for the package in a folder, which is relative to the project's."""

    @abstractmethod
    def pack(self, package: str, destination: str) -> list[str]:
        """Write a package's tarball into a folder. Both are relative to the project's."""


class _Npm(Manager):
    """It also serves a project of Yarn 1, whose lock file it reads."""

    packs_before_installing = True

    def __init__(self, folder: Path) -> None:
        self._has_lock = any((folder / name).is_file() for name in LOCK_FILES)

    def install(self) -> list[str]:
        return ["npm", "ci" if self._has_lock else "install", "--ignore-scripts"]

    def command(self, package: str, *words: str) -> list[str]:
        return ["npm", *words, *([] if package == "." else ["--workspace", package])]

    def pack(self, package: str, destination: str) -> list[str]:
        return self.command(package, "pack", "--pack-destination", destination)


class _Fetched(Manager):
    """A manager that npx fetches. It packs a workspace only once that is installed."""

    packs_before_installing = False
    folder_option: str

    def __init__(self, release: str) -> None:
        self._start = ["npx", "--yes", release]

    def command(self, package: str, *words: str) -> list[str]:
        return [*self._start, *([] if package == "." else [self.folder_option, package]), *words]


class _Pnpm(_Fetched):
    folder_option = "--dir"

    def install(self) -> list[str]:
        return self.command(".", "install", "--ignore-scripts")

    def pack(self, package: str, destination: str) -> list[str]:
        return self.command(package, "pack", "--pack-destination", os.path.relpath(destination, package))


class _Yarn(_Fetched):
    folder_option = "--cwd"

    def install(self) -> list[str]:
        return self.command(".", "install", "--mode=skip-build")

    def pack(self, package: str, destination: str) -> list[str]:
        return self.command(package, "pack", "--out", f"{os.path.relpath(destination, package)}/%s-%v.tgz")


def manager_of(folder: Path) -> Manager:
    named = re.match(r"(pnpm|yarn)@(\d+)\.\d+\.\d+", str(read_json(folder / FILE).get("packageManager")))
    if named and named[1] == "pnpm":
        return _Pnpm(named[0])
    if named and int(named[2]) >= 3:
        return _Yarn(named[0].replace("yarn", "@yarnpkg/cli-dist"))
    if (folder / "pnpm-lock.yaml").is_file():
        return _Pnpm("pnpm@10")
    return _Yarn("@yarnpkg/cli-dist@4") if (folder / ".yarnrc.yml").is_file() else _Npm(folder)
