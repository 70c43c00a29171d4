"""Makes the Docker images: it imports each system, and builds on it an image for each runtime."""

import logging
import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path

from docker import DockerClient

from hwmatrix.base.docker_client import build_image
from hwmatrix.base.files import file_hash
from hwmatrix.base.logs import log_command
from hwmatrix.base.once import OncePerKey
from hwmatrix.base.progress import ShowDetail
from hwmatrix.engines.base import Root
from hwmatrix.errors import CellError
from hwmatrix.layers.inventory import find_damage
from hwmatrix.layers.store import Layer, LayerStore, digest

_logger = logging.getLogger(__name__)
_PACKAGE = Path(__file__).parent.parent


class Images:
    def __init__(self, client: DockerClient, layers: LayerStore, project_folder: Path) -> None:
        self._client = client
        self._layers = layers
        self._tags: OncePerKey[str] = OncePerKey()
        # Dockerfiles are looked for in the project, then in an installed wheel, then in a source checkout.
        self._folders = [home / "dockerfiles" for home in (project_folder, _PACKAGE, _PACKAGE.parent.parent)]

    def tag(self, root: Root) -> str:
        """Return the tag of the image for this root, which is built if the daemon lacks it."""
        return self._tags.get((root.system.digest, root.runtime.digest), lambda: self._runtime_image(root))

    def _runtime_image(self, root: Root) -> str:
        base = self._tags.get(root.system.digest, lambda: self._base_image(root.system))
        if root.is_bare:
            return base
        names = (f"{root.runtime_name}.Dockerfile", "any-runtime.Dockerfile")
        candidates = (folder / name for name in names for folder in self._folders)
        dockerfile = next(filter(Path.exists, candidates))
        tag = (
            f"hwmatrix/{root.runtime_name}:{digest([base, root.runtime.digest, file_hash(dockerfile)])[:20]}"
        )

        def build(scratch: Path, detail: ShowDetail) -> None:
            contents = {"Dockerfile": dockerfile.resolve(), "runtime": root.runtime.files}
            with _archive(scratch, contents).open("rb") as context:
                _require_whole(root.runtime)
                options = {"fileobj": context, "custom_context": True, "buildargs": {"BASE": base}}
                build_image(self._client, self._layers.workspace, tag, str(dockerfile), detail, **options)

        return self._ensure(tag, f"the image of {root.system.name} with {root.runtime.name}", build)

    def _base_image(self, system: Layer) -> str:
        tag = f"hwmatrix/base:{system.digest[:20]}"

        def load(scratch: Path, detail: ShowDetail) -> None:
            archive = _archive(scratch, {".": system.files})
            _require_whole(system)
            log_command(["docker", "import", archive, tag])
            # Podman 4 ignores a tag that is sent apart from the repository.
            self._client.api.import_image_from_file(str(archive), repository=tag)

        return self._ensure(tag, f"the image of {system.name}", load)

    def _ensure(self, tag: str, what: str, make: Callable[[Path, ShowDetail], None]) -> str:
        with self._layers.exclusively(f"image-{digest(tag)[:20]}"):
            if self._client.api.images(tag, quiet=True):
                _logger.debug("Reusing %s: the daemon has %s", what, tag)
            else:
                _logger.debug("Building %s: the daemon lacks %s", what, tag)
                with (
                    self._layers.progress.building(what) as detail,
                    self._layers.workspace.scratch() as scratch,
                ):
                    make(scratch, detail)
        return tag


def _require_whole(layer: Layer) -> None:
    """Refuse a layer that was damaged after this run checked it. Its image would outlive the damage."""
    if damage := find_damage(layer.files.parent):
        raise CellError(f"the cached layer of {layer.name} is damaged: {damage}; run again to rebuild it")


def _archive(scratch: Path, contents: Mapping[str, Path]) -> Path:
    def readable_by_all(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.mode = 0o755 if member.mode & 0o100 else 0o644
        return member

    path = scratch / "context.tar"
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        for name, source in contents.items():
            archive.add(source, name, filter=readable_by_all)
    return path
