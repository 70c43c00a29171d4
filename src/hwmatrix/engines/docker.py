"""The Docker engine."""

import os
import shutil
import subprocess
from contextlib import AbstractContextManager
from pathlib import Path

from docker.models.containers import Container
from docker.types import Mount

from hwmatrix.base.docker_client import connect, container, docker_errors, remove_orphans, run_to_end
from hwmatrix.base.logs import log_command
from hwmatrix.engines.base import HOSTNAME, Launch, Root
from hwmatrix.engines.images import Images
from hwmatrix.errors import CellError, PrerequisiteError
from hwmatrix.layers.store import LayerStore


class DockerEngine:
    name = "docker"

    def __init__(self, layers: LayerStore, project_folder: Path) -> None:
        self._workspace = layers.workspace
        self._client = connect()
        self._images = Images(self._client, layers, project_folder)
        with docker_errors():
            self.version = f"Docker {self._client.version()['Version']}"
            remove_orphans(self._client)

    def prepare(self, root: Root) -> str:
        with docker_errors():
            return self._images.tag(root)

    def run(self, launch: Launch) -> None:
        with docker_errors(), self._container(launch) as made:
            status, messages = run_to_end(made, self._workspace, launch.timeout)
        if status:
            raise CellError(f"the Docker container ended with status {status}: {messages}")

    def attach(self, launch: Launch) -> int:
        """Attach through the `docker` command, since docker-py cannot drive a terminal."""
        if shutil.which("docker") is None:
            raise PrerequisiteError("a shell on Docker needs the `docker` command; or use --engine sandbox")
        with docker_errors(), self._container(launch, stdin_open=True, tty=os.isatty(0)) as made:
            command = ["docker", "start", "--attach", "--interactive", str(made.id)]
            log_command(command)
            return subprocess.run(command, timeout=launch.timeout, check=False).returncode

    def close(self) -> None:
        self._client.close()

    def _container(self, launch: Launch, **streams: bool) -> AbstractContextManager[Container]:
        return container(
            self._client,
            self._workspace,
            self.prepare(launch.root),
            list(launch.command),
            mounts=[Mount(m.target, str(m.source), "bind", read_only=not m.writable) for m in launch.mounts],
            environment=dict(launch.env),
            working_dir=launch.cwd,
            user=f"{os.getuid()}:{os.getgid()}",
            hostname=HOSTNAME,
            network_mode="none",
            read_only=True,
            init=False,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            mem_limit=launch.memory,
            pids_limit=launch.processes,
            devices=[f"{device}:{device}:rw" for device in launch.devices],
            **streams,
        )
