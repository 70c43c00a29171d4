"""Writes the program that loads a jar's native libraries and a sample of its classes."""

import graphlib
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hwmatrix.base.text import count
from hwmatrix.binaries import archive, elf
from hwmatrix.binaries.cpu_variants import is_cpu_variant
from hwmatrix.errors import InputError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.store import Layer
from hwmatrix.runtimes.jvm.jars import installed_jars
from hwmatrix.runtimes.package import Installed, Program

_LIBRARY_FOLDER = "libraries"
_CLASSES_OF_A_VERSION = 200
_OTHER_SYSTEMS = ("android", "bsd", "sunos", "solaris", "dragonfly", "musl", "alpine")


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
    for package, member in _members(installed.layer):
        if (version := member.class_version) and "!/" not in member.path:
            classes = own if f"{package}:".startswith(f"{installed.package.name}:") else others
            classes[version].append(member.path.removesuffix(".class").replace("/", "."))
    groups = (own or others).values()
    return [name for group in groups for name in group[:: 1 + len(group) // _CLASSES_OF_A_VERSION]]


def _unpack_libraries(layer: Layer, arch: Arch, folder: Path) -> list[str]:
    """Unpack the libraries of all jars into `folder`, and list them so that each follows those it needs."""
    folder.mkdir()
    needs: dict[str, list[str]] = {}
    file_of_soname: dict[str, str] = {}
    for _, member in _members(layer):
        name = PurePosixPath(member.path).name
        if name in needs or not _may_be_library(member):
            continue
        with member.unpacked() as content, suppress(*elf.DAMAGE):
            library = elf.Elf(content)
            uses_glibc = all(each == "libc.so.6" for each in library.needed if each.startswith("libc."))
            if library.arch == arch.name and uses_glibc:
                file_of_soname[library.soname or name], needs[name] = name, library.needed
                content.seek(0)
                with (folder / name).open("wb") as copy:
                    shutil.copyfileobj(content, copy)

    graph = {name: [file_of_soname.get(each, each) for each in needed] for name, needed in needs.items()}
    try:
        libraries = [name for name in graphlib.TopologicalSorter(graph).static_order() if name in needs]
    except graphlib.CycleError:
        libraries = list(needs)
    return [name for name in libraries if not is_cpu_variant(name, libraries)]


def _may_be_library(member: archive.Member) -> bool:
    is_library = member.head.startswith(elf.MAGIC) and ".so" in PurePosixPath(member.path).name
    return is_library and _is_for_any_machine(member.path)


def _is_for_any_machine(path: str) -> bool:
    """Say whether a path in a jar names neither another system nor the folder of a special CPU."""
    names_a_system = any(system in path.lower() for system in _OTHER_SYSTEMS)
    return not names_a_system and not is_cpu_variant(str(PurePosixPath(path).parent), ["."])


def _members(layer: Layer) -> Iterator[tuple[str, archive.Member]]:
    """Yield each file of each jar, with the name of the jar's package."""
    for package, jar in installed_jars(layer):
        with jar.open("rb") as stream:
            yield from ((package, member) for member in archive.members(stream, jar.name))
