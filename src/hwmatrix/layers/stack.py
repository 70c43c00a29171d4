"""The layers of one cell."""

import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hwmatrix.axes import Runtime
from hwmatrix.axes.cpu import parse_cpu
from hwmatrix.axes.cuda import parse_cuda
from hwmatrix.axes.software import parse_os
from hwmatrix.config.project import Project
from hwmatrix.errors import CellError
from hwmatrix.files import tree_hash
from hwmatrix.layers import conda, debian, reproducer, store
from hwmatrix.layers.maven import jvm_framework_layer
from hwmatrix.layers.store import Build, Layer, Store
from hwmatrix.layers.wheels import Target, python_framework_layer
from hwmatrix.plan.cell import Cell
from hwmatrix.results import Package

_HELPERS = Path(__file__).parent.parent / "native" / "bin"


@dataclass(frozen=True)
class Root:
    """What an engine starts from: one image on Docker."""

    system: Layer
    runtime: Layer
    runtime_kind: Runtime


@dataclass(frozen=True)
class Stack:
    root: Root
    mounted: dict[str, Layer]
    """By their path in the cell."""

    @property
    def layers(self) -> list[Layer]:
        return [self.root.system, self.root.runtime, *self.mounted.values()]

    @property
    def packages(self) -> dict[str, Package]:
        return {name: package for layer in self.layers for name, package in layer.manifest.packages.items()}


def machine_stack(layers: Store, axes: dict[str, str]) -> Stack:
    """All but the framework and the reproducer."""
    kind: Runtime = "jdk" if "jdk" in axes else "python"
    root = Root(
        debian.system_layer(layers, parse_os(axes["os"])), conda.runtime_layer(layers, kind, axes[kind]), kind
    )
    mounted = {store.HELPERS: _helpers_layer(layers)}
    if parse_cpu(axes["cpu"]).qemu_argument:
        mounted[store.QEMU] = debian.qemu_layer(layers)
    if (cuda := parse_cuda(axes["cuda"])).parts:
        mounted[store.CUDA] = conda.cuda_layer(layers, cuda)
    return Stack(root, mounted)


def cell_stack(layers: Store, project: Project, cell: Cell) -> Stack:
    machine = machine_stack(layers, cell.axes)
    runtime, name = machine.root.runtime, cell.axes["framework"]
    recipe = project.matrix.recipe(name)
    if cell.runtime == "jdk":
        framework = jvm_framework_layer(layers, name, recipe, project.folder)
    else:
        target = Target(
            cell.axes["python"], parse_cpu(cell.axes["cpu"]).arch, parse_os(cell.axes["os"]).glibc
        )
        framework = python_framework_layer(layers, name, recipe, project.folder, runtime, target)
    own = {store.FRAMEWORK: framework}
    if source := reproducer.java_source(cell.scenario):
        own = {
            store.REPRODUCER: reproducer.reproducer_layer(layers, cell.scenario, source, runtime, framework)
        } | own
    return Stack(machine.root, own | machine.mounted)


@cache
def _helpers_hash() -> str:
    return tree_hash(_HELPERS)


def _helpers_layer(layers: Store) -> Layer:
    def fill(build: Build) -> None:
        if not (_HELPERS / "supervisor").exists():
            raise CellError("they are compiled when hwmatrix is installed; run `pip install -e .`")
        for helper in _HELPERS.iterdir():
            Path(shutil.copy(helper, build.files)).chmod(0o755)

    return layers.layer("helpers", "the native helpers", _helpers_hash(), fill)
