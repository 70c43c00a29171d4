"""Provides Node.js: conda-forge's in a layer, or a system's own."""

import re
import shutil
from pathlib import Path

from packaging.version import Version

from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch import conda, debian
from hwmatrix.layers.root_paths import inside
from hwmatrix.layers.store import Layer, LayerStore, for_arch
from hwmatrix.runtimes import system_runtime
from hwmatrix.runtimes.conda_runtime import LEFT_TO_THE_SYSTEM, install_runtime
from hwmatrix.runtimes.private_libraries import make_private
from hwmatrix.runtimes.system_runtime import SystemRuntime

PACKAGE = "nodejs"
NPM = "lib/node_modules/npm"

_USUAL_GLIBC, _OLDEST_GLIBC = "2.28", "2.17"
"""Node's own builds need the first. conda-forge has some for the second, up to Node 22.6."""
_IN_DEBIAN = {"18": ("bookworm", "2.36"), "20": ("trixie", "2.38")}
"""The release of Debian that has each version, and the glibc that it needs."""
_DEBIANS_MODULES = (b"/usr/share/nodejs/", f"{paths.RUNTIME}/mods/".encode())  # They are equally long.
_OF_THE_SYSTEM = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)|ld-linux[\w-]*)\.so")
_CXX_LIBRARY = "libstdc++.so.6"
_CXX_VERSION = re.compile(rb"(?<=\0)(?:GLIBCXX|CXXABI)_[\d.]+(?=\0)")
_NEEDS = "needed-of-libstdc++"
_VERSION = re.compile(r"(?m)^v(\d+\.\d+\.\d+)")


def node_layer(layers: LayerStore, version: str, arch: Arch, glibc: str = _USUAL_GLIBC) -> Layer:
    """Return the layer with a Node.js that takes its C++ library from the system."""

    def fill(build: Build) -> None:
        try:
            install_runtime(build, PACKAGE, version, arch, glibc)
        except NotPublishedError:
            if arch.is_host or glibc != _USUAL_GLIBC:
                raise
            _install_from_debian(build, version, arch)  # Mirrors of conda-forge often leave Arm out.
        # Node's own builds are one program, so an addon that is linked to this library loads nowhere else.
        make_private(build.files, {file.name for file in build.files.glob("lib/libnode.so*")})
        files = {file.resolve() for file in (build.files / "bin/node", *build.files.glob("lib/*.so*"))}
        needed = {name for file in files if file.is_file() for name in _cxx_versions(file)}
        (build.files / _NEEDS).write_text("\n".join(sorted(needed)))

    name = f"{PACKAGE} {version}" + ("" if glibc == _USUAL_GLIBC else f" on glibc {glibc}")
    return layers.layer("node", for_arch(name, arch), [LEFT_TO_THE_SYSTEM], fill)


def _install_from_debian(build: Build, version: str, arch: Arch) -> None:
    """Install Debian's Node.js with its libraries, and have it find the modules that it starts with."""
    from hwmatrix.runtimes.elf_editor import ElfEditor  # Its library is slow to import.

    if version not in _IN_DEBIAN:
        raise NotPublishedError(
            f"your mirror of conda-forge has no whole Node.js {version} for {arch}, and Debian has only"
            f" {' and '.join(_IN_DEBIAN)}; use another mirror, or `node: {max(_IN_DEBIAN)}`"
        )
    root = debian.fetch_package(build, _IN_DEBIAN[version][0], arch, PACKAGE, PACKAGE)
    waiting, libraries = {"bin/node": root / "usr/bin/node"}, set[str]()
    while waiting:
        place, file = waiting.popitem()
        content = file.read_bytes().replace(*_DEBIANS_MODULES)
        (build.files / place).parent.mkdir(exist_ok=True)
        (build.files / place).write_bytes(content)
        (build.files / place).chmod(0o755)
        for name in set(ElfEditor(content).needed) - libraries:
            if not _OF_THE_SYSTEM.match(name):
                libraries.add(name)
                waiting[f"lib/{name}"] = _library_in(root, name, arch) or root / name
    shutil.copytree(root / "usr/share/nodejs", build.files / "mods", ignore_dangling_symlinks=True)
    make_private(build.files, libraries)
    build.manifest.library_path.append(f"{paths.RUNTIME}/lib")


