"""Systems from images: `image:NAME` and `dockerfile:PATH`. Docker's library is loaded on first use."""

import glob
import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import Build
from hwmatrix.layers.root_paths import inside
from hwmatrix.layers.store import LayerStore
from hwmatrix.layers.systems.system import Contents, System


@dataclass(frozen=True)
class Image(System):
    source: str
    """The image's name or, for a Dockerfile, its path."""
    is_users_own = True

    def contents(self, layers: LayerStore, arch: Arch, project_folder: Path) -> Contents:
        from hwmatrix.layers.systems.image_choice import choose_image

        return choose_image(layers, self.source, arch)

    def fill(self, layers: LayerStore, build: Build, arch: Arch, contents: Contents) -> None:
        from hwmatrix.layers.fetch.image_export import export_users_image
        from hwmatrix.layers.fetch.image_names import parse_image_name
        from hwmatrix.layers.fetch.oci_image import pull_root

        if contents.place:
            export_users_image(build, contents.place)
        else:
            pull_root(layers, build, parse_image_name(self.source)._replace(digest=contents.identity), arch)
        build.record("image", self.source, contents.identity.removeprefix("sha256:"))


@dataclass(frozen=True)
class Distribution(Image):
    """A Linux distribution, as its official image has it."""

    def contents(self, layers: LayerStore, arch: Arch, project_folder: Path) -> Contents:
        """Any image of the release is what the name says, so the last one will do without a registry."""
        return replace(super().contents(layers, arch, project_folder), doubts=())

    def fill(self, layers: LayerStore, build: Build, arch: Arch, contents: Contents) -> None:
        """Also check that the image is what its name says, since a mirror or a daemon may hold anything."""
        super().fill(layers, build, arch, contents)
        files = filter(
            Path.is_file, (inside(build.files, f"{top}/os-release") for top in ("/etc", "/usr/lib"))
        )
        text = next((file.read_text(errors="replace") for file in files), "")
        fields = dict(re.findall(r"(?m)^(ID|VERSION_ID)=[\"']?([\w.-]+)", text))
        found = (
            f"{fields.get('ID', 'unknown').replace('amzn', 'amazonlinux')}-{fields.get('VERSION_ID', '0')}"
        )
        if not re.match(rf"{re.escape(self.name)}([-.]|$)", found):
            raise CellError(f"the image {self.source} is not {self.name}: its /etc/os-release says {found}")


@dataclass(frozen=True)
class Dockerfile(Image):
    def contents(self, layers: LayerStore, arch: Arch, project_folder: Path) -> Contents:
        from hwmatrix.layers.fetch.image_export import build_users_image

        image_id = build_users_image(layers, self.source, arch, project_folder)
        return Contents(image_id, image_id)

    def local_files(self, project_folder: Path) -> list[Path]:
        return [project_folder / self.source, *_copied_by(project_folder / self.source)]


def _copied_by(dockerfile: Path) -> Iterator[Path]:
    """List the files and folders that the COPY and ADD instructions take from the build context."""
    try:
        text = re.sub(r"\\[ \t]*\n", " ", dockerfile.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError:
        return
    for options, arguments in re.findall(r"(?im)^[ \t]*(?:COPY|ADD)((?:[ \t]+--\S+)*)[ \t]+(.+)", text):
        if "--from" in options:
            continue
        try:
            *sources, _ = json.loads(arguments) if arguments.startswith("[") else shlex.split(arguments)
        except ValueError:
            continue
        for source in sources:
            pattern = str(source).lstrip("/") or "."
            matches = glob.glob(pattern, root_dir=dockerfile.parent, include_hidden=True)  # noqa: PTH207
            yield from (dockerfile.parent / match for match in sorted(matches))
