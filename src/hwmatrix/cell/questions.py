"""Runs one of a system's own programs, for a layer that depends on its answer or its work."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from hwmatrix.cell.stack import LayerStack
from hwmatrix.cell.supervision import Job, supervise
from hwmatrix.config.scenario import Limits
from hwmatrix.engines.base import Mount, Root
from hwmatrix.engines.choice import open_engine
from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.layers import paths
from hwmatrix.layers.store import Layer, LayerStore, LongJob
from hwmatrix.masks.helpers import helpers_layer
from hwmatrix.masks.registry import choose_mask
from hwmatrix.plan.machine import Machine
from hwmatrix.runtimes.registry import PLAIN_RUNTIME

_LINES_SHOWN = 4
_FOR_A_BUILD = Limits.model_validate({"memory": "1TiB", "processes": 10_000})


def run_in_system(
    layers: LayerStore,
    engine: str | None,
    folder: Path,
    system: Layer,
    arch: Arch,
    command: Sequence[str],
    long_job: LongJob | None,
) -> str:
    """Return the output of a command in a cell that has only the system. Raise CellError if it fails."""
    cpu = parse_cpu("host" if arch.is_host else arch.generations[-1])
    mask = choose_mask(cpu).mask
    root = Root(system, PLAIN_RUNTIME.layer(layers, "", arch), PLAIN_RUNTIME.name, is_bare=True)
    mounted = {paths.HELPERS: helpers_layer(layers)} | mask.layers(layers, cpu)
    job = Job(LayerStack(Machine(cpu), root, mask, mounted), command)
    if long_job:
        shared = Mount(long_job.folder, long_job.folder_in_cell, writable=True)
        tools = [Mount(folder, path) for path, folder in long_job.tools.items()]
        job = replace(job, timeout=long_job.timeout, limits=_FOR_A_BUILD, mounts=[shared, *tools])
    with closing(open_engine(engine, layers, folder)) as opened:
        recording = supervise(opened, layers.workspace, job)
    seen = recording.observation
    if recording.trouble or seen.exit_code != 0:
        last_words = "\n".join(seen.output.strip().splitlines()[-_LINES_SHOWN:])
        ending = (
            f"it was stopped at its limit ({seen.limit})"
            if seen.limit
            else f"it exited with {seen.exit_code}"
        )
        failure = "the build failed" if long_job else f"{command[0]} does not start"
        raise CellError(f"{failure}: {recording.trouble or last_words or ending}")
    return seen.output
