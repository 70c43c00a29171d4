"""A jar: its native libraries in an order that loads, and classes of each class-file version."""

import graphlib
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from hwmatrix.binaries import archive, elf
from hwmatrix.commands.check.lab import Lab
from hwmatrix.commands.check.subject import Subject
from hwmatrix.commands.scan.library import is_cpu_variant
from hwmatrix.errors import InputError, NotPublishedError
from hwmatrix.isa.registry import ARCHES
from hwmatrix.layers.store import Layer
from hwmatrix.runtimes.jvm.jars import installed_jars

_CLASSES_OF_A_VERSION = 200
_OTHER_SYSTEMS = ("android", "bsd", "sunos", "solaris", "dragonfly", "musl", "alpine")


def install(lab: Lab, subject: Subject, arch: str) -> tuple[Subject, Layer]:
    """Classes and native libraries are often published apart, and neither loads without the other."""

    def layer_of(each: Subject) -> Layer:
        return each.recipe().layer(lab.layers, each.framework, "", ARCHES[arch], "", Path.cwd())

    layer, plain = layer_of(subject), f"{subject.name}:{subject.version}"
    if subject.form == "coordinate" and not subject.extras:
        natives = f"{plain}:{ARCHES[arch].javacpp_platform}"
        if subject.entry != plain or "org.bytedeco:javacpp" in layer.manifest.packages:
            whole = replace(subject, extras=(natives if subject.entry == plain else plain,))
            with suppress(NotPublishedError):
                return whole, layer_of(whole)
    return subject, layer


def lay_out(layer: Layer, subject: Subject, arch: str, folder: Path) -> tuple[list[str], list[str]]:
    """Unpacks the libraries of all jars into `folder`. Returns their names, and classes of the subject."""
    needs: dict[str, list[str]] = {}
    names: dict[str, str] = {}
    own: dict[int, list[str]] = defaultdict(list)
    others: dict[int, list[str]] = defaultdict(list)
    for package, member in _members(layer):
        if (version := member.class_version) and "!/" not in member.path:
            classes = own if f"{package}:".startswith(f"{subject.name}:") else others
            classes[version].append(member.path.removesuffix(".class").replace("/", "."))
        elif member.head.startswith(elf.MAGIC) and (found := _unpack(member, arch, folder, needs)):
            names[found[1]] = found[0]

    order = graphlib.TopologicalSorter(
        {name: [names.get(n, n) for n in needed] for name, needed in needs.items()}
    )
    try:
        libraries = [name for name in order.static_order() if name in needs]
    except graphlib.CycleError:
        libraries = list(needs)
    libraries = [name for name in libraries if not is_cpu_variant(name, libraries)]
    samples = [
        c for each in (own or others).values() for c in each[:: 1 + len(each) // _CLASSES_OF_A_VERSION]
    ]
    if not libraries and not samples:
        raise InputError(f"{subject.entry} holds no class, and no native library for {arch} Linux")
    return libraries, samples


def _members(layer: Layer) -> Iterator[tuple[str, archive.Member]]:
    for package, jar in installed_jars(layer):
        with jar.open("rb") as stream:
            yield from ((package, member) for member in archive.members(stream, jar.name))


def _unpack(
    member: archive.Member, arch: str, folder: Path, needs: dict[str, list[str]]
) -> tuple[str, str] | None:
    """Its name and its soname, if it is a library for this machine that has not been seen yet."""
    name = PurePosixPath(member.path).name
    if ".so" not in name or name in needs or any(system in member.path.lower() for system in _OTHER_SYSTEMS):
        return None
    if is_cpu_variant(str(PurePosixPath(member.path).parent), ["."]):
        return None
    with member.unpacked() as content, suppress(*elf.DAMAGE):
        library = elf.Elf(content)
        if library.arch == arch and all(n == "libc.so.6" for n in library.needed if n.startswith("libc.")):
            needs[name], soname = library.needed, library.soname or name
            content.seek(0)
            with (folder / name).open("wb") as copy:
                shutil.copyfileobj(content, copy)
            return name, soname
    return None
