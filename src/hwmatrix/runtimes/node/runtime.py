"""Node.js as a `Runtime`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hwmatrix.axes.axis import Axis
from hwmatrix.isa.arch import Arch
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import Layer, LayerStore, for_arch
from hwmatrix.runtimes.files import Files
from hwmatrix.runtimes.framework_layer import layer_from_requests
from hwmatrix.runtimes.node.client import build_variables
from hwmatrix.runtimes.node.interpreter import node_layer, node_on, system_node
from hwmatrix.runtimes.node.npm import Npm, cells_node, platform_of
from hwmatrix.runtimes.node.package_support import NpmPackages
from hwmatrix.runtimes.node.scripts import with_scripts_run
from hwmatrix.runtimes.node.source_tree import adapt_sources
from hwmatrix.runtimes.node.starter import node_starter
from hwmatrix.runtimes.node.suite import NodeTests
from hwmatrix.runtimes.node.tracebacks import find_tracebacks
from hwmatrix.runtimes.node.tree import MODULES, absent_packages, files_by_package
from hwmatrix.runtimes.reproducer import Reproducer
from hwmatrix.runtimes.runtime import Runtime
from hwmatrix.runtimes.source import Source, Target
from hwmatrix.runtimes.starter import Starter
from hwmatrix.runtimes.suite_runner import SuiteCell
from hwmatrix.runtimes.system_runtime import SYSTEM, SystemRuntime
from hwmatrix.runtimes.tracebacks import Traceback


def _parse_version(text: str) -> str:
    if text.lower() == SYSTEM:
        return SYSTEM
    if not (found := re.fullmatch(r"v?([1-9][0-9]?(?:\.[0-9]+){0,2})(?:\.x)?", text)):
        raise ValueError(f"'{text}' is not a Node.js version; write it like 22 or 22.11.0, or write system")
    return found[1]


class Node(Runtime):
    axis = Axis(
        name="node",
        title="Node.js",
        noun="the Node.js version",
        canonical=_parse_version,
        default="22",
        id_prefix="node-",
        version_of=str,
        yields_to_own=True,
    )
    suffix = ".js"
    other_suffixes = (".mjs", ".cjs")
    sources = (Npm, Files)
    suite_runner = NodeTests()
    version_command = ("node", "--print", "`node version ${process.versions.node}`")
    needs_glibc = True
    framework_depends_on = ("node", "os")
    links = {f"/cell/{MODULES}": f"{paths.FRAMEWORK}/{MODULES}"}  # `import` ignores NODE_PATH.
    relative_cost = 0.5
    package_support = NpmPackages()

    def layer(self, layers: LayerStore, version: str, arch: Arch) -> Layer:
        return node_layer(layers, version, arch)

    def layer_on(self, layers: LayerStore, version: str, system: Layer, arch: Arch) -> Layer:
        return node_on(layers, version, system, arch)

    def find_in(self, layers: LayerStore, system: Layer, arch: Arch) -> SystemRuntime:
        return system_node(layers, system, arch)

    def framework_layer(self, layers: LayerStore, sources: Sequence[Source], target: Target) -> Layer:
        assert target.system
        libc = "" if platform_of(target).libc == "glibc" else " on musl"
        name = for_arch(f"{target.label} for node {target.runtime_version}{libc}", target.arch)
        tree = layer_from_requests(layers, "npm", name, [each.request(layers, target) for each in sources])
        if absent := absent_packages(tree.manifest):
            note = f"{name} lacks optional packages that npm's registry does not have: {', '.join(absent)}"
            layers.once(note, lambda: layers.progress.note(note))
        (choices,) = (each.npm_scripts for each in sources if isinstance(each, Npm))
        return with_scripts_run(layers, tree, choices, target.system, cells_node(layers, target), target.arch)

    def build_environment(self, layers: LayerStore, errand: Build, version: str) -> dict[str, str]:
        return build_variables(layers, errand, version)

    def command(self, reproducer: Reproducer) -> list[str]:
        return ["node", f"{paths.WORKING_FOLDER}/{reproducer.file}"]

    def keep_sources_out(self, cell: SuiteCell) -> None:
        kept = list(map(cell.on_host, cell.reproducer.suite_files))
        adapt_sources(cell.on_host(paths.WORKING_FOLDER), cell.framework, kept)

    def installed_files(self, framework: Layer) -> Iterator[tuple[str, list[Path]]]:
        return iter(files_by_package(framework).items())

    def recognise_project(self, folder: Path) -> Starter | None:
        return node_starter(folder)

    def find_tracebacks(self, output: str) -> Iterator[Traceback]:
        return find_tracebacks(output)
