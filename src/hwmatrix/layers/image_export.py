"""On a host without mmdebstrap, the base system and QEMU come from Docker's official Debian image."""

import os
import shlex
from contextlib import closing
from pathlib import Path

from docker import DockerClient
from docker.errors import ImageNotFound
from docker.models.images import Image

from hwmatrix.docker_client import connect, container, docker_errors, run_to_end
from hwmatrix.errors import CellError, PrerequisiteError
from hwmatrix.layers.store import TOOL_TIMEOUT, Build

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")


def export_image(build: Build, suite: str) -> str:
    """Unpack the image into the layer. Returns the image's hash."""
    archive = build.scratch / "image.tar"
    with closing(_connect()) as client, docker_errors():
        image = _official_image(client, suite, build)
        with container(client, build.workspace, image.id, ["true"]) as made, archive.open("wb") as stream:
            stream.writelines(made.export())  # type: ignore[arg-type]  # The stub says str.
    _untar(build, archive, build.files)
    return str(image.id).removeprefix("sha256:")


def unpack_in_image(build: Build, suite: str, package: str, root: Path) -> list[Path]:
    """Have the image's apt fetch one package, and unpack it into `root`. Returns the .deb file."""
    script = (
        "mkdir /fetched && cd /fetched && apt-get --error-on=any -qq update"
        f" && apt-get -qq -o APT::Sandbox::User=root download {shlex.quote(package)}"
        " && dpkg-deb -x *.deb root"
    )
    proxies = {name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ}
    archive = build.scratch / "fetched.tar"
    with closing(_connect()) as client, docker_errors():
        image = _official_image(client, suite, build)
        options = {"network_mode": "host", "environment": proxies}
        with container(client, build.workspace, image.id, ["sh", "-c", script], **options) as made:
            status, messages = run_to_end(made, build.workspace, TOOL_TIMEOUT)
            if status:
                raise CellError(f"apt failed in the Debian image: {messages}")
            with archive.open("wb") as stream:
                stream.writelines(made.get_archive("/fetched")[0])
    _untar(build, archive, build.scratch)
    (build.scratch / "fetched" / "root").rename(root)
    return list((build.scratch / "fetched").glob("*.deb"))


def _untar(build: Build, archive: Path, folder: Path) -> None:
    build.run(
        "tar", ["tar", "--no-same-owner", "--anchored", "--exclude=dev/*", "-xf", archive, "-C", folder]
    )


def _connect() -> DockerClient:
    try:
        return connect()
    except PrerequisiteError as error:
        raise CellError(f"it takes mmdebstrap (`apt install mmdebstrap`) or Docker, and {error}") from None


def _official_image(client: DockerClient, suite: str, build: Build) -> Image:
    for tag in (suite, f"{suite}-slim"):
        try:
            return client.images.get(f"debian:{tag}")
        except ImageNotFound:
            continue
    build.detail(f"pulling debian:{suite}")
    return client.images.pull("debian", suite)
