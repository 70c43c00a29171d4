"""The layers of one cell."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hwmatrix.cell.kernel_layer import kernel_layer
from hwmatrix.config.project import Project
from hwmatrix.engines.base import Root
from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.layers import paths
from hwmatrix.layers.cuda.nvidia import gpu_devices, require_gpu
from hwmatrix.layers.cuda.states import cuda_layers, require_true
from hwmatrix.layers.cuda.system_libraries import find_system_cuda
from hwmatrix.layers.linux.kernel_choice import linux_layer
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.layers.systems.roots import system_layer
from hwmatrix.masks.helpers import helpers_layer
from hwmatrix.masks.mask import Mask
from hwmatrix.masks.registry import NO_MASK, QEMU, choose_mask
from hwmatrix.plan.cell import Cell
from hwmatrix.plan.machine import Machine
from hwmatrix.quirks.registry import NO_QUIRK
from hwmatrix.results import DEFAULT_MASK, CoverageSetting, MaskSetting, Package
from hwmatrix.runtimes.label import require_labelled_version
from hwmatrix.runtimes.suite_runner import SuiteOrder


@dataclass(frozen=True)
class LayerStack:
    machine: Machine
    root: Root
    mask: Mask
    mounted: dict[str, Layer]
    """The other layers, keyed by their path in the cell."""
    devices: tuple[Path, ...] = ()
    mask_reason: str | None = None
    """Why `auto` chose QEMU, if it did."""

    @property
    def layers(self) -> list[Layer]:
        return [self.root.system, self.root.runtime, *self.mounted.values()]

    @property
    def packages(self) -> dict[str, Package]:
        """Return what the layers hold. A system's package with a namesake becomes `system:NAME`."""
        system, *others = (layer.manifest.packages for layer in self.layers)
        rest = {name: package for packages in others for name, package in packages.items()}
        if built := self.mounted.get(paths.REPRODUCER):  # A runner that it brings replaces the framework's.
            rest |= built.manifest.packages
        return {f"system:{name}" if name in rest else name: each for name, each in system.items()} | rest

    def without_framework(self, layers: LayerStore) -> "LayerStack":
        """Return the same stack without the framework, the reproducer and the quirk.

        If a quirk keeps the runtime from starting, that is the cell's outcome and no fault of its layers.
        A real kernel is there only for a quirk, so it goes too.
        """
        own = (paths.FRAMEWORK, paths.REPRODUCER, paths.KERNELS, paths.EMULATOR, paths.LINUX)
        mounted = {path: layer for path, layer in self.mounted.items() if path not in own}
        bare = replace(self, machine=replace(self.machine, quirk=NO_QUIRK), mounted=mounted)
        if not self.mask.has_own_kernel:
            return bare
        return replace(bare, mask=QEMU, mounted=mounted | QEMU.layers(layers, self.machine.cpu))


def machine_root(
    layers: LayerStore, machine: Machine, project_folder: Path, apt: Sequence[str] = (), framework: str = ""
) -> Root:
    """Build a machine's system and runtime, with the system packages, `apt`, that a framework adds."""
    arch, runtime, version = machine.cpu.arch, machine.runtime, machine.runtime_version
    involving = partial(_suggesting_exclude, machine, {"framework": framework, **machine.axes})
    with involving("os", *["framework"] * bool(apt)):
        named = machine.system.with_packages(apt) if apt else machine.system
        system = system_layer(layers, named, arch, project_folder)
    with involving(runtime.name, "os", *["framework"] * bool(apt)):
        own = runtime.systems_own(layers, version, system, arch)
    with involving(runtime.name):
        layer = own.layer if own else runtime.layer_on(layers, version, system, arch)
    return Root(system, layer, runtime.name)


