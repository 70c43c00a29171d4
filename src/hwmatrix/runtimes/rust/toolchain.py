"""Sets up Rust for a project, with a linker for the cell's architecture."""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.version import Version

from hwmatrix.base.files import file_hash, upwards
from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.package import uncached_build
from hwmatrix.runtimes.programs.runner import Tools
from hwmatrix.runtimes.programs.toolchain import Toolchain, c_compiler, choose_toolchain
from hwmatrix.runtimes.rust.settings import (
    config_files,
    configured,
    lookup,
    read_toml,
    take_options,
    variable_for,
)

_OLDEST = Version("1.70")
"""Its Cargo has `--config`, and reads a registry without git."""
_VERSION = r"\d{1,4}(?:\.\d{1,4}){1,2}"
_C_PACKAGES = [
    f"{name}_{HOST_ARCH.conda_platform}"
    for name in ("gcc_impl", "binutils_impl", "sysroot", "kernel-headers", "libgcc-devel", "libstdcxx-devel")
]
"""conda's Rust asks for these, but `c_compiler` gives the linker."""
_NO_INSTALLING = {"RUSTUP_AUTO_INSTALL": "0", "RUSTUP_DIST_SERVER": "file:///dev/null"}
"""rustup would install what a toolchain file names. Before 1.28, only the lack of a server stops it."""


def rust_tools(
    layers: LayerStore, folder: Path, arch: Arch, arguments: Sequence[str], given: Mapping[str, str]
) -> Tools:
    errand, target = uncached_build(layers), target_for(folder, arch, arguments, given)
    manifest = manifest_for(folder, arguments)
    env = dict(_NO_INSTALLING)
    if arguments and arguments[0].startswith("+"):
        env["RUSTUP_TOOLCHAIN"] = arguments[0][1:]
    toolchain = _choose(layers, errand, folder, manifest, arch, target, {**given, **env})
    env |= toolchain.environment | ({"CARGO_BUILD_TARGET": target} if target else {})
    if toolchain.fetched:
        env |= {"RUSTC": f"{toolchain.fetched}/bin/rustc", "RUSTDOC": f"{toolchain.fetched}/bin/rustdoc"}

    # Build scripts and macros are linked for the host.
    compiler = rustc(errand, folder, {**given, **env}, "-vV")
    if toolchain.fetched or not shutil.which("cc"):
        env |= _c_tools(layers, folder, HOST_ARCH, host_of(compiler), given)
    if target and not arch.is_host:
        env |= _c_tools(layers, folder, arch, target, given)
    files = [*config_files(folder, given), *list(upwards(manifest.parent, "Cargo.lock"))[:1]]
    return Tools(toolchain.version, env, [compiler, [file_hash(file) for file in files]])


def rustc(build: Build, folder: Path, env: Mapping[str, str], *arguments: str) -> str:
    return build.run("rustc", [env.get("RUSTC") or "rustc", *arguments], env, cwd=folder).strip()


def host_of(description: str) -> str:
    """Return the target that `rustc -vV` names as its own."""
    return description.partition("\nhost: ")[2].partition("\n")[0]


def cargo(build: Build, folder: Path, env: Mapping[str, str], *arguments: str | Path) -> list[Any]:
    """Run `cargo` in a folder, and return its messages in JSON."""
    output = build.run(f"cargo {arguments[0]}", ["cargo", *arguments], env, cwd=folder, quote=_first_error)
    return [json.loads(line) for line in output.split("\n") if line.startswith('{"')]


def _first_error(output: str) -> str:
    found = re.search(r"(?m)^error\[E\d+\]: .*(\n.+){0,12}", output)
    return found[0] if found else ""


def describe_workspace(build: Build, folder: Path, env: Mapping[str, str], manifest: Path) -> Any:
    """Return what `cargo metadata` says of a workspace's own packages."""
    options = ["--no-deps", "--format-version=1", f"--manifest-path={manifest}"]
    return cargo(build, folder, env, "metadata", *options)[0]


def manifest_for(folder: Path, arguments: Sequence[str]) -> Path:
    named = [folder / each for each in take_options(arguments, ["--manifest-path"])[0]]
    manifest = next(iter(named or upwards(folder, "Cargo.toml")), None)
    if not (manifest and manifest.is_file()):
        raise CellError(
            f"{manifest or folder / 'Cargo.toml'} does not exist;"
            " name the package's folder as `project` or `working_folder`"
        )
    return manifest


def target_for(folder: Path, arch: Arch, arguments: Sequence[str], env: Mapping[str, str]) -> str | None:
    """Return the project's own target with the cell's architecture. None stands for rustc's default."""
    asked = take_options(arguments, ["--target"])[0] or configured(folder, env, "build", "target") or []
    targets = [asked] if isinstance(asked, str) else list(map(str, asked))
    if not targets:
        return None if arch.is_host else default_target(arch)
    for_linux = [each for each in targets if re.fullmatch(r"[^-/]+-\w+-linux-(gnu|musl)", each)]
    if not for_linux:
        raise CellError(
            f"the project builds for {targets[0]}, which no cell runs;"
            f" add `--target, {default_target(arch)}` to the suite's `args`"
        )
    chosen = next((each for each in for_linux if each.startswith(f"{arch.name}-")), for_linux[0])
    return f"{arch.name}-{chosen.partition('-')[2]}"


