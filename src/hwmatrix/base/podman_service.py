"""Starts a private Podman service, which answers Docker's API for as long as its client is open."""

import contextlib
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from docker import DockerClient

from hwmatrix.base.docker_client import CONNECTIONS, FAILURES, REQUEST_TIMEOUT, root_cause
from hwmatrix.base.logs import log_command
from hwmatrix.errors import PrerequisiteError

_START_TIMEOUT = 20
# The shell ends the service when its standard input closes, which also happens if hwmatrix is killed.
_SERVE = """
exec 3<&0
(read -r _ <&3; rm -rf "$2"; kill 0) &
"$1" system service --time=0 "unix://$2/socket"
"""


class PodmanClient(DockerClient):
    """A Docker client that owns its Podman service, so the user need not enable Podman's socket."""

    def __init__(self) -> None:
        program = shutil.which("podman")
        if program is None:
            raise PrerequisiteError("Podman is not installed; install the package `podman`")
        # The path of a socket is limited to 107 bytes, so it cannot lie in the cache or in TMPDIR.
        folder = Path(tempfile.mkdtemp(prefix="hwmatrix-podman.", dir="/tmp"))
        log_command([program, "system", "service", "--time=0", f"unix://{folder}/socket"])
        with (folder / "log").open("wb") as log:
            self._service = subprocess.Popen(
                ["/bin/sh", "-c", _SERVE, "sh", program, folder],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            self._wait_for_socket(folder)
            super().__init__(f"unix://{folder}/socket", timeout=_START_TIMEOUT, max_pool_size=CONNECTIONS)
        except BaseException as error:
            self._stop_service()
            if isinstance(error, FAILURES):
                raise PrerequisiteError(f"Podman does not answer ({root_cause(error)})") from None
            raise
        self.api.timeout = REQUEST_TIMEOUT

    def close(self) -> None:
        super().close()
        self._stop_service()

    def _wait_for_socket(self, folder: Path) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while self._service.poll() is None and time.monotonic() < deadline:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(folder / "socket")) == 0:
                    return
            time.sleep(0.02)
        messages = (folder / "log").read_text(errors="replace").strip()[-1000:]
        raise PrerequisiteError(f"Podman did not start: {messages or 'it printed nothing'}")

    def _stop_service(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._service.communicate(timeout=5)