def machine_stack(
    layers: LayerStore,
    machine: Machine,
    project_folder: Path,
    setting: MaskSetting = DEFAULT_MASK,
    apt: Sequence[str] = (),
    framework: str = "",
    native_trouble: str | None = None,
    search_path: str = "",
) -> LayerStack:
    """Build the layers of a machine: its root, its mask and its CUDA libraries.

    `search_path` is the scenario's own LD_LIBRARY_PATH, which may lead to more of the system's CUDA.
    """
    cpu, cuda = machine.cpu, machine.cuda
    mask, mask_reason = choose_mask(
        cpu, setting, objection=machine.quirk.refusal, native_trouble=native_trouble
    )
    if cuda.driver == "gpu":
        require_gpu(cpu)
    root = machine_root(layers, machine, project_folder, apt, framework)
    system, involving = root.system, partial(_suggesting_exclude, machine, machine.axes)
    mounted = {paths.HELPERS: helpers_layer(layers)} | mask.layers(layers, cpu)
    if mask.has_own_kernel:
        mounted[paths.LINUX] = linux_layer(layers, machine.quirk.page_size, machine.quirk.address_bits)
    found = layers.once(
        ("system's CUDA", system.digest, root.runtime.digest, search_path),
        lambda: find_system_cuda(system, root.runtime, cpu.arch, search_path),
    )
    with involving("cuda", "os"):
        if cuda.parts and cuda.driver != "simulated" and not system.manifest.glibc:
            raise NotPublishedError(f"NVIDIA's libraries need glibc, and {system.name} has musl")
        require_true(found, cuda)
    with involving("cuda"):
        mounted |= cuda_layers(layers, cuda, cpu.arch, found)
    devices = tuple(gpu_devices()) if cuda.driver == "gpu" else ()
    return LayerStack(machine, root, mask, mounted, devices, mask_reason)


def cell_stack(
    layers: LayerStore,
    project: Project,
    cell: Cell,
    native_trouble: str | None = None,
    coverage: CoverageSetting = "none",
) -> LayerStack:
    """Build all the layers of a cell. One that is only inspected has just its root and its framework."""
    name, machine = cell.framework, cell.machine
    runtime, arch = machine.runtime, machine.cpu.arch
    involving = partial(_suggesting_exclude, machine, cell.axes)
    with involving("framework"):
        recipe = project.matrix.recipe_for(name, arch, cell.own_values)
    if cell.is_inspected:
        base = LayerStack(
            machine, machine_root(layers, machine, project.folder, recipe.apt, name), NO_MASK, {}
        )
    else:
        search_path = cell.scenario.spec.env.get("LD_LIBRARY_PATH", "")
        base = machine_stack(
            layers, machine, project.folder, cell.mask, recipe.apt, name, native_trouble, search_path
        )
    in_recipe = [axis for axis in project.matrix.own_axes_of(name) if axis in cell.own_values]
    with involving("framework", *runtime.framework_depends_on, *in_recipe):
        framework = recipe.layer(
            layers, name, machine.runtime_version, arch, base.root.system, project.folder
        )
    if recipe.apt and not framework.manifest.packages:
        require_labelled_version(name, base.root.system.manifest)
    if cell.is_inspected:
        return replace(base, mounted={paths.FRAMEWORK: framework})

    own = {paths.FRAMEWORK: framework}
    if built := _reproducer_layer(layers, cell, base.root, framework):
        own = {paths.REPRODUCER: built} | own  # Its classes come first on the class path.
    if machine.cuda.driver == "simulated":
        from hwmatrix.layers.cuda.standins import simulated_layer

        own[paths.CUDA] = simulated_layer(
            layers, framework, cell.scenario.spec.cuda_errors, arch, machine.gpu
        )
    if kernels := kernel_layer(layers, name, recipe, framework, arch, coverage):
        own[paths.KERNELS] = kernels
    return replace(base, mounted=own | base.mounted)


def _reproducer_layer(layers: LayerStore, cell: Cell, root: Root, framework: Layer) -> Layer | None:
    scenario, machine = cell.scenario, cell.machine
    version = host_version(layers, machine, root)
    if layout := scenario.layout:
        order = SuiteOrder(scenario.reproducer, layout, framework, root.system, machine.cpu.arch, version)
        with _suggesting_exclude(machine, {**cell.axes, "scenario": scenario.name}, "scenario", "os"):
            return layout.runner.layer(layers, order)
    if scenario.is_run_by(machine.runtime):
        return machine.runtime.reproducer_layer(layers, scenario.reproducer, version, framework)
    return None


def host_version(layers: LayerStore, machine: Machine, root: Root) -> str:
    """Return the version of the runtime that compiles for a machine on the host. It is never `system`."""
    own = machine.runtime.systems_own(layers, machine.runtime_version, root.system, machine.cpu.arch)
    return own.stand_in if own else machine.runtime_version


@contextmanager
def _suggesting_exclude(machine: Machine, axes: Mapping[str, str], *involved: str) -> Iterator[None]:
    """If no registry has what is asked for, add how to take such cells out of the matrix."""
    try:
        yield
    except NotPublishedError as error:
        foreign = () if machine.cpu.arch.is_host else ("cpu",)
        selector = ", ".join(f"{axis}: {json.dumps(axes[axis])}" for axis in (*involved, *foreign))
        raise CellError(
            f"{error}\nIf this combination cannot exist, add this line under `exclude` in the matrix:\n"
            f"  - {{{selector}}}"
        ) from None
