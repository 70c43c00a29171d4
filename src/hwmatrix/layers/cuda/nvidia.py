"""Builds layers with NVIDIA's real CUDA libraries and nothing else, which could shadow the system's."""

import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from hwmatrix.axes.cuda import DRIVER_SONAME, RUNTIME_SONAMES, Cuda
from hwmatrix.base.files import file_hash
from hwmatrix.errors import UnavailableError
from hwmatrix.isa.arch import Arch, Cpu
from hwmatrix.layers import paths, store
from hwmatrix.layers.build import Build
from hwmatrix.layers.fetch import conda
from hwmatrix.layers.fetch.uv import unpack_wheel
from hwmatrix.layers.store import Layer, LayerStore, digest

_DEVICES = Path("/dev")
_DRIVER = "cuda-compat=13"
"""The newest driver serves every runtime."""
_DRIVER_LIBRARIES = re.compile(r"lib(cuda|nvidia-(ml|nvvm\w*|ptxjitcompiler|gpucomp))\.so\.[\d.]+")


def gpu_devices() -> list[Path]:
    return sorted(filter(Path.is_char_device, _DEVICES.glob("nvidia*")))


def require_gpu(cpu: Cpu) -> None:
    """Raise UnavailableError unless a cell with this CPU can use a GPU of this host."""
    if not (any(device.name[6:].isdigit() for device in gpu_devices()) and _host_driver()):
        raise UnavailableError("this host has no NVIDIA GPU with a driver")
    if cpu.qemu_argument:
        raise UnavailableError("QEMU cannot pass a GPU's ioctls on, so `gpu` needs `cpu: host`")
    _require_memory_device()


def _require_memory_device() -> None:
    """Have /dev/nvidia-uvm made. CUDA makes it on first use, but a cell has no right to do that."""
    device = _DEVICES / "nvidia-uvm"
    if not device.exists():
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(["nvidia-modprobe", "-u", "-c=0"], capture_output=True, timeout=60, check=False)
    if not device.exists():
        raise UnavailableError(
            f"CUDA needs {device}, which does not exist yet; run `sudo nvidia-modprobe -u -c=0`"
        )


def cuda_layer(layers: LayerStore, cuda: Cuda, arch: Arch) -> Layer:
    host_driver = _host_driver() if cuda.driver == "gpu" else {}

    def fill(build: Build) -> None:
        if cuda.runtime:
            _add_runtime(build, cuda.runtime, arch)
        if cuda.driver == "driver":
            _add_driver(build, arch)
        for soname, library in host_driver.items():
            shutil.copy(library, build.files / soname)
        if host_driver:
            driver = host_driver[DRIVER_SONAME]
            build.record("nvidia-driver", driver.name.partition(".so.")[2], file_hash(driver), driver.name)

    inputs = [_DRIVER, [[str(library), library.stat().st_size] for library in host_driver.values()]]
    return layers.layer("cuda", store.for_arch(f"CUDA {cuda.name}", arch), inputs, fill)


def _add_runtime(build: Build, major: str, arch: Arch) -> None:
    prefix = build.scratch / "runtime"
    if major == "11":  # conda-forge has it only inside a toolkit of 700 MB.
        version = unpack_wheel(build, "nvidia-cuda-runtime-cu11", prefix, arch)
    else:
        installed = conda.install(build, [f"cuda-cudart={major}"], prefix, paths.CUDA, ["cuda-cudart"], arch)
        version = installed["cuda-cudart"].version
    library = shutil.copy(next(prefix.rglob(RUNTIME_SONAMES[major])), build.files)
    build.record("cuda-cudart", version, file_hash(Path(library)), Path(library).name)


def _add_driver(build: Build, arch: Arch) -> None:
    prefix = build.scratch / "driver"
    installed = conda.install(build, [_DRIVER], prefix, paths.CUDA, ["cuda-compat"], arch)
    for library in next(prefix.rglob(DRIVER_SONAME)).resolve().parent.iterdir():
        if _DRIVER_LIBRARIES.fullmatch(library.name):
            shutil.copy(library, build.files, follow_symlinks=False)
    build.record("cuda-compat", installed["cuda-compat"].version, digest(installed))


def _host_driver() -> dict[str, Path]:
    """Find the host's driver libraries, by soname. They must match its kernel module."""
    listing = subprocess.run(
        ["/sbin/ldconfig", "-p"], capture_output=True, text=True, timeout=30, check=False
    )
    found = {
        soname: Path(path).resolve()
        for soname, path in reversed(re.findall(r"^\s+(\S+) \(libc6,x86-64.*=> (.*)", listing.stdout, re.M))
        if _DRIVER_LIBRARIES.fullmatch(soname)
    }
    return found if DRIVER_SONAME in found else {}
