"""The `Runtime` of a framework that needs none. Its scenarios are commands and shell scripts."""

from collections.abc import Sequence

from hwmatrix.axes.axis import Axis
from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.store import Layer, LayerStore, for_arch
from hwmatrix.runtimes.files import Files
from hwmatrix.runtimes.framework_layer import layer_from_requests
from hwmatrix.runtimes.plain.jar_libraries import JarLibraries
from hwmatrix.runtimes.plain.package_support import Executables
from hwmatrix.runtimes.reproducer import Reproducer
from hwmatrix.runtimes.runtime import Runtime
from hwmatrix.runtimes.source import Source, Target


class Plain(Runtime):
    axis = Axis(name="plain", title="Plain", noun="the plain runtime")
    has_versions = False
    suffix = None
    sources = (Files, JarLibraries)
    version_command = ()
    relative_cost = 0.1
    package_support = Executables()

    def layer(self, layers: LayerStore, version: str, arch: Arch) -> Layer:
        return layers.layer("plain", "no runtime", [], lambda build: None)

    def framework_layer(self, layers: LayerStore, sources: Sequence[Source], target: Target) -> Layer:
        """Return the layer with the files. Architectures share it unless the recipe is for one of them."""
        name = for_arch(target.label, target.recipe_arch or HOST_ARCH)
        return layer_from_requests(layers, "files", name, [each.request(layers, target) for each in sources])

    def command(self, reproducer: Reproducer) -> list[str]:
        raise CellError("a framework with only `files` has no runtime to run a reproducer with")
