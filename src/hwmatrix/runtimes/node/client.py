"""Runs npm on the host, with the user's registry settings. No package's code runs here."""

import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from hwmatrix.credentials import without_credentials
from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.layers.build import Build, ToolError, refusal
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.node.interpreter import NPM, host_node, release_of

INSTALLER = "24"
"""The Node.js whose npm installs for every cell. An older npm cannot choose packages for another machine."""

_OLDEST_FOR_THE_INSTALLER = Version("20.17")
_ALWAYS = (
    *("--ignore-scripts", "--prefer-online", "--no-audit", "--no-fund", "--no-update-notifier"),
    *("--no-global", "--no-dry-run", "--no-color", "--no-progress", "--loglevel=error", "--logs-max=0"),
    # npm prepares a package from git or from a folder with its scripts, whatever else it is told.
    *("--allow-git=none", "--git=false", "--no-install-links"),
)
_GLOBAL_SETTINGS = "npm_config_globalconfig"
_AS_VERSION = "Object.defineProperty(process, 'version', {value: 'v%s'})"
_SATISFIES = """const [, npm, range, ...versions] = process.argv;
const semver = require(npm + '/node_modules/semver');
console.log('fitting', JSON.stringify(versions.filter(each => semver.satisfies(each, range))))"""
_NOT_PUBLISHED = re.compile(r"\bcode (E404|ETARGET|ENOVERSIONS)\b")
_NOISE = re.compile(
    r"(?i)(404|notarget)?\s*$|code "
    r"|.*(note that you can|tarball, folder|in most cases|version that d|log files|rerun the command)"
)


@dataclass(frozen=True)
class Client:
    node: Layer
    folder: Path
    """The folder whose .npmrc applies."""
    as_version: str
    """npm chooses releases and optional packages by their `engines`, as it would under this Node.js."""

    def run(self, build: Build, *arguments: str) -> str:
        """Run npm in `project_of(build)`."""
        project, preload = project_of(build), build.scratch / "version.cjs"
        project.mkdir(exist_ok=True)
        preload.write_text(_AS_VERSION % self.as_version)
        if (self.folder / ".npmrc").is_file():
            shutil.copyfile(self.folder / ".npmrc", project / ".npmrc")
        npm = [
            f"{self.node.files}/bin/node",
            f"--require={preload}",
            f"{self.node.files}/{NPM}/bin/npm-cli.js",
        ]
        places = [f"--prefix={project}", f"--cache={cache_of(build)}"]
        try:
            return build.run("npm", [*npm, *_ALWAYS, *places, *arguments], _npm_variables(self.node))
        except CellError:
            raise _failure(without_credentials(build.last_output())) from None


def project_of(build: Build) -> Path:
    return build.scratch / "npm"


def cache_of(build: Build) -> Path:
    return build.workspace.cache / "downloads" / "npm"


def _npm_variables(node: Layer) -> dict[str, str]:
    """Return the variables with which a layer's npm runs on the host, with the settings of the host's npm."""
    variables = {
        "PATH": f"{node.files / 'bin'}:{os.environ.get('PATH', os.defpath)}",
        "SSL_CERT_FILE": os.environ.get("SSL_CERT_FILE") or str(node.files / "ssl/cacert.pem"),
    }
    own = shutil.which("node")
    settings = Path(own).resolve().parent.parent / "etc/npmrc" if own else None
    if settings and settings.is_file() and _GLOBAL_SETTINGS not in map(str.lower, os.environ):
        variables[_GLOBAL_SETTINGS] = str(settings)
    return variables


def build_variables(layers: LayerStore, errand: Build, version: str) -> dict[str, str]:
    """Return the variables with which a build has this Node.js, its headers and the newest npm for it."""
    node = host_node(layers, version)
    variables = _npm_variables(node) | {
        "npm_config_nodedir": str(node.files),
        "CPATH": ":".join(filter(None, [os.environ.get("CPATH"), str(node.files / "include")])),
    }
    if Version(release_of(node)) >= _OLDEST_FOR_THE_INSTALLER:
        programs = errand.scratch / "npm-programs"
        programs.mkdir()
        for name in ("npm", "npx"):
            (programs / name).symlink_to(installer(layers).files / NPM / f"bin/{name}-cli.js")
        variables["PATH"] = f"{programs}:{variables['PATH']}"
    return variables


def installer(layers: LayerStore) -> Layer:
    return host_node(layers, INSTALLER)


def satisfying(build: Build, node: Layer, allowed: str, versions: Sequence[str]) -> list[str]:
    """Pick the versions that are in one of npm's ranges, such as `^20.19 || >=22`."""
    command = [f"{node.files}/bin/node", "-e", _SATISFIES, "--", f"{node.files}/{NPM}", allowed, *versions]
    return list(json.loads(build.run("node", command).rpartition("fitting ")[2]))


def _failure(output: str) -> CellError:
    lines = re.findall(r"(?m)^npm error ?(.*)", output) or output.splitlines()[-8:]
    said = "\n".join([line for line in lines if not _NOISE.match(line)][:6])
    if refused := re.search(r"\bcode E(40[13])\b", output):
        return CellError(f"{refusal(int(refused[1]))}\n{said}")
    if _NOT_PUBLISHED.search(output):
        missing = re.search(
            r"version found for (\S+)\.$|'(\S+@[^']+)' (?:is not in|could not be)", output, re.M
        )
        return NotPublishedError(f"npm's registry has no {missing[1] or missing[2]}" if missing else said)
    if "EALLOWGIT" in output:
        return CellError(
            f"{said}\nnpm would run the scripts of a package from git on this host. Make its .tgz with"
            " `npm pack`, and depend on that or on a published release"
        )
    return ToolError(f"npm failed: {said}")
