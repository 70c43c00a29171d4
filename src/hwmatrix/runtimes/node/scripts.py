"""Runs the install scripts of a layer's packages, in a container with the cell's system and no network."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers import paths
from hwmatrix.layers.build import TOOL_TIMEOUT, Build
from hwmatrix.layers.store import Layer, LayerStore, LongJob
from hwmatrix.runtimes.node.interpreter import NPM, node_layer, release_of
from hwmatrix.runtimes.node.tree import Installed, installed_packages

Choice = Literal["skip", "compile"]

_NODE, _NPM = paths.RUNTIME, "/cell/npm"
_NOTES = "npm-notes.txt"
_SCRIPT = f"""export LD_LIBRARY_PATH={_NODE}/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}
export PATH={_NODE}/bin:$PATH npm_config_build_from_source=$2 JOBS=max
if [ -d {_NODE}/include ]; then export npm_config_nodedir={_NODE} CPATH={_NODE}/include
else node=$(readlink -f {_NODE}/bin/node); export npm_config_nodedir=${{node%/bin/*}}; fi
cd {paths.FRAMEWORK} || exit
node {_NPM}/bin/npm-cli.js rebuild --foreground-scripts --no-bin-links --no-update-notifier "./$1"
echo "status $?"
"""
_DOWNLOADS = re.compile(
    r"\b(getaddrinfo|EAI_AGAIN|ENOTFOUND|ENETUNREACH)\b|Could not resolve host|unable to resolve host"
)
_LACKS_TOOLS = re.compile(r"find Python|not found: make|(\+\+|cc|cmake|cargo): .*(not found|No such file)")
_LINES_SHOWN = 8


def with_scripts_run(
    layers: LayerStore, tree: Layer, choices: Mapping[str, Choice], system: Layer, node: Layer, arch: Arch
) -> Layer:
    """Return the layer as its packages' scripts leave it. `node` is the cell's."""
    listed = installed_packages(tree)
    scripted = [each for each in listed if each.has_scripts and choices.get(_name(each)) != "skip"]
    if not scripted or layers.is_only_reading:
        return tree
    npm = node  # A system's own Node.js may have no npm, and each npm runs only on some versions.
    if not (node.files / NPM).exists():
        npm = node_layer(layers, release_of(node).partition(".")[0], HOST_ARCH)

    def run(build: Build, package: Installed) -> str | None:
        if layers.run_in_system is None:
            raise CellError(
                f"the install script of {package.name} needs a cell, and this command starts none"
            )
        build.detail(f"running the install script of {package.name}")
        job = LongJob(build.files, TOOL_TIMEOUT, paths.FRAMEWORK, {_NODE: node.files, _NPM: npm.files / NPM})
        from_source = "true" if choices.get(_name(package)) == "compile" else ""
        command = ["/bin/sh", "-c", _SCRIPT, "install", package.place, from_source]
        return _trouble(_name(package), layers.run_in_system(system, arch, command, job))

    def fill(build: Build) -> None:
        shutil.copytree(tree.files, build.files, symlinks=True, dirs_exist_ok=True)
        build.manifest = tree.manifest.model_copy(update={"pins": {}}, deep=True)
        notes = []
        for package in scripted:
            if (trouble := run(build, package)) and not package.is_tool:
                raise CellError(trouble)
            if trouble:  # Such tools are mostly browsers and git hooks. A test that needs one will fail.
                notes.append(
                    f"The install script of {package.name}, a dev dependency, failed in the container"
                )
        (build.files / _NOTES).write_text("\n".join(notes), encoding="utf-8")

    inputs = [tree.digest, system.digest, node.digest, npm.digest, choices]
    layer = layers.layer("npm-scripts", tree.name, [], fill, local=inputs)
    for note in (layer.files / _NOTES).read_text(encoding="utf-8").splitlines():
        layers.once((_NOTES, note), lambda: layers.progress.note(note))  # noqa: B023 - it is called at once
    return replace(layer, doubts=tree.doubts)


def _name(package: Installed) -> str:
    return package.place.rpartition("node_modules/")[2]


def _trouble(name: str, output: str) -> str | None:
    """Say why a script's work cannot be used. One that carries on after a failed download is no better."""
    *lines, status = output.strip().splitlines() or [""]
    subject, key = f"the install script of {name}", f'`npm_scripts: {{"{name}": %s}}`'
    if download := next(filter(_DOWNLOADS.search, lines), None):
        return (
            f"{subject} downloads something, and cells have no network, so they cannot have what its users"
            f" get. Add {key % 'compile'} to the recipe to build it from its sources, or {key % 'skip'} if"
            f" it works without. It said: {download.strip()[:300]}"
        )
    if status == "status 0":
        return None
    if any(map(_LACKS_TOOLS.search, lines)):
        return (
            f"{subject} compiles, and the cell's system has no tools for that. If your users have them, add"
            f" `apt: [g++, make, python3]` to the recipe. To see whether it loads without,"
            f" add {key % 'skip'}"
        )
    own = [line for line in lines if line.strip() and not line.startswith(("npm ", "gyp "))] or lines
    return "\n".join(
        [f"{subject} failed. If it works without, add {key % 'skip'} to the recipe.", *own[-_LINES_SHOWN:]]
    )
