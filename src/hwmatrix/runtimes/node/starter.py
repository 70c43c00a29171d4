"""Reads a package.json, and says what `init` writes for its project."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hwmatrix.base.document import Document
from hwmatrix.base.text import join_words
from hwmatrix.errors import InputError
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.store import own_store
from hwmatrix.runtimes.ci_jobs import find_release_jobs
from hwmatrix.runtimes.node.client import installer, satisfying
from hwmatrix.runtimes.node.managers import manager_of
from hwmatrix.runtimes.node.npm import LOCK_FILES, dev_dependencies
from hwmatrix.runtimes.node.package_json import FILE, NAME, About, Platform, read_json, table
from hwmatrix.runtimes.node.project_scripts import commands_of
from hwmatrix.runtimes.package import uncached_build
from hwmatrix.runtimes.starter import (
    Starter,
    StarterScenario,
    framework_name,
    loading_scenario,
    suite_scenario,
)

_FOLDER = "target/npm"
"""Where the tarballs go. Unlike dist/ and build/, it is no part of a package."""
_VERSIONS = ("22", "24", "20", "26", "18")
_OTHER_PROJECTS = ("go.mod", "go.work", "Cargo.toml")
_COMPILERS = ["g++", "make", "python3"]
_PUBLISHES = re.compile(r"\b(npm|pnpm|yarn|changeset) publish\b")


class _Package(NamedTuple):
    path: str
    """Its folder, relative to the project's."""
    about: About
    has_gyp: bool

    @property
    def name(self) -> str:
        return str(self.about["name"])

    @property
    def scripts(self) -> dict[str, str]:
        return {name: str(text) for name, text in table(self.about, "scripts").items()}

    @property
    def prebuilder(self) -> str | None:
        """The script that compiles the addons which the tarball ships, if it has one."""
        found = (name for name, text in self.scripts.items() if re.match(r"prebuildify\b(?!-)", text))
        return min(found, key=len, default=None)

    @property
    def compiles_on_install(self) -> bool:
        return self.has_gyp and not self.prebuilder


def node_starter(folder: Path) -> Starter | None:
    if not (folder / FILE).is_file():
        return None
    root = _read(folder, ".")
    if any((folder / name).exists() for name in _OTHER_PROJECTS) and _is_only_tooling(root):
        return None
    return _starter(folder, root)


def _read(folder: Path, path: str) -> _Package:
    return _Package(path, read_json(folder / path / FILE), (folder / path / "binding.gyp").is_file())


def _is_only_tooling(root: _Package) -> bool:
    is_library = not root.about.get("private") and root.about.keys() & {"main", "exports"}
    has_addon = root.has_gyp or root.about.keys() & {"napi", "neon"}
    # `npm init` writes a `main` that never comes to exist, and such a file lists nothing to ship.
    return not (has_addon or (is_library and root.about.keys() & {"files", "exports"}))


def _workspaces(folder: Path, root: _Package) -> Iterator[_Package]:
    settings = folder / "pnpm-workspace.yaml"
    listed = Document(settings).data if settings.is_file() else root.about.get("workspaces")
    patterns = listed.get("packages") if isinstance(listed, dict) else listed
    for pattern in map(str, patterns if isinstance(patterns, list) else ()):
        if not pattern.startswith(("!", "/")) and "node_modules" not in pattern:
            for file in sorted(folder.glob(f"{pattern}/{FILE}")):
                if "node_modules" not in file.relative_to(folder).parts and file.parent != folder:
                    yield _read(folder, file.parent.relative_to(folder).as_posix())


def _starter(folder: Path, root: _Package) -> Starter:
    members = list(_workspaces(folder, root))
    packages = [each for each in (root, *members) if not (members and each.about.get("private"))]
    if not packages or not all(
        NAME.fullmatch(str(each.about.get("name", ""))) and each.about.get("version") for each in packages
    ):
        raise InputError(
            f"cells test the tarball that `npm pack` makes, and that needs a `name` and a `version` in"
            f" {FILE}; add them, or run `hwmatrix init` in the folder of the package"
        )
    name = framework_name(str(root.about.get("name") or folder.resolve().name))
    tested = [root] if commands_of(root.about) else [each for each in members if commands_of(each.about)]
    projects = dict.fromkeys(each.path for each in (root, *tested) if tested)
    commands = list(_build(folder, root, packages))
    recipe: dict[str, object] = {
        "npm": [f"{_FOLDER}/*.tgz", *(os.path.normpath(f"{each}/{FILE}") for each in projects)]
    }
    notes = list(_notes(folder, root, packages, tested))
    if compiled := [each.name for each in packages if each.compiles_on_install]:
        recipe |= {"apt": _COMPILERS, "npm_scripts": dict.fromkeys(compiled, "compile")}
        notes.append(
            f"{join_words(compiled)} ships no addon, so each system compiles it with the tools in `apt`."
        )
    version = _node_version(packages)
    notes.append(f"The cells have Node.js {version}. Add others under `node` in matrix.yaml.")
    return Starter(
        recipes={name: recipe | {"build": commands}},
        runtime_versions=[version],
        scenarios=[_loading(name, packages), *(_suite(name, each) for each in tested)],
        build_commands=commands,
        shipped=[f"{_FOLDER}/*.tgz"],
        release_jobs=find_release_jobs(folder, _PUBLISHES, notes),
        setup_actions={"actions/setup-node@v5": {"node-version": version}},
        build_image=f"node:{version}-bookworm",
        notes=notes,
    )


