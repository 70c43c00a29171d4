"""Recognises a Cargo package or workspace, and says what its first matrix holds."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hwmatrix.base.text import join_words
from hwmatrix.errors import InputError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.store import own_store
from hwmatrix.runtimes.ci_jobs import find_release_jobs
from hwmatrix.runtimes.package import uncached_build
from hwmatrix.runtimes.programs.starter import NAMED_IN_A_NOTE, Release, program_starter
from hwmatrix.runtimes.rust.settings import Table, lookup, read_toml
from hwmatrix.runtimes.rust.toolchain import default_target, describe_workspace, rust_tools, target_for
from hwmatrix.runtimes.starter import Starter

_NOT_SHIPPED = re.compile(r"(?:^|[/_-])(?:xtask|examples?|demos?|fuzz\w*|tests?|bench\w*)(?:[/_-]|$)")
_FOR_ANOTHER_RUNTIME = {"pyo3", "napi", "neon", "wasm-bindgen", "magnus", "rustler", "mlua"}
"""A shared library that uses one of these crates cannot be loaded on its own."""
_RUN_THE_COMPILER = {"trybuild", "compiletest_rs", "ui_test", "escargot", "macrotest"}
_MAY_BE_A_TEST = re.compile(rb"#\[[\w:]*(?:test|quickcheck)|```|include_str!")
_PUBLISHES = re.compile(r"\b(cargo|cross) (zig)?build\b.*--release\b|\bdist build\b")


class _Product(NamedTuple):
    """A program or a shared library that a package can build."""

    package: str
    file: str
    is_shipped: bool


def cargo_starter(folder: Path, runner: str) -> Starter | None:
    if not (folder / "Cargo.toml").is_file():
        return None
    folder = folder.resolve()
    workspace, top = _describe(folder), read_toml(folder / "Cargo.toml")
    if (root := Path(workspace["workspace_root"])) != folder:
        raise InputError(f"{folder} is a member of a Cargo workspace; run `hwmatrix init` in {root}")
    packages, notes = workspace["packages"], list[str]()
    if patterns := lookup(top, "workspace", "default-members"):
        chosen = {file.resolve() for each in patterns for file in folder.glob(f"./{each}/Cargo.toml")}
        packages = [each for each in packages if Path(each["manifest_path"]).resolve() in chosen]
    products = list(_products(folder, packages))
    shipped = list({each.file: each for each in products if each.is_shipped}.values())
    has_tests = any(map(_may_have_tests, packages))
    if not shipped and not has_tests:
        raise InputError(f"{folder} has no Rust test and no program, so there is nothing to run; add a test")

    def release_for(arch: Arch) -> Release | None:
        target = target_for(folder, arch, [], {}) or default_target(arch)
        command = ["cargo", "build", "--release", "--target", target, "--target-dir", "target"]
        command += [f"--package={each}" for each in dict.fromkeys(each.package for each in shipped)]
        files = [f"target/{target}/release/{each.file}" for each in shipped]
        return Release(files, command) if shipped else None

    name = lookup(top, "package", "name") or folder.name
    arguments = ["--workspace"] if "package" in top and len(packages) > 1 and not patterns else []
    return replace(
        program_starter(name, runner, arguments, release_for, has_tests),
        release_jobs=find_release_jobs(folder, _PUBLISHES, notes) if shipped else (),
        # By default this action sets RUSTFLAGS, which would replace the project's own flags.
        setup_actions={"actions-rust-lang/setup-rust-toolchain@v1": {"rustflags": ""}},
        build_image="rust:1-bookworm",
        notes=[*notes, *_notes(folder, packages, products)],
    )


def _describe(folder: Path) -> Any:
    with own_store() as layers:
        env = rust_tools(layers, folder, HOST_ARCH, [], os.environ).environment
        return describe_workspace(uncached_build(layers), folder, env, folder / "Cargo.toml")


def _products(folder: Path, packages: Sequence[Table]) -> Iterator[_Product]:
    """List the products. Beside one that is published, those of packages that are not count as tools."""
    found = [
        (package, target)
        for package in packages
        for target in package["targets"]
        if "bin" in target["kind"] or "cdylib" in target["kind"]
    ]
    for package, target in found:
        place, is_library = os.path.relpath(package["manifest_path"], folder), "cdylib" in target["kind"]
        is_tool = place != "Cargo.toml" and (
            _NOT_SHIPPED.search(place)
            or (package["publish"] == [] and any(each["publish"] != [] for each, _ in found))
        )
        needs = {each["name"] for each in package["dependencies"] if not each["kind"]}
        is_built = _default_features(package).issuperset(target.get("required-features", []))
        is_shipped = is_built and not is_tool and not (is_library and needs & _FOR_ANOTHER_RUNTIME)
        file = f"lib{target['name'].replace('-', '_')}.so" if is_library else target["name"]
        yield _Product(package["name"], file, is_shipped)


def _default_features(package: Table) -> set[str]:
    found, waiting = set[str](), ["default"]
    while waiting:
        if (feature := waiting.pop()) not in found:
            found.add(feature)
            waiting += [*package["features"].get(feature, []), feature.partition("/")[0]]
    return found


def _may_have_tests(package: Table) -> bool:
    sources = {
        Path(each["src_path"]).parent for each in package["targets"] if each["test"] or each["doctest"]
    }
    return any("test" in each["kind"] for each in package["targets"]) or any(
        file.is_file() and _MAY_BE_A_TEST.search(file.read_bytes())
        for folder in sources
        for file in folder.rglob("*.rs")
    )


def _notes(folder: Path, packages: Sequence[Table], products: Sequence[_Product]) -> Iterator[str]:
    if others := [each.file for each in products if not each.is_shipped]:
        yield f"Taken to be no part of the release: {join_words(others, NAMED_IN_A_NOTE)}."
    if any(each.is_shipped for each in products):
        yield "The recipe builds the default features. Give it your release's flags, or name its files."
        if not (folder / "Cargo.lock").is_file():
            yield "Commit a Cargo.lock: matrix.lock holds the crates of the tests, but not of that build."
    if (
        crates := {each["name"] for package in packages for each in package["dependencies"]}
        & _RUN_THE_COMPILER
    ):
        yield (
            f"Tests that use {join_words(sorted(crates))} start Cargo, which no cell has."
            " Leave them out with `args: [--, --skip, NAME]`."
        )
