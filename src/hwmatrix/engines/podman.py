"""The Podman engine. It is the Docker engine, talking to a Podman service of its own."""

import os
import resource
import shutil
from typing import Any

from docker import DockerClient
from docker.types import Ulimit

from hwmatrix.base.podman_service import PodmanClient
from hwmatrix.engines.base import Launch
from hwmatrix.engines.docker import DockerEngine
from hwmatrix.engines.restrictions import namespace_remedy
from hwmatrix.errors import CellError, PrerequisiteError

_SUBORDINATE_IDS = (
    "Without root, Podman needs `newuidmap` (the package uidmap or shadow-utils) and a range of ids: run"
    " `sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 $USER && podman system migrate`."
)


class PodmanEngine(DockerEngine):
    name = "podman"
    product = "Podman"

    def remedy(self, failure: str) -> str:
        if "cgroups in hybrid mode" in failure:
            return (
                'Install runc, and put `runtime = "runc"` under `[engine]`'
                " in ~/.config/containers/containers.conf."
            )
        return super().remedy(failure)

    def run(self, launch: Launch) -> None:
        """Run a cell, unless a mount's source is gone. Podman would put an empty folder in its place."""
        for mount in launch.mounts:
            if not mount.source.exists():
                raise CellError(f"{mount.source} was deleted during the run; run again to rebuild it")
        super().run(launch)

    def _own_options(self, launch: Launch) -> dict[str, Any]:
        return super()._own_options(launch) | {
            # The supervisor allows this many files. Podman may lower its own processes to the usual pid_max.
            "ulimits": [
                _limit("nofile", resource.RLIMIT_NOFILE, 65536),
                _limit("nproc", resource.RLIMIT_NPROC, 32768),
            ],
            # Not every version of Podman reports SELinux, and without it this option does nothing.
            "security_opt": ["no-new-privileges", "label=disable"],
        }

    def _connect(self) -> DockerClient:
        try:
            return PodmanClient()
        except PrerequisiteError as error:
            program = shutil.which(self.name)
            if program is None:
                raise
            raise PrerequisiteError(f"{error}\n{_remedy_for_start(program, str(error))}") from None


def _limit(name: str, which: int, wanted: int) -> Ulimit:
    """Return a limit within the caller's. Podman's own default fails where it may not raise limits."""
    allowed = resource.getrlimit(which)[1]
    limit = wanted if allowed == resource.RLIM_INFINITY else min(wanted, allowed)
    return Ulimit(name=name, soft=limit, hard=limit)


def _remedy_for_start(program: str, failure: str) -> str:
    if os.getuid() and any(word in failure for word in ("newuidmap", "subuid")):
        return _SUBORDINATE_IDS
    if any(word in failure for word in ("namespace", "cannot clone", "re-exec")):
        return namespace_remedy(program)
    return "Check that `podman info` works, or choose another --engine."
