"""Finds the Docker daemon that the `docker` command would use."""

import os
from typing import NamedTuple
from urllib.parse import urlsplit

from docker import ContextAPI
from docker.context.config import get_current_context_name

from hwmatrix.errors import PrerequisiteError


class DaemonAddress(NamedTuple):
    url: str
    chosen_by: str | None
    """The setting that names this address, or None for Docker's usual socket."""


def daemon_address() -> DaemonAddress:
    """Return DOCKER_HOST or else the address of the current context. A remote daemon is refused."""
    address = _configured_address()
    parts = urlsplit(address.url)
    if parts.scheme != "unix" and (parts.scheme == "ssh" or parts.hostname not in ("localhost", "127.0.0.1")):
        raise PrerequisiteError(
            f"{address.chosen_by} names a remote daemon, which cannot see the layers that cells mount;"
            " use a local one, or --engine sandbox"
        )
    return address


def _configured_address() -> DaemonAddress:
    if url := os.environ.get("DOCKER_HOST"):
        return DaemonAddress(url, "DOCKER_HOST")
    name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name() or "default"
    if name == "default":
        return DaemonAddress("unix:///var/run/docker.sock", None)
    try:
        context = ContextAPI.get_context(name)
    except Exception:  # This is the class that docker-py raises for a damaged context.
        context = None
    if context is None or not context.Host:
        raise PrerequisiteError(
            f"the Docker context '{name}' is missing or damaged; choose another with `docker context use`"
        )
    return DaemonAddress(context.Host, f"the Docker context '{name}'")
