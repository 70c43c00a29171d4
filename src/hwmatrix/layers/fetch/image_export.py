"""Roots that come out of Docker images: the user's own, and Debian's on a host without mmdebstrap."""

import os
import shlex
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from docker import DockerClient
from docker.errors import ImageNotFound
from docker.models.images import Image

from hwmatrix.axes.software import System
from hwmatrix.base.docker_client import build_image, connect, container, docker_errors, run_to_end
from hwmatrix.errors import CellError, NotPublishedError, PrerequisiteError, UnavailableError
from hwmatrix.layers.build import TOOL_TIMEOUT, Build
from hwmatrix.layers.fetch.debian import ARCHITECTURES
from hwmatrix.layers.store import LayerStore, digest

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")


def users_image(layers: LayerStore, system: System, arch: str, project_folder: Path) -> str:
    """The id of the image, which is pulled if the daemon lacks it, or built from its Dockerfile."""

    def find() -> str:
        try:
            client = connect()
        except PrerequisiteError as error:
            raise UnavailableError(f"`os: {system.name}` needs Docker, and {error}") from None
        with closing(client), docker_errors():
            if system.kind == "image":
                return str(_get_or_pull(client, [system.source], arch).id)
            dockerfile = project_folder / system.source
            if not dockerfile.is_file():
                raise CellError(f"there is no Dockerfile at {dockerfile}")
            tag = f"hwmatrix/system:{digest([str(dockerfile), arch])[:20]}"
            with layers.progress.building(f"the image of {system.source}") as detail:
                context = {"path": str(dockerfile.parent), "dockerfile": dockerfile.name}
                build_image(client, layers.workspace, tag, system.source, detail, **context)
            return str(_get_or_pull(client, [tag], arch).id)

    return layers.once(("image", system, arch), find)


def export_users_image(build: Build, system: System, image_id: str) -> None:
    with _docker() as client:
        image = client.images.get(image_id)
        _export(client, build, image)
    settings = (setting.partition("=") for setting in image.attrs["Config"].get("Env") or ())
    # With these, a daemon whose default runtime is NVIDIA's would hand every cell a GPU.
    build.manifest.env = {name: value for name, _, value in settings if not name.startswith("NVIDIA_")}
    build.record("image", system.source, image_id.removeprefix("sha256:"))


def export_official_image(build: Build, suite: str, arch: str) -> str:
    """Returns the image's hash."""
    with _docker() as client:
        image = _official_image(client, suite, arch)
        _export(client, build, image)
    return str(image.id).removeprefix("sha256:")


def unpack_in_official_image(
    build: Build, suite: str, debian_arch: str, package: str, root: Path
) -> list[Path]:
    """Have the image's apt fetch one package, and unpack it into `root`. Returns the .deb file."""
    script = (
        f"mkdir /fetched && cd /fetched && dpkg --add-architecture {debian_arch}"
        " && apt-get --error-on=any -qq update"
        f" && apt-get -qq -o APT::Sandbox::User=root download {shlex.quote(package)}:{debian_arch}"
        " && dpkg-deb -x *.deb root"
    )
    proxies = {name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ}
    archive = build.scratch / "fetched.tar"
    with _docker() as client:
        image = _official_image(client, suite, "x86_64")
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


@contextmanager
def _docker() -> Iterator[DockerClient]:
    try:
        client = connect()
    except PrerequisiteError as error:
        raise CellError(f"it takes mmdebstrap (`apt install mmdebstrap`) or Docker, and {error}") from None
    with closing(client), docker_errors():
        yield client


def _official_image(client: DockerClient, suite: str, arch: str) -> Image:
    repository = "debian" if arch == "x86_64" else "arm64v8/debian"  # So as not to move the host's own tag.
    return _get_or_pull(client, [f"{repository}:{suite}", f"{repository}:{suite}-slim"], arch)


def _get_or_pull(client: DockerClient, names: list[str], arch: str) -> Image:
    """The first of `names` that the daemon has, or else the first, pulled."""
    for name in names:
        try:
            image = client.images.get(name)
            break
        except ImageNotFound:
            continue
    else:
        image = client.images.pull(names[0], platform=f"linux/{ARCHITECTURES[arch]}")
    if image.attrs["Architecture"] != ARCHITECTURES[arch]:
        raise NotPublishedError(f"the image {names[0]} is for {image.attrs['Architecture']}, not for {arch}")
    return image


def _export(client: DockerClient, build: Build, image: Image) -> None:
    archive = build.scratch / "image.tar"
    with container(client, build.workspace, image.id, ["true"]) as made, archive.open("wb") as stream:
        stream.writelines(made.export())  # type: ignore[arg-type]  # The stub says str.
    _untar(build, archive, build.files)


def _untar(build: Build, archive: Path, folder: Path) -> None:
    options = ("--no-same-owner", "--no-same-permissions", "--anchored", "--exclude=dev/*")
    build.run("tar", ["tar", *options, "-xf", archive, "-C", folder])
