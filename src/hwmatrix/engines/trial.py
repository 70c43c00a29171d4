"""Runs a trial cell, which shows whether an engine works on this host. It needs no download."""

from hwmatrix.base.files import holding_lock
from hwmatrix.engines.base import Engine, Launch, Mount, Root
from hwmatrix.errors import CellError
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, LayerStore

_MOUNT_POINTS = (paths.RUNTIME, paths.HELPERS, paths.REPORT, "/dev", "/proc", "/sys/devices/system/cpu")
_TIMEOUT = 30


def trial_root(layers: LayerStore) -> Root:
    """Return a root that holds only mount points. The helpers are static programs, so they need no more."""

    def fill(build: Build) -> None:
        for path in _MOUNT_POINTS:
            (build.files / path.lstrip("/")).mkdir(parents=True)

    empty = layers.layer("trial", "the trial cell", _MOUNT_POINTS, fill)
    return Root(empty, empty, "trial", is_bare=True)


def run_trial(engine: Engine, layers: LayerStore, root: Root, helpers: Layer) -> None:
    """Have the supervisor trace the CPU probe and record its output in a mount. Raise CellError if not."""
    probe = f"{paths.HELPERS}/probe-{HOST_ARCH.qemu_name}"
    with layers.workspace.scratch() as report:
        launch = Launch(
            root=root,
            mounts=[Mount(helpers.files, paths.HELPERS), Mount(report, paths.REPORT, writable=True)],
            command=[f"{paths.HELPERS}/supervisor", "-r", paths.REPORT, "-P", probe, "--", probe],
            env={},
            cwd="/",
            timeout=_TIMEOUT,
            memory=1 << 30,
            processes=256,
            devices=(),
        )
        with holding_lock(report):
            engine.run(launch)
        output = report / "output"
        if not (output.is_file() and output.read_bytes()):
            raise CellError(f"it wrote nothing to {report}")
