"""Reads the name of a package, installs it, and writes the scenario that tries it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import yaml
from pydantic import ValidationError

from hwmatrix.cell.gpu_libraries import gpu_libraries
from hwmatrix.commands.ad_hoc.harness import CellTemplate, Harness
from hwmatrix.config.project import Project, load_project
from hwmatrix.config.recipe import Recipe
from hwmatrix.errors import InputError
from hwmatrix.gpus.code import GpuCode
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.store import Layer
from hwmatrix.layers.systems.roots import system_layer
from hwmatrix.runtimes.package import (
    BuiltSystem,
    Installed,
    Installer,
    NamedPackage,
    PackageSupport,
    Platform,
)
from hwmatrix.runtimes.registry import RUNTIMES
from hwmatrix.runtimes.runtime import Runtime
from hwmatrix.runtimes.system_runtime import SYSTEM

_MAX_LENGTH = 1000
_COMPILED_FILE = re.compile(r"[\w./+-]{1,250}\.(?:so[.0-9]*|[ao]|cubin|fatbin|ptx)")
_SCENARIO = "check"
_TIMEOUT = 900
_ANY_GPU = "T4"
"""A matrix with an inspection must list a GPU. The cells that are made from it have their own."""


class PreparedPackage(NamedTuple):
    template: CellTemplate
    installed: Installed
    platform: Platform
    evidence: str
    """What a passing cell has done."""


class _ProjectInWorkingFolder(Project):
    """A project with a temporary matrix file, whose paths are relative to where the command was typed."""

    @cached_property
    def folder(self) -> Path:
        return Path.cwd()


def package_supports() -> list[PackageSupport]:
    return [runtime.package_support for runtime in RUNTIMES.values() if runtime.package_support]


def parse_package(text: str, companions: Sequence[str] = ()) -> NamedPackage:
    """Read a package with whichever runtime recognises it, first as a file and then as a name."""
    text = text.strip()
    if len(text) > _MAX_LENGTH or re.search(r"[{}\n]", text):
        raise InputError(f"a package is one line of at most {_MAX_LENGTH} characters, without braces")
    supports = package_supports()
    for support in supports if "://" not in text else ():
        if package := support.parse_file(Path(text).expanduser()):
            return replace(package, companions=tuple(companions))
    if _COMPILED_FILE.fullmatch(text):  # It would pass for the name of a published package.
        trouble = "is not a shared library or a program" if Path(text).exists() else "does not exist"
        raise InputError(f"{text} {trouble}")
    by_prefix = [each for each in supports if each.name_prefix and text.startswith(each.name_prefix)]
    for support in by_prefix or supports:
        if package := support.parse_name(text):
            return replace(package, companions=tuple(companions))
    *others, last = (form for each in supports for form in (each.file_forms, each.name_forms) if form)
    raise InputError(f"'{text}' is not {', '.join(others)}, or {last}")


def parse_list(path: Path, companions: Sequence[str] = ()) -> NamedPackage:
    """Read the file given with `-r`."""
    listing = next(filter(None, (support.parse_list(path) for support in package_supports())))
    return replace(listing, companions=tuple(companions))


def runtime_for(package: NamedPackage) -> Runtime:
    return next(runtime for runtime in RUNTIMES.values() if runtime.package_support is package.support)


def recipe_for(package: NamedPackage) -> Recipe:
    """Return the recipe that installs a package and its companions."""
    companions = (text.replace("{version}", package.version or "") for text in package.companions)
    entries: dict[str, list[str]] = {}
    for each in (package, *map(parse_package, companions)):
        if each.support is not package.support:
            raise InputError(f"{each.entry} and {package.entry} do not run on the same runtime")
        each.support.require_installable(each)
        entries.setdefault(each.recipe_key, []).extend(each.support.recipe_entries(each))
    try:
        return Recipe.model_validate(entries)
    except ValidationError as error:
        raise InputError(f"cannot use {package.entry}: {error.errors()[0]['msg']}") from None


def with_known_libc(harness: Harness, platform: Platform) -> Platform:
    """Fill in the glibc of a system, such as an image, that only its files can tell.

    An image or a root without glibc is tried with its own runtime by default.
    """
    if platform.root or (platform.system.glibc and platform.runtime_version != SYSTEM):
        return platform
    layer = system_layer(harness.layers, platform.system, platform.arch, Path.cwd())
    default = None if layer.manifest.glibc or platform.system.libc else SYSTEM
    return platform._replace(
        system=replace(platform.system, glibc=layer.manifest.glibc or None),
        runtime_version=platform.runtime_version or default,
        root=BuiltSystem(layer.digest, layer, harness.layers),
    )


def prepare(harness: Harness, package: NamedPackage, code: str | None, platform: Platform) -> PreparedPackage:
    """Install a package, and write a scenario that runs `code` or else just loads it."""
    platform = with_known_libc(harness, platform)
    return prepare_installed(harness, install(harness, package, platform), code, platform)


def install(harness: Harness, package: NamedPackage, platform: Platform) -> Installed:
    """Install a package for a platform whose C library is known."""
    layer = partial(framework_layer, harness, platform=platform)
    return package.support.install(Installer(harness.layers, platform, layer), package)


def framework_layer(harness: Harness, package: NamedPackage, version: str, platform: Platform) -> Layer:
    """Return the layer with a package and its companions, for one version of their runtime."""
    layers, arch, root = harness.layers, platform.arch, platform.root
    system = root.layer if root else system_layer(layers, platform.system, arch, Path.cwd())
    return recipe_for(package).layer(layers, package.framework, version, arch, system, Path.cwd())


def installed_gpu_libraries(harness: Harness, installed: Installed, arch: Arch) -> list[GpuCode]:
    package = installed.package
    return gpu_libraries(harness.layers, package.framework, recipe_for(package), installed.layer, arch)


def prepare_inspection(harness: Harness, package: NamedPackage, platform: Platform) -> CellTemplate:
    """Install a package, and write a scenario that only inspects its GPU code."""
    platform = with_known_libc(harness, platform)
    installed = install(harness, package, platform)
    return _template(harness, installed, platform, _scenario_folder(harness, _SCENARIO), {"inspect": "gpu"})


def prepare_installed(
    harness: Harness,
    installed: Installed,
    code: str | None,
    platform: Platform,
    member: NamedPackage | None = None,
) -> PreparedPackage:
    """Write the scenario for what has been installed, or for one `member` of an installed list."""
    scenario = f"load-{member.framework.partition('@')[0]}" if member else _SCENARIO
    support, folder = installed.package.support, _scenario_folder(harness, scenario)
    tried = installed._replace(package=member) if member else installed
    if not code:
        support.require_loadable(tried, platform)
    program = support.write_program(tried, code, platform.arch, folder)
    template = _template(
        harness, installed, platform, folder, {"run": program.file.name, "timeout": _TIMEOUT}
    )
    return PreparedPackage(template, tried, platform, program.evidence)


def _scenario_folder(harness: Harness, name: str) -> Path:
    folder = harness.temporary_folder() / "scenarios" / name
    folder.mkdir(parents=True)
    return folder


def _template(
    harness: Harness, installed: Installed, platform: Platform, folder: Path, settings: Mapping[str, object]
) -> CellTemplate:
    """Write a scenario with these settings into `folder`, and a matrix file above it, and load them."""
    package, runtime = installed.package, runtime_for(installed.package)
    name, matrix_file = package.framework.partition("@")[0], folder.parent.parent / "matrix.yaml"
    recipe = recipe_for(package).model_dump(exclude_unset=True)
    listed = {"framework": package.framework} | ({"gpu": _ANY_GPU} if "inspect" in settings else {})
    documents = {
        matrix_file: {"frameworks": {name: recipe}, "matrix": listed},
        folder / "scenario.yaml": {"frameworks": name, **settings},
    }
    for path, document in documents.items():
        path.write_text(yaml.safe_dump(document), encoding="utf-8")
    loaded = load_project(matrix_file)
    project = _ProjectInWorkingFolder(**{field.name: getattr(loaded, field.name) for field in fields(loaded)})

    axes = {"framework": package.framework, "os": platform.system.name}
    if runtime.has_versions and (version := installed.runtime_version or platform.runtime_version):
        axes[runtime.name] = version
    return CellTemplate(harness, project, project.scenarios[folder.name], runtime, axes)