def release_of(node: Layer) -> str:
    """Return its version as Node.js itself gives it."""
    return re.split(r"[+-]", node.manifest.packages[PACKAGE].version)[0]


def node_on(layers: LayerStore, version: str, system: Layer, arch: Arch) -> Layer:
    """Return the layer with a Node.js that starts on a system with glibc."""
    if Version(system.manifest.glibc) >= Version(_USUAL_GLIBC):
        node = node_layer(layers, version, arch)
        is_debians = (node.manifest.packages[PACKAGE].file or "").endswith(".deb")
        if is_debians and Version(system.manifest.glibc) < Version(needed := _IN_DEBIAN[version][1]):
            raise NotPublishedError(
                f"your mirror of conda-forge has no whole {node.name}, and Debian's needs glibc {needed}, but"
                f" {system.name} has {system.manifest.glibc}; use another mirror"
            )
        return _for_root(layers, node, system.files, arch)
    try:
        node = node_layer(layers, version, arch, _OLDEST_GLIBC)
    except NotPublishedError:
        raise NotPublishedError(
            f"conda-forge has no Node.js {version} for {arch} that runs on the glibc {system.manifest.glibc}"
            f" of {system.name}. Those after 22.6 need glibc {_USUAL_GLIBC}; try `node: 20`"
        ) from None
    return _for_root(layers, node, system.files, arch)


def host_node(layers: LayerStore, version: str) -> Layer:
    return _for_root(layers, node_layer(layers, version, HOST_ARCH), Path("/"), HOST_ARCH)


def _for_root(layers: LayerStore, node: Layer, root: Path, arch: Arch) -> Layer:
    """Give Node.js a C++ library of its own if the system's is too old for it.

    That has a private name, so the loader still holds what an addon needs against the system's library.
    """

    def suffices() -> bool:
        found = _library_in(root, _CXX_LIBRARY, arch)
        return found is not None and _cxx_versions(found) >= set((node.files / _NEEDS).read_text().split())

    def fill(build: Build) -> None:
        shutil.copytree(node.files, build.files, symlinks=True, dirs_exist_ok=True)
        fetched = build.scratch / "library"
        installed = conda.install(build, ["libstdcxx"], fetched, paths.RUNTIME, ["libstdcxx"], arch)
        shutil.copy(fetched / "lib" / _CXX_LIBRARY, build.files / "lib")
        make_private(build.files, {_CXX_LIBRARY})
        build.manifest.packages |= node.manifest.packages
        build.manifest.local += node.manifest.packages  # The other layer's entry in the lock holds them.
        build.record("libstdcxx for nodejs", *installed["libstdcxx"])

    if layers.once((_for_root, node.digest, root), suffices):
        return node
    return layers.layer("node", f"{node.name} with its own C++ library", [], fill, local=node.digest)


def _library_in(root: Path, name: str, arch: Arch) -> Path | None:
    folders = (f"usr/lib/{arch}-linux-gnu", f"lib/{arch}-linux-gnu", "usr/lib64", "lib64", "usr/lib")
    return next(filter(Path.is_file, (inside(root, f"{folder}/{name}") for folder in folders)), None)


def _cxx_versions(file: Path) -> set[str]:
    return {name.decode() for name in _CXX_VERSION.findall(file.read_bytes())}


def system_node(layers: LayerStore, system: Layer, arch: Arch) -> SystemRuntime:
    def fill(build: Build) -> None:
        program = system_runtime.find_program(system, system_runtime.search_path(system), ["node", "nodejs"])
        output = system_runtime.ask(layers, system, arch, [program, "--version"])
        if not (version := _VERSION.search(output)):
            raise CellError(f"{program} does not answer as Node.js does: {output.strip()[:200]!r}")
        system_runtime.link_program(build, "node", program)
        system_runtime.record_program(build, system, PACKAGE, version[1], program)

    layer = layers.layer("own-node", f"the Node.js of {system.name}", [], fill, local=system.digest)
    version = layer.manifest.packages[PACKAGE].version
    return SystemRuntime(version, version.partition(".")[0], layer, system.manifest.libc)
