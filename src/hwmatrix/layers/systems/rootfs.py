"""`rootfs:PATH`: the user's own system, as a folder or a tar file."""

import os
from dataclasses import dataclass
from pathlib import Path

from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import Build, require_unchanged
from hwmatrix.layers.store import LayerStore
from hwmatrix.layers.systems.system import Contents, System


@dataclass(frozen=True)
class Rootfs(System):
    path: str
    """It is relative to the folder of the matrix file."""
    is_users_own = True

    def local_files(self, project_folder: Path) -> list[Path]:
        return [project_folder / os.path.expanduser(self.path)]  # noqa: PTH111 - this one never raises

    def hash_of(self, local_file: Path) -> str:
        from hwmatrix.layers.fetch.root_folder import root_hash

        return root_hash(local_file)

    def contents(self, layers: LayerStore, arch: Arch, project_folder: Path) -> Contents:
        (source,) = self.local_files(project_folder)
        try:
            if not source.is_dir() and not source.is_file():
                raise CellError(f"there is no folder or tar file at {source}; make it first")
            for what, folder in (("the matrix file", project_folder), ("the cache", layers.workspace.cache)):
                if folder.resolve().is_relative_to(source.resolve()):
                    raise CellError(f"it holds {what}; keep the root in a folder of its own")
            return Contents(self.hash_of(source), str(source))
        except PermissionError as error:
            raise CellError(
                f"cannot read {self.name}: you may not read {error.filename};"
                " pack the folder with `sudo tar -C FOLDER -cf root.tar .`, and name that file"
            ) from None
        except (CellError, OSError) as error:
            raise CellError(f"cannot read {self.name}: {error}") from None

    def fill(self, layers: LayerStore, build: Build, arch: Arch, contents: Contents) -> None:
        from hwmatrix.layers.fetch.root_folder import copy_root
        from hwmatrix.layers.fetch.unpacking import unpack_root

        source = Path(contents.place)
        (copy_root if source.is_dir() else unpack_root)(build, source, build.files)
        require_unchanged(source, contents.identity, self.hash_of(source))
        if any(
            (build.files / name).is_file() for name in ("oci-layout", "repositories", "manifest.json")
        ) and (not os.path.lexists(build.files / "etc")):
            raise CellError(
                "it is a saved image, with its layers still packed. Make the tar file with `docker export`"
                " rather than `docker save`, or load the image and name it with `image:`"
            )
        build.record("rootfs", self.path, contents.identity)
        build.manifest.local.append("rootfs")
