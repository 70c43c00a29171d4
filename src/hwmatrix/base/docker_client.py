"""Talking to a local Docker daemon, with time-outs, and without leaving containers behind."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import docker
from docker import DockerClient
from docker.errors import DockerException
from docker.models.containers import Container
from docker.types import LogConfig
from requests import RequestException
from urllib3.exceptions import HTTPError

from hwmatrix.base.logs import log_command
from hwmatrix.base.progress import ShowDetail
from hwmatrix.base.workspace import Workspace, is_alive
from hwmatrix.errors import CellError, PrerequisiteError

_RUN_LABEL = "hwmatrix.run"
_FAILURES = (DockerException, RequestException, HTTPError)
_ANSWER_TIMEOUT, _REQUEST_TIMEOUT, _BUILD_TIMEOUT = 10, 600, 1800
_FLAGS = {
    "devices": "device",
    "environment": "env",
    "mem_limit": "memory",
    "mounts": "volume",
    "network_mode": "network",
    "stdin_open": "interactive",
    "working_dir": "workdir",
}


def connect() -> DockerClient:
    address = urlsplit(os.environ.get("DOCKER_HOST") or "unix://")
    if address.scheme != "unix" and (
        address.scheme == "ssh" or address.hostname not in ("localhost", "127.0.0.1")
    ):
        raise PrerequisiteError(
            "DOCKER_HOST names a remote daemon, which cannot see the layers that cells mount;"
            " use a local one, or --engine sandbox"
        )
    try:
        client = docker.from_env(timeout=_ANSWER_TIMEOUT, max_pool_size=256)
    except _FAILURES as error:
        raise PrerequisiteError(f"no Docker daemon answers ({_root_cause(error)})") from None
    client.api.timeout = _REQUEST_TIMEOUT
    return client


@contextlib.contextmanager
def docker_errors() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        cause = getattr(error, "explanation", None) or f"the daemon stopped answering ({_root_cause(error)})"
        raise CellError(f"Docker failed: {cause}") from None


@contextlib.contextmanager
def container(
    client: DockerClient, workspace: Workspace, image: str | None, command: list[str], **options: Any
) -> Iterator[Container]:
    """Create a container, and remove it afterwards. If this run is killed, the next run removes it."""
    log_command(["docker", "run", "--rm", "--entrypoint=", *_as_flags(options), str(image), *command])
    made = client.containers.create(
        str(image),
        command,
        entrypoint=[],
        labels={_RUN_LABEL: str(workspace.folder)},
        log_config=LogConfig(type="json-file"),
        use_config_proxy=False,
        **options,
    )
    try:
        yield made
    finally:
        _remove(made)


def _as_flags(options: Mapping[str, Any]) -> Iterator[str]:
    """Spell docker-py's options as those of `docker run`, for the log."""
    for option, value in options.items():
        if option == "environment":
            value = [f"{name}={text}" for name, text in value.items()]
        elif option == "mounts":
            value = [f"{m['Source']}:{m['Target']}:{'ro' if m['ReadOnly'] else 'rw'}" for m in value]
        for each in value if isinstance(value, list) else [value]:
            flag = _FLAGS.get(option, option.replace("_", "-"))
            yield f"--{flag}={str(each).lower() if isinstance(each, bool) else each}"


def run_to_end(made: Container, workspace: Workspace, timeout: float) -> tuple[int, str]:
    """Run a container, and return its exit status and, if that is not 0, the end of its output."""
    made.start()
    with workspace.stoppable(lambda: _remove(made)):
        status = int(made.wait(timeout=timeout)["StatusCode"])
    return status, made.logs(tail=20).decode(errors="replace").strip() if status else ""


def build_image(
    client: DockerClient, workspace: Workspace, tag: str, what: str, detail: ShowDetail, **context: Any
) -> None:
    options: dict[str, Any] = {"network_mode": "host", "rm": True, "forcerm": True, "timeout": _BUILD_TIMEOUT}
    arguments = [f"--build-arg={name}={value}" for name, value in context.get("buildargs", {}).items()]
    arguments += [f"--file={what}", context["path"]] if "path" in context else ["-"]
    log_command(["docker", "build", "--network=host", f"--tag={tag}", *arguments])
    for step in client.api.build(tag=tag, decode=True, **options, **context):
        workspace.check()
        if "error" in step:
            raise CellError(f"cannot build {what}: {step['error']}")
        detail(step.get("stream", ""))


def remove_orphans(client: DockerClient) -> None:
    """Remove the containers of runs that were killed."""
    for found in client.containers.list(all=True, filters={"label": _RUN_LABEL}, sparse=True):
        run_folder = Path(found.attrs["Labels"][_RUN_LABEL])
        with contextlib.suppress(OSError):  # Another user's run.
            if run_folder.parent.is_dir() and not is_alive(run_folder):
                _remove(found)


def _remove(made: Container) -> None:
    with contextlib.suppress(*_FAILURES):  # It is gone already, or so is the daemon.
        made.remove(force=True, v=True)


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error)
