"""The layers of one cell."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hwmatrix.axes import Runtime
from hwmatrix.axes.cuda import parse_cuda
from hwmatrix.axes.software import parse_os
from hwmatrix.base.files import tree_hash
from hwmatrix.config.project import Project
from hwmatrix.errors import CellError, NotPublishedError, UnavailableError
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.layers import store
from hwmatrix.layers.build import Build
from hwmatrix.layers.cuda.nvidia import cuda_layer, gpu_devices, require_gpu
from hwmatrix.layers.fetch.debian import qemu_layer
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.layers.systems.roots import system_layer
from hwmatrix.plan.cell import Cell
from hwmatrix.results import Package
from hwmatrix.runtimes.interpreters import runtime_layer
from hwmatrix.runtimes.jvm.classes import classes_layer, java_source, pytest_recorder_layer
from hwmatrix.runtimes.jvm.maven import jvm_framework_layer
from hwmatrix.runtimes.python.wheels import Target, python_framework_layer

_HELPERS = Path(__file__).parent.parent / "masks" / "c" / "bin"


@dataclass(frozen=True)
class Root:
    """What an engine starts from: one image on Docker."""

    system: Layer
    runtime: Layer
    runtime_kind: Runtime


@dataclass(frozen=True)
class LayerStack:
    root: Root
    mounted: dict[str, Layer]
    """By their path in the cell."""
    devices: tuple[Path, ...] = ()

    @property
    def layers(self) -> list[Layer]:
        return [self.root.system, self.root.runtime, *self.mounted.values()]

    @property
    def packages(self) -> dict[str, Package]:
        return {name: package for layer in self.layers for name, package in layer.manifest.packages.items()}

    @property
    def machine(self) -> "LayerStack":
        """Without the framework and the reproducer."""
        own = (store.FRAMEWORK, store.REPRODUCER)
        return LayerStack(
            self.root, {path: layer for path, layer in self.mounted.items() if path not in own}, self.devices
        )


def require_available(axes: dict[str, str]) -> None:
    cpu = parse_cpu(axes["cpu"])
    if cpu.missing:
        raise UnavailableError(f"QEMU cannot emulate {cpu.name}: it has no {' '.join(sorted(cpu.missing))}")
    if parse_cuda(axes["cuda"]).driver == "gpu":
        require_gpu(cpu)


def machine_stack(layers: LayerStore, axes: dict[str, str], project_folder: Path) -> LayerStack:
    """All that does not depend on the framework."""
    require_available(axes)
    cpu, cuda = parse_cpu(axes["cpu"]), parse_cuda(axes["cuda"])
    kind: Runtime = "jdk" if "jdk" in axes else "python"
    with _or_exclude(axes, "os"):
        system = system_layer(layers, parse_os(axes["os"]), cpu.arch, project_folder)
    with _or_exclude(axes, kind):
        root = Root(system, runtime_layer(layers, kind, axes[kind], cpu.arch), kind)
    mounted = {store.HELPERS: _helpers_layer(layers)}
    if cpu.qemu_argument:
        mounted[store.QEMU] = qemu_layer(layers)
    if cuda.parts and cuda.driver != "simulated":
        with _or_exclude(axes, "cuda"):
            mounted[store.CUDA] = cuda_layer(layers, cuda, cpu.arch)
    return LayerStack(root, mounted, tuple(gpu_devices()) if cuda.driver == "gpu" else ())


def cell_stack(layers: LayerStore, project: Project, cell: Cell) -> LayerStack:
    machine = machine_stack(layers, cell.axes, project.folder)
    framework = _framework_layer(layers, project, cell, machine.root.system)
    own = {store.FRAMEWORK: framework}
    if source := java_source(cell.scenario):
        jdk = runtime_layer(layers, "jdk", cell.axes["jdk"])
        own = {store.REPRODUCER: classes_layer(layers, cell.scenario, source, jdk, framework)} | own
    elif cell.scenario.spec.suite:
        own[store.REPRODUCER] = pytest_recorder_layer(layers)
    if parse_cuda(cell.axes["cuda"]).driver == "simulated":
        from hwmatrix.layers.cuda.standins import simulated_layer

        arch = parse_cpu(cell.axes["cpu"]).arch
        own[store.CUDA] = simulated_layer(layers, framework, cell.scenario.spec.cuda_errors, arch)
    return LayerStack(machine.root, own | machine.mounted, machine.devices)


def _framework_layer(layers: LayerStore, project: Project, cell: Cell, system: Layer) -> Layer:
    """It is built with the host's kind of Python, whatever the cell's architecture."""
    name, arch = cell.axes["framework"], parse_cpu(cell.axes["cpu"]).arch
    with _or_exclude(cell.axes, "framework"):
        recipe = project.matrix.recipe_for(name, arch)
        if cell.runtime == "jdk":
            return jvm_framework_layer(layers, name, recipe, project.folder, arch)
    python = runtime_layer(layers, "python", cell.axes["python"])
    target = Target(cell.axes["python"], arch, system.manifest.glibc)
    with _or_exclude(cell.axes, "framework", "python", "os"):
        return python_framework_layer(layers, name, recipe, project.folder, python, target)


@contextmanager
def _or_exclude(axes: dict[str, str], *involved: str) -> Iterator[None]:
    """For what no registry has, say how to take its cells out of the matrix."""
    try:
        yield
    except NotPublishedError as error:
        foreign = () if parse_cpu(axes["cpu"]).arch == "x86_64" else ("cpu",)
        selector = ", ".join(f"{axis}: {json.dumps(axes[axis])}" for axis in (*involved, *foreign))
        raise CellError(
            f"{error}\nIf this combination cannot exist, add this line under `exclude` in the matrix:\n"
            f"  - {{{selector}}}"
        ) from None


@cache
def _helpers_hash() -> str:
    return tree_hash(_HELPERS)


def _helpers_layer(layers: LayerStore) -> Layer:
    def fill(build: Build) -> None:
        if not (_HELPERS / "supervisor").exists():
            raise CellError("they are compiled when hwmatrix is installed; run `pip install -e .`")
        for helper in _HELPERS.iterdir():
            Path(shutil.copy(helper, build.files)).chmod(0o755)

    return layers.layer("helpers", "the native helpers", _helpers_hash(), fill)
