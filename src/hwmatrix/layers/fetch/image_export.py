"""Takes root file systems out of images: the user's own, and Debian's on a host without mmdebstrap."""

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from docker import DockerClient
from docker.errors import ImageNotFound
from docker.models.images import Image

from hwmatrix.base.docker_client import (
    build_image,
    connect,
    container,
    daemon_address,
    docker_errors,
    run_to_end,
)
from hwmatrix.base.logs import log_command
from hwmatrix.base.podman_service import PodmanClient
from hwmatrix.errors import CellError, NotPublishedError, PrerequisiteError, UnavailableError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.build import TOOL_TIMEOUT, Build
from hwmatrix.layers.fetch.oci_image import image_environment
from hwmatrix.layers.fetch.unpacking import unpack_root
from hwmatrix.layers.store import LayerStore, digest

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")


class LocalImage(NamedTuple):
    id: str
    architecture: str
    digests: list[str]
    """Those under which it was pulled or pushed. Some daemons also give one to an image that they built."""


def find_local_image(name: str) -> LocalImage | None:
    """Describe the image that Docker or Podman has under a name. Return None if neither has one."""
    try:
        client = _connect()
    except PrerequisiteError:
        return None
    with closing(client), docker_errors():
        try:
            image = client.images.get(name)
        except ImageNotFound:
            return None
    digests = {each.rpartition("@")[2] for each in image.attrs.get("RepoDigests") or ()}
    return LocalImage(str(image.id), image.attrs["Architecture"], sorted(digests))


def build_users_image(layers: LayerStore, path: str, arch: Arch, project_folder: Path) -> str:
    """Build the Dockerfile at `path`, and return the image's id."""
    dockerfile = project_folder / path
    with _docker_for(f"dockerfile:{path}") as client:
        if not dockerfile.is_file():
            raise CellError(f"there is no Dockerfile at {dockerfile}")
        tag = f"hwmatrix/system:{digest([str(dockerfile), arch.name])[:20]}"
        with layers.progress.building(f"the image of {path}") as detail:
            context = {"path": str(dockerfile.parent), "dockerfile": dockerfile.name}
            build_image(client, layers.workspace, tag, path, detail, **context)
        return str(_get_or_pull(client, [tag], arch).id)


@contextmanager
def _docker_for(system: str) -> Iterator[DockerClient]:
    """Connect to Docker for a system that needs it. Without Docker, that system's cells are unavailable."""
    try:
        client = _connect()
    except PrerequisiteError as error:
        raise UnavailableError(f"`os: {system}` needs Docker, and {error}") from None
    with closing(client), docker_errors():
        yield client


def export_users_image(build: Build, image_id: str) -> None:
    """Fill a layer with the files and the variables of an image in the daemon."""
    with _docker() as client:
        image = client.images.get(image_id)
        _export(client, build, image)
    build.manifest.env = image_environment(image.attrs["Config"].get("Env") or ())


def export_official_image(build: Build, suite: str, arch: Arch) -> str:
    """Fill a layer with the files of Debian's official image, and return the image's hash."""
    with _docker() as client:
        image = _official_image(client, suite, arch)
        _export(client, build, image)
    return str(image.id).removeprefix("sha256:")


def unpack_in_official_image(
    build: Build, suite: str, arch: Arch, packages: Sequence[str], root: Path
) -> list[Path]:
    """Have the image's apt fetch packages without their dependencies, and unpack them into `root`."""
    names = shlex.join(f"{package}:{arch.debian_name}" for package in packages)
    script = (
        f"mkdir /fetched && cd /fetched && dpkg --add-architecture {arch.debian_name}"
        " && apt-get --error-on=any -qq update"
        f" && apt-get -qq -o APT::Sandbox::User=root download {names}"
        ' && for deb in *.deb; do dpkg-deb -x "$deb" root; done'
    )
    proxies = {name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ}
    archive = build.scratch / "fetched.tar"
    with _docker() as client:
        image = _official_image(client, suite, HOST_ARCH)
        options = {"network_mode": "host", "environment": proxies}
        with container(client, build.workspace, image.id, ["sh", "-c", script], **options) as made:
            status, messages = run_to_end(made, build.workspace, TOOL_TIMEOUT)
            if status:
                raise CellError(f"apt failed in the Debian image: {messages}")
            with archive.open("wb") as stream:
                stream.writelines(made.get_archive("/fetched")[0])
    unpack_root(build, archive, build.scratch)
    (build.scratch / "fetched" / "root").rename(root)
    return list((build.scratch / "fetched").glob("*.deb"))


@contextmanager
def _docker() -> Iterator[DockerClient]:
    try:
        client = _connect()
    except PrerequisiteError as error:
        raise CellError(f"it takes mmdebstrap, Podman or Docker, and {error}") from None
    with closing(client), docker_errors():
        yield client


def _connect() -> DockerClient:
    """Connect to Docker. Podman stands in if no daemon answers and the user has named none."""
    try:
        return connect()
    except PrerequisiteError:
        if daemon_address().chosen_by or shutil.which("podman") is None:
            raise
    return PodmanClient()


def _official_image(client: DockerClient, suite: str, arch: Arch) -> Image:
    return _get_or_pull(client, [f"{arch.debian_image}:{suite}", f"{arch.debian_image}:{suite}-slim"], arch)


def _get_or_pull(client: DockerClient, names: list[str], arch: Arch) -> Image:
    """Return the first of `names` that the daemon has. If it has none, pull the first."""
    for name in names:
        try:
            image = client.images.get(name)
            break
        except ImageNotFound:
            continue
    else:
        log_command(["docker", "pull", f"--platform=linux/{arch.debian_name}", names[0]])
        image = client.images.pull(names[0], platform=f"linux/{arch.debian_name}")
    if image.attrs["Architecture"] != arch.debian_name:
        raise NotPublishedError(f"the image {names[0]} is for {image.attrs['Architecture']}, not for {arch}")
    return image


def _export(client: DockerClient, build: Build, image: Image) -> None:
    archive = build.scratch / "image.tar"
    with container(client, build.workspace, image.id, ["true"]) as made, archive.open("wb") as stream:
        stream.writelines(made.export())  # type: ignore[arg-type]  # The stub says str.
    unpack_root(build, archive, build.files)
