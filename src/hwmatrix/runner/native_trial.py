"""Finds out whether the native mask starts on this host at all."""

import logging
from dataclasses import replace

from hwmatrix.cell.proof import prove_cpu
from hwmatrix.cell.stack import LayerStack
from hwmatrix.cell.supervision import Job, supervise
from hwmatrix.engines.base import Engine, Root
from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Cpu
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.layers import paths
from hwmatrix.layers.store import LayerStore
from hwmatrix.masks.helpers import helpers_layer
from hwmatrix.masks.mask import Mask
from hwmatrix.masks.registry import NATIVE, NO_MASK
from hwmatrix.plan.machine import Machine
from hwmatrix.quirks.registry import NO_QUIRK

_logger = logging.getLogger(__name__)
_PLAIN_MODEL = "Nehalem"
_TIMEOUT = 60


def why_native_cannot_start(engine: Engine, layers: LayerStore, machine: Machine, root: Root) -> str | None:
    """Start a shell on a machine under the native mask, and say why the host cannot, if it cannot.

    The host is not to blame if a plain model does start, or if the root does not start without a mask.
    """

    def problem(mask: Mask, cpu: Cpu) -> str | None:
        try:
            mounted = {paths.HELPERS: helpers_layer(layers)} | mask.layers(layers, cpu)
            stack = LayerStack(replace(machine, cpu=cpu, quirk=NO_QUIRK), root, mask, mounted)
            recording = supervise(engine, layers.workspace, Job(stack, ["/bin/sh", "-c", ":"], _TIMEOUT))
            if recording.trouble:
                return recording.trouble
            prove_cpu(mask, cpu, recording.probe)
        except (CellError, OSError) as error:
            return str(error)
        return None

    _logger.debug("Trying the native mask as %s", machine.cpu.name)
    engine.prepare(root)
    why = problem(NATIVE, machine.cpu)
    if not why or not problem(NATIVE, parse_cpu(_PLAIN_MODEL)) or problem(NO_MASK, parse_cpu("host")):
        return None
    return f"the native mask cannot start on this host: {' '.join(why.split()).rstrip(':')}"
