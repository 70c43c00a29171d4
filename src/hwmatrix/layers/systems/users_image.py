"""The user's own systems: `image:NAME` and `dockerfile:PATH`. Docker's library is loaded on first use."""

from dataclasses import dataclass
from pathlib import Path

from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import LayerStore
from hwmatrix.layers.systems.build_context import copied_by
from hwmatrix.layers.systems.system import Contents, System


@dataclass(frozen=True)
class Image(System):
    source: str
    """The image's name or, for a Dockerfile, its path."""
    is_users_own = True

    def contents(self, layers: LayerStore, arch: Arch, project_folder: Path) -> Contents:
        from hwmatrix.layers.fetch.image_export import pull_users_image

        return Contents(pull_users_image(self.source, arch))

    def fill(self, layers: LayerStore, build: Build, arch: Arch, contents: Contents) -> None:
        from hwmatrix.layers.fetch.image_export import export_users_image

        export_users_image(build, self.source, contents.identity)


@dataclass(frozen=True)
class Dockerfile(Image):
    def contents(self, layers: LayerStore, arch: Arch, project_folder: Path) -> Contents:
        from hwmatrix.layers.fetch.image_export import build_users_image

        return Contents(build_users_image(layers, self.source, arch, project_folder))

    def local_files(self, project_folder: Path) -> list[Path]:
        return [project_folder / self.source, *copied_by(project_folder / self.source)]
