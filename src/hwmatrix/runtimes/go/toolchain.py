"""Sets up Go for a project, with a C compiler if its code has cgo."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from hwmatrix.base.files import upwards
from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.package import uncached_build
from hwmatrix.runtimes.programs.runner import Tools
from hwmatrix.runtimes.programs.toolchain import c_compiler, choose_toolchain, own_c_compiler

_OLDEST = Version("1.21")
"""Its test programs can leave out any test, and mark their own lines."""
_VERSION = r"(\d{1,4}(?:\.\d{1,4}){1,2})"
_ASKED_FOR = re.compile(rf"(?m)^\s*(?:go\s+|toolchain\s+go){_VERSION}")
_SETTINGS = ("GOFLAGS", "GOAMD64", "GOARM64", "GOEXPERIMENT", "GOFIPS140", "CGO_ENABLED", "CC", "CXX")
_C_SETTINGS = ("CGO_CFLAGS", "CGO_CPPFLAGS", "CGO_CXXFLAGS", "CGO_LDFLAGS")
_ROUTINE = re.compile(r"go: (downloading|finding) |ok\s|\?\s")
_LINES_SHOWN = 12
_ANSWER = "hwmatrix\t"


def go_tools(
    layers: LayerStore, folder: Path, arch: Arch, arguments: Sequence[str], given: Mapping[str, str]
) -> Tools:
    errand = uncached_build(layers)
    toolchain = choose_toolchain(layers, "go", _least(folder), _on_host(errand), _packages, HOST_ARCH)
    env = {"GOTOOLCHAIN": "local", "GOOS": "linux", "GOARCH": arch.debian_name, **toolchain.environment}
    env |= {"GOROOT": ""} if toolchain.fetched else {}

    # Without a compiler for the target, Go would quietly build other code in the place of cgo's.
    asked, has_compiler = given.get("CGO_ENABLED"), arch.is_host and own_c_compiler(arch, given)
    if asked != "0" and (toolchain.fetched or not has_compiler):
        with_cgo = {**given, **env, "CGO_ENABLED": "1"}
        if asked or has_compiler or "-race" in arguments or _has_cgo(errand, folder, arguments, with_cgo):
            env |= {"CGO_ENABLED": "1", **c_compiler(layers, arch, given)}
    settings = go(errand, folder, {**given, **env}, "env", *_SETTINGS, *_C_SETTINGS)
    return Tools(toolchain.version, env, settings)


def go(build: Build, folder: Path, env: Mapping[str, str], *arguments: str) -> str:
    """Run `go` in a folder. With PWD, it keeps the links in that folder's path."""
    env = {**env, "PWD": str(folder)}
    return build.run(f"`go {arguments[0]}`", ["go", *arguments], env, cwd=folder, quote=_first_lines)


def _first_lines(output: str) -> str:
    """Pick the lines that name the cause of a failure. Go's last ones only sum up."""
    return "\n".join([line for line in output.splitlines() if not _ROUTINE.match(line)][:_LINES_SHOWN])


def go_list(build: Build, folder: Path, env: Mapping[str, str], form: str, *arguments: str) -> list[str]:
    """Return what `go list` prints in a form, where that is not empty, and none of its remarks."""
    lines = go(build, folder, env, "list", "-f", _ANSWER + form, *arguments).splitlines()
    return [answer for line in lines if line.startswith(_ANSWER) and (answer := line.removeprefix(_ANSWER))]


def all_packages(build: Build, folder: Path, env: Mapping[str, str]) -> list[str]:
    """Return the patterns for all packages in a folder. `./...` leaves out other modules of a workspace."""
    modules = (Path(each).resolve() for each in go_list(build, folder, env, "{{.Dir}}", "-m"))
    real = folder.resolve()
    within = [os.path.relpath(module, real) for module in modules if module.is_relative_to(real)]
    return [f"./{module}/...".replace("././", "./") for module in within] or ["./..."]


def _packages(versions: str) -> list[str]:
    return [f"go-nocgo{versions}"]


def _least(folder: Path) -> Version:
    """Return the oldest Go that the nearest go.mod and go.work allow."""
    files = [next(upwards(folder, name), None) for name in ("go.mod", "go.work")]
    if not any(files):
        raise CellError(f"{folder} has no go.mod; name the module's folder as `project` or `working_folder`")
    texts = (file.read_text(encoding="utf-8-sig", errors="replace") for file in files if file)
    return max([_OLDEST, *(Version(each) for text in texts for each in _ASKED_FOR.findall(text))])


def _on_host(errand: Build) -> Version | None:
    with suppress(CellError):
        answer = shutil.which("go") and go(errand, errand.scratch, {"GOTOOLCHAIN": "local"}, "version")
        if found := re.search(rf"\bgo{_VERSION}", answer or ""):
            return Version(found[1])
    return None


def _has_cgo(errand: Build, folder: Path, arguments: Sequence[str], env: Mapping[str, str]) -> bool:
    tags = re.findall(r"(?:^|\0)--?tags[=\0]([^\0]*)", "\0".join(arguments))
    options = ["-e", "-deps", "-test", *(f"-tags={each}" for each in tags[-1:])]
    form = "{{if and (or .CgoFiles .SwigFiles .SwigCXXFiles) (not .Standard)}}{{.ImportPath}}{{end}}"
    return bool(go_list(errand, folder, env, form, *options, *all_packages(errand, folder, env)))