def default_target(arch: Arch) -> str:
    return f"{arch.name}-unknown-linux-gnu"


def _choose(
    layers: LayerStore,
    errand: Build,
    folder: Path,
    manifest: Path,
    arch: Arch,
    target: str | None,
    env: Mapping[str, str],
) -> Toolchain:
    """Choose a toolchain of the project's channel. conda-forge has only stable releases."""
    channel = (env.get("RUSTUP_TOOLCHAIN") or _channel(folder)).partition(f"-{HOST_ARCH.name}-")[0]
    name, least, on_host = "rust", _least(manifest), _on_host(errand, folder, target, env)
    remedy = f"`rustup toolchain install {channel}{f' --target {target}' if target else ''}`"
    below = ""
    if re.fullmatch(_VERSION, channel):
        name, least = f"rust-{channel}", Version(channel)
        below = f",<{'.'.join(map(str, [*least.release[:-1], least.release[-1] + 1]))}"
        on_host = on_host if on_host and on_host.release[: len(least.release)] == least.release else None
    elif channel != "stable":
        if not on_host or not shutil.which("rustup", path=env.get("PATH")):
            raise CellError(f"the project asks for Rust's {channel}, which the host lacks; run {remedy}")
        return Toolchain(f"{on_host}-{channel}", None)

    def packages(versions: str) -> list[str]:
        return [f"{each}{versions}{below}" for each in ["rust", *([f"rust-std-{target}"] if target else [])]]

    # The library of one target may be there without that of another.
    name += "-musl" if target and target.endswith("musl") else ""
    how = "" if on_host else f", as with {remedy}"
    # A layer is large, so projects share one whatever their `rust-version`, as long as it suits them.
    usable = on_host if on_host and on_host >= least else None
    oldest = least if below else _OLDEST
    shared = choose_toolchain(layers, name, oldest, usable, packages, arch, _C_PACKAGES, how)
    if Version(shared.version) >= least:
        return shared
    return choose_toolchain(layers, name, least, on_host, packages, arch, _C_PACKAGES, how)


def _channel(folder: Path) -> str:
    file = next(upwards(folder, "rust-toolchain", "rust-toolchain.toml"), None)
    if file is None:
        return "stable"
    text = file.read_text(encoding="utf-8-sig", errors="replace").strip()
    if re.fullmatch(r"[\w.-]+", text):
        return text
    return str(lookup(read_toml(file), "toolchain", "channel") or "stable")


def _least(manifest: Path) -> Version:
    """Return the oldest Rust that a package, its workspace and the members of that allow."""
    versions = [_OLDEST]
    for file in upwards(manifest.parent, "Cargo.toml"):
        table = read_toml(file)
        patterns = lookup(table, "workspace", "members") or []
        members = (found for each in patterns for found in file.parent.glob(f"./{each}/Cargo.toml"))
        for each in (table, table.get("workspace"), *map(read_toml, members)):
            if re.fullmatch(_VERSION, asked := str(lookup(each, "package", "rust-version"))):
                versions.append(Version(asked))
            if lookup(each, "package", "edition") == "2024":
                versions.append(Version("1.85"))
        if "workspace" in table:
            break
    return max(versions)


def _on_host(errand: Build, folder: Path, target: str | None, env: Mapping[str, str]) -> Version | None:
    """Return the version of the host's toolchain for a folder, if it has the target's standard library."""
    if shutil.which("cargo", path=env.get("PATH")):
        with suppress(CellError, OSError):
            found = re.search(rf"(?m)^release: ({_VERSION})", rustc(errand, folder, env, "-vV"))
            if found and any(standard_library(errand, folder, target, env).glob("libstd-*")):
                return Version(found[1])
    return None


def standard_library(build: Build, folder: Path, target: str | None, env: Mapping[str, str]) -> Path:
    """Return the folder of a target's standard library."""
    options = [f"--target={target}"] if target else []
    return Path(rustc(build, folder, env, "--print=target-libdir", *options).rpartition("\n")[2])


def _c_tools(
    layers: LayerStore, folder: Path, arch: Arch, target: str, env: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables that give Cargo a linker, and the crate `cc` a compiler, where they have none."""
    linker = str(configured(folder, env, "target", target, "linker") or "")
    if linker and ("/" in linker or shutil.which(linker)):
        return {}
    tools, suffix = c_compiler(layers, arch, env), target.replace("-", "_")
    named = {f"{name}_{suffix}": env.get(f"{name}_{suffix}", tool) for name, tool in tools.items()}
    # A linker is one program, where CC may be a command such as `ccache gcc -pipe`.
    program = [word for word in [tools["CC"], *tools["CC"].split()] if shutil.which(word)] or [tools["CC"]]
    return {**named, variable_for("target", target, "linker"): program[-1]}
