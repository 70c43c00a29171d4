"""Makes root file systems for tests. A root is a dict of members: bytes, a Link, a HardLink or a TarInfo."""

import io
import tarfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from support import shell, write_project

from hwmatrix.base.progress import Progress
from hwmatrix.base.workspace import Workspace
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.store import LayerStore
from hwmatrix.layers.systems.registry import DEFAULT_SYSTEM, parse_os
from hwmatrix.layers.systems.roots import system_layer

LIBRARIES = "usr/lib/x86_64-linux-gnu"


class Link(NamedTuple):
    target: str


class HardLink(NamedTuple):
    target: str


@contextmanager
def store():
    with Workspace() as workspace:
        yield LayerStore(workspace, Progress())


def build_system(name, folder, arch=HOST_ARCH):
    with store() as layers:
        return system_layer(layers, parse_os(name), arch, folder)


def take_from_debian():
    debian = build_system(DEFAULT_SYSTEM.name, Path.cwd()).files
    names = [f"{LIBRARIES}/{name}" for name in ("libc.so.6", "libdl.so.2", "libpthread.so.0")]
    names += [f"{LIBRARIES}/ld-linux-x86-64.so.2", "usr/bin/sh", "usr/bin/true", "usr/bin/cat"]
    links = {"bin": "usr/bin", "lib": "/usr/lib", "lib64": f"/{LIBRARIES}"}
    return {name: (debian / name).read_bytes() for name in names} | {
        name: Link(target) for name, target in links.items()
    }


def special(kind, mode=0o755):
    member = tarfile.TarInfo()
    member.type, member.mode = kind, mode
    return member


def tar_bytes(members):
    """`members` is a root, or a list of pairs if a name comes twice."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            member = content if isinstance(content, tarfile.TarInfo) else special(tarfile.REGTYPE)
            member.name, member.mtime = name, 1_000_000
            if isinstance(content, Link | HardLink):
                member.type = tarfile.SYMTYPE if isinstance(content, Link) else tarfile.LNKTYPE
                member.linkname = content.target
            member.size = len(content) if isinstance(content, bytes) else 0
            archive.addfile(member, io.BytesIO(content) if member.size else None)
    return stream.getvalue()


def write_root(folder, members):
    for name, content in members.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            (folder / name).symlink_to(content.target)
        else:
            (folder / name).write_bytes(content)
            (folder / name).chmod(0o755)
    return folder


def plain_project(folder, script, **axes):
    """A project with one scenario, `s`, that needs no runtime."""
    return write_project(folder, {"s": shell(script)}, {"py": {"files": []}}, **axes)


def system_layers(cache):
    """The systems in a private cache, apart from those that it borrows."""
    return [layer for layer in cache.glob("layers/system-*") if not layer.is_symlink()]
