"""A Python package: the interpreter that it installs on, and the names to import."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from hwmatrix.commands.check.lab import Lab
from hwmatrix.commands.check.subject import Subject
from hwmatrix.errors import HwmatrixError, InputError, NotPublishedError
from hwmatrix.isa.registry import ARCHES
from hwmatrix.layers.store import Layer
from hwmatrix.layers.systems.registry import DEFAULT_SYSTEM
from hwmatrix.runtimes.python.environment import installed_wheels
from hwmatrix.runtimes.python.wheel_platform import WheelPlatform

_PYTHONS = ("3.11", "3.12", "3.13", "3.14", "3.10", "3.9", "3.8")
_MODULE_SUFFIX = re.compile(r"py|(?:(?:cpython|abi3)[\w-]*\.)?so")
_NOT_THE_PRODUCT = frozenset({"test", "tests", "testing", "doc", "docs", "examples", "benchmarks", "scripts"})


def install(lab: Lab, subject: Subject, arch: str, python: str | None) -> tuple[Subject, str, Layer]:
    """The subject at one version, its Python and its layer. The default Python is tried first."""
    refusal: HwmatrixError | None = None
    for version in [python] if python else _PYTHONS:
        target = WheelPlatform(version, ARCHES[arch], DEFAULT_SYSTEM.glibc or "")
        try:
            if subject.form == "wheel" and not target.best([Path(subject.entry).name]):
                raise InputError(
                    f"{subject.entry} is for no Python on {arch} Linux that was tried; see --arch"
                )
            # An open range is resolved anew, or a stored layer would answer for an older release.
            is_published = subject.form == "requirement" and "@" not in subject.entry
            if is_published and (refusal or not subject.version):
                subject = subject.at(_newest(lab, subject, target))
            layer = subject.recipe().layer(
                lab.layers, subject.framework, version, target.arch, target.glibc, Path.cwd()
            )
            return subject, version, layer
        except NotPublishedError as error:
            if subject.form == "wheel":
                raise
            refusal = refusal or error
        except InputError as error:
            refusal = refusal or error
    raise refusal or AssertionError


def _newest(lab: Lab, subject: Subject, target: WheelPlatform) -> str:
    machine = ["--python-version", target.python, "--python-platform", target.uv_name]
    pins = lab.pip_compile(subject.entry, "--refresh", "--only-binary=:all:", "--no-deps", *machine)
    pin = re.search(r"==(\S+)", pins)
    if not pin:
        raise InputError(f"the marker of '{subject.entry}' leaves nothing to install")
    return pin[1]


def modules_of(layer: Layer, name: str) -> list[str]:
    """A wheel with no code of its own stands for the wheels that it pulls in under a longer name."""
    wheels = dict(installed_wheels(layer))
    for owners in ([name], [other for other in wheels if name in other or other in name]):
        files = (file.as_posix() for owner in owners for file in wheels.get(owner, ()))
        paths = (PurePosixPath(file.rpartition("/site-packages/")[2]) for file in files)
        if modules := import_names(paths, name):
            return modules
    raise InputError(f"{name} installs nothing to import; say what to try with --run")


def import_names(files: Iterable[PurePosixPath], name: str) -> list[str]:
    """The outermost packages and modules. One that is named like the wheel stands for all."""
    found = set()
    for file in files:
        stem, _, suffix = file.name.partition(".")
        if _MODULE_SUFFIX.fullmatch(suffix) and not (suffix == "so" and stem.startswith("lib")):
            found.add(file.parts[:-1] if stem == "__init__" else (*file.parts[:-1], stem))
    outermost = sorted(
        ".".join(parts)
        for parts in found
        if parts
        and all(map(str.isidentifier, parts))
        and not any(parts[:n] in found for n in range(1, len(parts)))
    )
    own = [module for module in outermost if module.split(".")[0] not in _NOT_THE_PRODUCT]
    namesakes = [module for module in outermost if canonicalize_name(module) == name]
    return namesakes or [module for module in own if "._" not in f".{module}"] or own
