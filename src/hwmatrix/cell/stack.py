"""The layers of one cell."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from hwmatrix.axes.cuda import parse_cuda
from hwmatrix.config.project import Project
from hwmatrix.engines.base import Root
from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.layers import paths
from hwmatrix.layers.cuda.nvidia import cuda_layer, gpu_devices, require_gpu
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.layers.systems.registry import parse_os
from hwmatrix.layers.systems.roots import system_layer
from hwmatrix.masks.helpers import helpers_layer
from hwmatrix.masks.mask import Mask
from hwmatrix.masks.registry import choose_mask
from hwmatrix.plan.cell import Cell
from hwmatrix.quirks.quirk import Quirk
from hwmatrix.quirks.registry import NO_QUIRK, quirk_of
from hwmatrix.results import MaskSetting, Package
from hwmatrix.runtimes.label import require_labelled_version
from hwmatrix.runtimes.registry import runtime_of
from hwmatrix.runtimes.runtime import Runtime


@dataclass(frozen=True)
class LayerStack:
    root: Root
    runtime: Runtime
    mask: Mask
    mounted: dict[str, Layer]
    """The other layers, keyed by their path in the cell."""
    devices: tuple[Path, ...] = ()
    mask_reason: str | None = None
    """Why `auto` chose QEMU, if it did."""
    quirk: Quirk = NO_QUIRK

    @property
    def layers(self) -> list[Layer]:
        return [self.root.system, self.root.runtime, *self.mounted.values()]

    @property
    def packages(self) -> dict[str, Package]:
        """Return what the layers hold. A system's package with a namesake becomes `system:NAME`."""
        system, *others = (layer.manifest.packages for layer in self.layers)
        rest = {name: package for packages in others for name, package in packages.items()}
        return {f"system:{name}" if name in rest else name: each for name, each in system.items()} | rest

    @property
    def machine(self) -> "LayerStack":
        """Return the same stack without the framework, the reproducer and the quirk.

        If a quirk keeps the runtime from starting, that is the cell's outcome and no fault of its layers.
        """
        own = (paths.FRAMEWORK, paths.REPRODUCER)
        mounted = {path: layer for path, layer in self.mounted.items() if path not in own}
        return replace(self, mounted=mounted, quirk=NO_QUIRK)


def machine_stack(
    layers: LayerStore,
    axes: dict[str, str],
    project_folder: Path,
    setting: MaskSetting = "qemu",
    apt: Sequence[str] = (),
) -> LayerStack:
    """Build the layers that do not depend on the framework, apart from the system packages that it adds."""
    cpu, cuda, runtime = parse_cpu(axes["cpu"]), parse_cuda(axes["cuda"]), runtime_of(axes)
    quirk = quirk_of(axes)
    mask, mask_reason = choose_mask(cpu, setting, objection=quirk.refusal)
    mask = quirk.adapt(mask)
    if cuda.driver == "gpu":
        require_gpu(cpu)
    with _suggesting_exclude(axes, "os", *["framework"] * bool(apt)):
        named = parse_os(axes["os"])
        system = system_layer(layers, named.with_packages(apt) if apt else named, cpu.arch, project_folder)
    version = runtime.version_in(axes)
    with _suggesting_exclude(axes, runtime.name, "os", *["framework"] * bool(apt)):
        own = runtime.systems_own(layers, version, system, cpu.arch)
    with _suggesting_exclude(axes, runtime.name):
        root = Root(system, own.layer if own else runtime.layer(layers, version, cpu.arch), runtime.name)
    mounted = {paths.HELPERS: helpers_layer(layers)} | mask.layers(layers, cpu)
    if cuda.parts and cuda.driver != "simulated":
        with _suggesting_exclude(axes, "cuda", "os"):
            if not system.manifest.glibc:
                raise NotPublishedError(f"NVIDIA's libraries need glibc, and {system.name} has musl")
        with _suggesting_exclude(axes, "cuda"):
            mounted[paths.CUDA] = cuda_layer(layers, cuda, cpu.arch)
    devices = tuple(gpu_devices()) if cuda.driver == "gpu" else ()
    return LayerStack(root, runtime, mask, mounted, devices, mask_reason, quirk)


def cell_stack(layers: LayerStore, project: Project, cell: Cell) -> LayerStack:
    """Build all the layers of a cell."""
    runtime, arch = cell.runtime, parse_cpu(cell.axes["cpu"]).arch
    name, version = cell.axes["framework"], runtime.version_in(cell.axes)
    with _suggesting_exclude(cell.axes, "framework"):
        recipe = project.matrix.recipe_for(name, arch, cell.axes)
    machine = machine_stack(layers, cell.axes, project.folder, cell.mask, recipe.apt)
    in_recipe = [axis for axis in project.matrix.own_axes_of(name) if axis in cell.axes]
    with _suggesting_exclude(cell.axes, "framework", *runtime.framework_depends_on, *in_recipe):
        framework = recipe.layer(layers, name, version, arch, machine.root.system, project.folder)
    if recipe.apt and not framework.manifest.packages:
        require_labelled_version(name, machine.root.system.manifest)

    own, on_host = {paths.FRAMEWORK: framework}, host_version(layers, machine, cell)
    if cell.scenario.is_run_by(runtime) and (
        built := runtime.reproducer_layer(layers, cell.scenario.reproducer, on_host, framework)
    ):
        own = {paths.REPRODUCER: built} | own  # Its classes come first on the class path.
    if parse_cuda(cell.axes["cuda"]).driver == "simulated":
        from hwmatrix.layers.cuda.standins import simulated_layer

        own[paths.CUDA] = simulated_layer(layers, framework, cell.scenario.spec.cuda_errors, arch)
    return replace(machine, mounted=own | machine.mounted)


def host_version(layers: LayerStore, machine: LayerStack, cell: Cell) -> str:
    """Return the version of the runtime that compiles for a cell on the host. It is never `system`."""
    version, arch = cell.runtime.version_in(cell.axes), parse_cpu(cell.axes["cpu"]).arch
    own = cell.runtime.systems_own(layers, version, machine.root.system, arch)
    return own.stand_in if own else version


@contextmanager
def _suggesting_exclude(axes: dict[str, str], *involved: str) -> Iterator[None]:
    """If no registry has what is asked for, add how to take such cells out of the matrix."""
    try:
        yield
    except NotPublishedError as error:
        foreign = () if parse_cpu(axes["cpu"]).arch.is_host else ("cpu",)
        selector = ", ".join(f"{axis}: {json.dumps(axes[axis])}" for axis in (*involved, *foreign))
        raise CellError(
            f"{error}\nIf this combination cannot exist, add this line under `exclude` in the matrix:\n"
            f"  - {{{selector}}}"
        ) from None
