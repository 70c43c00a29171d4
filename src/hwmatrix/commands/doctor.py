"""Examines this host for `doctor`: its disk, its tools, its engines and the CPU masks."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from hwmatrix.base.progress import Progress
from hwmatrix.cell.proof import prove_cpu
from hwmatrix.cell.stack import LayerStack, machine_stack
from hwmatrix.cell.supervision import Job, supervise
from hwmatrix.engines.base import Engine
from hwmatrix.engines.choice import open_and_try
from hwmatrix.engines.registry import ENGINES
from hwmatrix.errors import CellError, PrerequisiteError, UnavailableError
from hwmatrix.isa.probe import read_probe
from hwmatrix.layers import paths
from hwmatrix.layers.store import LayerStore
from hwmatrix.plan.machine import parse_machine
from hwmatrix.results import MaskSetting
from hwmatrix.runner.cell_runner import open_store
from hwmatrix.runtimes.registry import DEFAULT_RUNTIME

_MODELS = ("qemu64", "Nehalem", "SandyBridge", "Haswell")
_LOW_DISK = 5 << 30
_BLIND_SPOTS = (
    "LZCNT and TZCNT never trap, as on hardware: they give other answers",
    "AVX-512, AVX-VNNI, GFNI and VPCLMULQDQ cannot be emulated, so such cells need the native mask",
)


class Finding(NamedTuple):
    state: Literal["ok", "note", "problem"]
    text: str


def examine(engine_name: str | None, progress: Progress) -> Iterator[Finding]:
    with open_store(progress) as layers:
        cache = layers.workspace.cache
        free = shutil.disk_usage(cache).free
        yield Finding("ok" if free > _LOW_DISK else "note", f"cache: {cache}, {free >> 30} GiB free")
        for tool, without in (
            ("mmdebstrap", "the base system and QEMU come from Debian's image, through Docker or Podman"),
            ("mvn", "Maven is fetched from conda-forge"),
        ):
            path = shutil.which(tool)
            yield (
                Finding("ok", f"{tool}: {path}")
                if path
                else Finding("note", f"{tool}: not found, so {without}")
            )

        usable = 0
        for name in [engine_name] if engine_name else ENGINES:
            try:
                engine = open_and_try(name, layers, Path.cwd())
            except PrerequisiteError as error:
                yield Finding("note", f"{name} engine: {error}")
                continue
            with closing(engine):
                usable += 1
                yield Finding("ok", f"{name} engine: {engine.version}")
                if usable == 1:  # This is the engine that `run` chooses.
                    yield _try_native_mask(engine, layers, _MODELS[1])
                    yield from _try_qemu(engine, layers, _MODELS)
        if not usable:
            yield Finding("problem", "no engine can run a cell")
        yield from (Finding("note", f"QEMU: {text}") for text in _BLIND_SPOTS if usable)


def _run_probe(engine: Engine, layers: LayerStore, model: str, mask: MaskSetting) -> tuple[LayerStack, str]:
    """Prove a mask from a grandchild with an emptied environment, where a plain QEMU would lose it."""
    stack = machine_stack(layers, parse_machine(DEFAULT_RUNTIME, {"cpu": model}), Path.cwd(), mask)
    cpu = stack.machine.cpu
    command = ["/bin/sh", "-c", f"env -i {paths.HELPERS}/probe-{cpu.arch.qemu_name}; true"]
    output = supervise(engine, layers.workspace, Job(stack, command)).observation.output
    prove_cpu(stack.mask, cpu, output)
    return stack, " ".join(sorted(read_probe(output).traps))


def _try_native_mask(engine: Engine, layers: LayerStore, model: str) -> Finding:
    """Try the native mask. A failure is only a note, since QEMU can run the same cells."""
    try:
        _, traps = _run_probe(engine, layers, model, "native")
    except (CellError, UnavailableError) as error:
        return Finding("note", f"  no native mask, so cells run under QEMU: {error}")
    return Finding("ok", f"  the native mask as {model} traps {traps}")


def _try_qemu(engine: Engine, layers: LayerStore, models: Sequence[str]) -> Iterator[Finding]:
    for model in models:
        try:
            stack, traps = _run_probe(engine, layers, model, "qemu")
        except CellError as error:
            yield Finding("problem", f"  {model}: {error}")
            return
        yield Finding("ok", f"  QEMU {stack.packages['qemu'].version} as {model} traps {traps}")
