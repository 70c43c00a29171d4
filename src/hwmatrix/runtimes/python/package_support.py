"""Lets `check` and `bisect` try wheels and requirements."""

import ast
import re
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from hwmatrix.errors import HwmatrixError, InputError, NotPublishedError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import ARCHES
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.package import (
    Installed,
    Installer,
    NamedPackage,
    PackageSupport,
    Program,
    require_archive,
)
from hwmatrix.runtimes.python import index
from hwmatrix.runtimes.python.import_names import modules_of
from hwmatrix.runtimes.python.wheel_platform import WheelPlatform

_BY_PREFERENCE = ("3.11", "3.12", "3.13", "3.14", "3.10", "3.9", "3.8")


class PythonPackages(PackageSupport):
    file_forms = "a .whl file"
    name_forms = "a requirement such as numpy==2.3.5"
    runtime_versions = ("3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14")
    runtime_binaries = ("python3", "libpython3")

    def parse_file(self, path: Path) -> NamedPackage | None:
        if not path.name.endswith(".whl"):
            return None
        require_archive(path)
        try:
            name, version, _, _ = parse_wheel_filename(path.name)
        except InvalidWheelFilename as error:
            raise InputError(f"{error}; keep the name that the wheel was built with") from None
        arch = next((arch for arch in ARCHES.values() if path.stem.endswith(f"_{arch}")), None)
        return NamedPackage(self, name, "pip", str(path.absolute()), str(version), path.absolute(), arch)

    def parse_name(self, text: str) -> NamedPackage | None:
        try:
            # `numpy@2.3.5` is how the `framework` axis writes `numpy==2.3.5`.
            requirement = Requirement(re.sub(r"^([\w.-]+)@(?=\d)", r"\1==", text))
        except InvalidRequirement:
            return None
        pins = (each.version for each in requirement.specifier if each.operator == "==")
        version = next((pin for pin in pins if "*" not in pin), None)
        return NamedPackage(self, canonicalize_name(requirement.name), "pip", str(requirement), version)

    def require_runnable(self, code: str) -> None:
        try:
            statements = ast.parse(code).body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise InputError(f"--run: it is not Python code: {error}") from None
        if not statements:
            raise InputError("--run: there is no code in it")

    def install(self, installer: Installer, package: NamedPackage, runtime_version: str | None) -> Installed:
        """Install the package for the given Python, or else for the first that it has a wheel for."""
        refusal: HwmatrixError | None = None
        for python in [runtime_version] if runtime_version else _BY_PREFERENCE:
            platform = WheelPlatform(python, installer.arch, installer.system.glibc or "")
            try:
                if package.file and not platform.best([package.file.name]):
                    raise InputError(
                        f"{package.entry} is for no Python on {platform.arch} Linux that was tried;"
                        " see --arch"
                    )
                # An open range is resolved anew, or a stored layer would answer for an older release.
                is_on_an_index = not package.file and "@" not in package.entry
                if is_on_an_index and (refusal or not package.version):
                    newest = index.newest_version(installer.layers, package.entry, platform)
                    package = self.at_version(package, newest)
                return Installed(package, installer.layer(package, python), python)
            except NotPublishedError as error:
                if package.file:
                    raise
                refusal = refusal or error
            except InputError as error:
                refusal = refusal or error
        raise refusal or AssertionError

    def write_program(self, installed: Installed, code: str | None, arch: Arch, folder: Path) -> Program:
        imports = "" if code else f"import {', '.join(modules_of(installed.layer, installed.package.name))}"
        file = folder / "hwmatrix_check.py"
        file.write_text(code or imports, encoding="utf-8")
        return Program(file, imports or "the code given with --run")

    def at_version(self, package: NamedPackage, version: str) -> NamedPackage:
        extras = ",".join(sorted(Requirement(package.entry).extras))
        name = f"{package.name}[{extras}]" if extras else package.name
        return replace(package, entry=f"{name}=={version}", version=version)

    def published_versions(self, layers: LayerStore, package: NamedPackage, known: str) -> set[str]:
        return index.published_versions(layers, package.name)
