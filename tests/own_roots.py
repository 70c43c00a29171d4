"""Root file systems that bring their own Python or JDK, for `rootfs:`."""

import os
import shutil
import subprocess
from pathlib import Path

from hwmatrix.base.progress import Progress
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.systems.registry import SYSTEMS
from hwmatrix.layers.systems.roots import system_layer
from hwmatrix.runner.cell_runner import open_store
from hwmatrix.runtimes.registry import RUNTIMES

_UNNEEDED = shutil.ignore_patterns("share", "include", "man", "src.zip", "gconv", "idlelib", "perl*", "*.a")

# Debian packages no Python for musl. These modules are left out, since it has none of their libraries either.
# The native mask needs the table of functions that every compiler but musl-gcc has the linker write.
_BUILD_MUSL_PYTHON = r"""
mkdir -p lists/partial cache/archives/partial
apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Label: Debian' | sort -u > src.list
own="-o Dir::Etc::SourceList=$PWD/src.list -o Dir::Etc::SourceParts=/dev/null -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD/cache"
apt-get $own update
apt-get $own source --download-only python3.11
tar xf python3.11_*.orig.tar.*z
printf '#!/bin/sh\ncase "$*" in *-print-multiarch*) exit 0;; esac\nexec musl-gcc "$@"\n' > cc
chmod +x cc
top=$PWD
cd Python-*/
./configure CC="$top/cc" OPT=-O0 MODULE_BUILDTYPE=static PKG_CONFIG=false --build=x86_64-pc-linux-musl \
    LDFLAGS=-Wl,--eh-frame-hdr --without-ensurepip --disable-test-modules
grep -vE '^(_ctypes|_curses|readline|_dbm|_gdbm|nis|ossaudiodev|_tkinter|_crypt)' Modules/Setup.stdlib > Modules/Setup.local
make -j2 python
make install DESTDIR="$top/stage"
"""  # noqa: E501


def system_root(folder, name):
    """A copy of one of hwmatrix's own systems."""
    with open_store(Progress()) as layers:
        files = system_layer(layers, SYSTEMS[name], HOST_ARCH, folder).files
        return shutil.copytree(files, folder, symlinks=True, ignore=_UNNEEDED)


def root_with_runtime(folder, axis, version, program):
    """Debian with a runtime in /opt/own, which /usr/local/bin links to."""
    root = system_root(folder, "debian-13")
    with open_store(Progress()) as layers:
        files = RUNTIMES[axis].layer(layers, version, HOST_ARCH).files
        shutil.copytree(files, root / "opt/own", symlinks=True, ignore=_UNNEEDED)
    (root / "usr/local/bin").mkdir(parents=True, exist_ok=True)
    (root / "usr/local/bin" / program).symlink_to(f"/opt/own/bin/{program}")
    return root


def root_with_musl_python(folder):
    """musl with a Python, which takes minutes to build. HWMATRIX_TEST_MUSL_ROOT names a ready one."""
    if ready := os.environ.get("HWMATRIX_TEST_MUSL_ROOT"):
        return Path(ready)
    assert shutil.which("musl-gcc"), "install Debian's musl-tools"
    root = system_root(folder / "root", "musl-1.2")
    subprocess.run(["sh", "-ec", _BUILD_MUSL_PYTHON], cwd=folder, check=True, timeout=1800)
    shutil.copytree(folder / "stage/usr/local", root / "usr/local", symlinks=True, ignore=_UNNEEDED)
    return root