def _build(folder: Path, root: _Package, packages: Sequence[_Package]) -> Iterator[list[str]]:
    """Yield the commands that make the tarballs. No dependency's install script runs in them."""
    manager = manager_of(folder)
    builders = [root] if "build" in root.scripts else [each for each in packages if "build" in each.scripts]
    steps = [
        manager.command(each.path, "run", "build")
        for each in builders
        if not each.compiles_on_install or not re.match(r"node-gyp [\w -]*$", each.scripts["build"])
    ]
    steps += [manager.command(each.path, "run", each.prebuilder) for each in packages if each.prebuilder]
    needs_modules = ("prepack", "prepare", "bundleDependencies", "bundledDependencies")
    uses_modules = any(key in each.scripts or key in each.about for each in packages for key in needs_modules)
    if steps or uses_modules or not manager.packs_before_installing:
        yield manager.install()
    yield from (step for number, step in enumerate(steps) if step not in steps[:number])
    yield ["mkdir", "-p", _FOLDER]
    for each in packages:
        yield manager.pack(each.path, _FOLDER)
        if "napi" in each.about and not any(
            ".node" in str(file) for file in each.about.get("files", [".node"])
        ):
            yield from _platform_package(folder, each)


def _platform_package(folder: Path, package: _Package) -> Iterator[list[str]]:
    """Pack the addon of a napi-rs project, which ships in a package for each platform."""
    triple = f"linux-{Platform.of(HOST_ARCH, 'glibc').cpu}-gnu"
    if not (folder / package.path / "npm" / triple / FILE).is_file():
        is_old = re.match(r"\W*2\.", str(table(package.about, "devDependencies").get("@napi-rs/cli")))
        words = ["create-npm-dir", "-t", "."] if is_old else ["create-npm-dirs"]
        yield ["sh", "-c", 'cd "$0" && npx --no -- napi "$@"', package.path, *words]
    yield ["sh", "-c", f'cd "$0" && cp *.{triple}.node npm/{triple}/', package.path]
    place = os.path.normpath(f"{package.path}/npm/{triple}")
    yield ["npm", "pack", "--pack-destination", _FOLDER, f"./{place}"]


def _node_version(packages: Sequence[_Package]) -> str:
    """Choose a version of Node.js whose latest release every package's `engines` allows."""
    ranges = {str(allowed) for each in packages if (allowed := table(each.about, "engines").get("node"))}
    versions = [f"{each}.999.0" for each in _VERSIONS]
    with own_store() as layers:
        for allowed in ranges:
            versions = satisfying(uncached_build(layers), installer(layers), allowed, versions)
    exact = (found[1] for each in sorted(ranges) if (found := re.search(r"(\d+(\.\d+){0,2})", each)))
    return versions[0].partition(".")[0] if versions else next(exact, _VERSIONS[0])


def _entry_points(package: _Package) -> list[str]:
    exports = table(package.about, "exports")
    paths = [
        path for path in exports if path.startswith("./") and not re.search(r"[*]|\.(json|css)$|/$", path)
    ]
    if paths and "." not in exports:
        return [f"{package.name}{path[1:]}" for path in paths]
    is_only_a_program = "bin" in package.about and not package.about.keys() & {"main", "exports"}
    return [] if is_only_a_program else [package.name]


def _loading(framework: str, packages: Sequence[_Package]) -> StarterScenario:
    if names := [name for each in packages for name in _entry_points(each)]:
        imports = "".join(f"await import({json.dumps(name)});\n" for name in names)
        advice = "// Call your native code here too, if it is loaded only when it is first used."
        return loading_scenario(framework, "repro.mjs", f'{imports}{advice}\nconsole.log("loaded");\n')
    program = next(iter(table(packages[0].about, "bin")), packages[0].name.rpartition("/")[2])
    return StarterScenario("loads", "It starts", [framework], {"run": [program, "--help"]})


def _suite(framework: str, package: _Package) -> StarterScenario:
    if package.path == ".":
        return suite_scenario(framework, {"runner": "node", "project": "../.."})
    suite = {"runner": "node", "project": "../..", "working_folder": f"../../{package.path}"}
    scenario = suite_scenario(framework, suite)
    return StarterScenario(
        f"tests-{framework_name(package.path)}", scenario.title, [framework], scenario.settings
    )


def _notes(
    folder: Path, root: _Package, packages: Sequence[_Package], tested: Sequence[_Package]
) -> Iterator[str]:
    if not tested:
        script = root.scripts.get("test", "")
        why = (
            f"`{script}` starts none of"
            if script and "no test specified" not in script
            else "No script `test` starts"
        )
        yield (
            f"{why} `node --test`, Vitest and Jest, so there is no suite. For another tool, have it write"
            " JUnit XML, and add a suite with `runner: junit-xml`. For the tool, add package.json to `npm`."
        )
        return
    listed = table(root.about, "devDependencies")
    if others := sorted(listed.keys() - dev_dependencies(listed).keys() - {each.name for each in packages}):
        yield f"Cells lack {join_words(others)}, since dev dependencies are installed only from a registry."
    if listed and not any((folder / name).is_file() for name in LOCK_FILES):
        yield "Without a package-lock.json, dev dependencies are the newest that fit, until `hwmatrix lock`."
