"""Runs uv, which comes with hwmatrix, with only those of the user's settings that reach a registry."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import tomli_w
from uv import find_uv_bin

from hwmatrix.base.files import remove_tree
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.build import Build, ToolError
from hwmatrix.layers.fetch.uv_settings import read_uv_settings
from hwmatrix.layers.fetch.wheel_records import damaged_wheels


def uv(build: Build, *arguments: str | Path, env: Mapping[str, str] | None = None) -> None:
    settings, config = read_uv_settings(), build.scratch / "reaching-registries.toml"
    config.write_text(tomli_w.dumps(settings.config), encoding="utf-8")
    options = ["--color=never", "--config-file", str(config)]
    options += ["--cache-dir", str(build.workspace.cache / "downloads" / "uv")]
    own = {"UV_NO_WRAP": "1"} | dict(env or {})
    build.run("uv", [find_uv_bin(), *arguments, *options], own, inherited=settings.environment)


def constraints(build: Build) -> list[str]:
    """Return the option that holds uv to the pinned versions, if there are any."""
    path = build.scratch / "constraints.txt"
    path.write_text("".join(f"{name}=={version}\n" for name, version in build.pins("pypi").items()))
    return ["--constraints", path.as_uri()] if build.pins("pypi") else []


def install_undamaged(build: Build, site: Path, install: Callable[[list[str]], None]) -> None:
    """Install wheels into `site`, going past uv's cache for those that it has damaged or outdated.

    `install` runs uv with the options that it is given. uv checks a wheel only while it downloads it.
    """

    def install_again(options: list[str]) -> None:
        for bytecode in list(site.rglob("__pycache__")):  # It looks current if only a second has passed.
            remove_tree(bytecode)
        install(["--no-cache", *options])

    if build.is_repair and not read_uv_settings().is_offline:
        install(["--no-cache"])
        return
    try:
        install([])
    except ToolError:
        install_again(["--reinstall"])
        return
    if damaged := damaged_wheels(site):
        install_again([f"--reinstall-package={name}" for name in damaged])


def unpack_wheel(build: Build, requirement: str, folder: Path, arch: Arch = HOST_ARCH) -> str:
    """Unpack a wheel that only carries files, and return its version."""
    options = ["--no-deps", "--only-binary=:all:", "--python", sys.executable, *constraints(build)]
    options += ["--python-platform", f"{arch}-manylinux_2_28", "--link-mode=copy"]
    options += ["--target", str(folder), requirement]
    install_undamaged(build, folder, lambda more: uv(build, "pip", "install", *more, *options))
    (metadata,) = folder.glob("*.dist-info")
    name, _, version = metadata.stem.rpartition("-")
    build.manifest.pins[f"pypi:{name}"] = version
    return version
