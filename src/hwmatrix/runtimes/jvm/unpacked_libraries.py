"""The recipe keys that have native libraries unpacked from a framework's jars when its layer is built.

An emulated JVM takes seconds to unpack them itself. A scenario can tell the difference, so the recipe
has to ask for this.
"""

import zipfile
import zlib
from typing import ClassVar

from hwmatrix.base.document import OneOrMany
from hwmatrix.errors import CellError
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.jvm import javacpp, library_path
from hwmatrix.runtimes.source import PathPattern, Request, Source, Target


class UnpackedLibraries(Source, frozen=True):
    selects_runtime: ClassVar[bool] = False

    library_path: OneOrMany[PathPattern] = []
    javacpp_cache: bool = False

    def request(self, layers: LayerStore, target: Target) -> Request:
        return Request(self._unpack, local=[self.javacpp_cache, self.library_path])

    def _unpack(self, build: Build) -> None:
        jars = sorted(build.files.glob("*/*.jar"))
        try:
            for jar in jars if self.javacpp_cache else ():
                javacpp.unpack_libraries(build, jar)
            if self.library_path:
                library_path.unpack_matching(build, jars, self.library_path)
        except (zipfile.BadZipFile, zlib.error) as error:
            raise CellError(f"one of its jars is damaged: {error}") from None
