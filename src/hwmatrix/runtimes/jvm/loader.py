"""Writes the program that loads a jar's native libraries and a sample of its classes."""

import graphlib
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hwmatrix.base.text import count
from hwmatrix.binaries import archive, elf
from hwmatrix.binaries.inventory import NativeFile, native_members
from hwmatrix.binaries.library import is_cpu_variant
from hwmatrix.errors import InputError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.store import Layer
from hwmatrix.runtimes.jvm.jars import installed_jars
from hwmatrix.runtimes.package import Installed, Program

_LIBRARY_FOLDER = "libraries"
_CLASSES_OF_A_VERSION = 200


def write_loader(installed: Installed, class_name: str | None, arch: Arch, folder: Path) -> Program:
    """Copy Load.java into `folder`, with the list of what it is to load."""
    lines, evidence = [f"initialise {class_name}"], f"initialising {class_name}"
    if not class_name:
        libraries = _unpack_libraries(installed.layer, arch, folder / _LIBRARY_FOLDER)
        classes = _sample_classes(installed)
        if not libraries and not classes:
            raise InputError(
                f"{installed.package.entry} holds no class, and no native library for {arch} Linux"
            )
        lines = [*(f"class {name}" for name in classes), *(f"library {name}" for name in libraries)]
        evidence = f"loading {count(len(classes), 'class file')} and {count(len(libraries), 'native file')}"
    (folder / "load.txt").write_text("\n".join(lines), encoding="utf-8")
    return Program(Path(shutil.copy(Path(__file__).with_name("Load.java"), folder)), evidence)


def _sample_classes(installed: Installed) -> list[str]:
    """Choose classes of each class-file version, from the package's own jar if it has any."""
    own: dict[int, list[str]] = defaultdict(list)
    others: dict[int, list[str]] = defaultdict(list)
    for package, jar in installed_jars(installed.layer):
        classes = own if f"{package}:".startswith(f"{installed.package.name}:") else others
        for member in archive.own_members(jar):
            if version := member.class_version:
                classes[version].append(member.path.removesuffix(".class").replace("/", "."))
    groups = (own or others).values()
    return [name for group in groups for name in group[:: 1 + len(group) // _CLASSES_OF_A_VERSION]]


def _unpack_libraries(layer: Layer, arch: Arch, folder: Path) -> list[str]:
    """Unpack the libraries of all jars into `folder`, and list them so that each follows those it needs."""
    folder.mkdir()
    needs: dict[str, list[str]] = {}
    file_of_soname: dict[str, str] = {}
    for file in native_files(layer):
        path = PurePosixPath(file.path.partition("!/")[2])
        is_for_a_special_cpu = is_cpu_variant(str(path.parent), ["."])
        if path.name in needs or ".so" not in path.name or is_for_a_special_cpu:
            continue
        with suppress(*elf.DAMAGE):
            if file.platform == f"linux-{arch}":
                file_of_soname[file.elf.soname or path.name], needs[path.name] = path.name, file.elf.needed
                file.copy_to(folder / path.name)

    graph = {name: [file_of_soname.get(each, each) for each in needed] for name, needed in needs.items()}
    try:
        libraries = [name for name in graphlib.TopologicalSorter(graph).static_order() if name in needs]
    except graphlib.CycleError:
        libraries = list(needs)
    return [name for name in libraries if not is_cpu_variant(name, libraries)]


def native_files(layer: Layer) -> Iterator[NativeFile]:
    """Yield each ELF file of each jar, under a name such as `app.jar!/linux/libapp.so`."""
    for _, jar in installed_jars(layer):
        yield from native_members(archive.members(jar, jar.name), f"{jar.name}!/")
