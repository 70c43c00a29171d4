"""Has matrix.lock hold the crates of a project that has no Cargo.lock."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import tomli_w

from hwmatrix.layers.build import Build
from hwmatrix.runtimes.rust.settings import Table, read_toml
from hwmatrix.runtimes.rust.toolchain import cargo

_REGISTRY = "crates"


@contextmanager
def pinned_crates(
    build: Build, folder: Path, env: Mapping[str, str], root: Path, own_lock: Path
) -> Iterator[None]:
    """Give a workspace's copy at `root` its Cargo.lock. The user's own counts, even if git ignores it."""
    lock = root / "Cargo.lock"
    if own_lock.is_file():
        shutil.copyfile(own_lock, lock)
        yield
        return
    if pins := build.pins(_REGISTRY):
        cargo(build, folder, env, "generate-lockfile", f"--manifest-path={root / 'Cargo.toml'}")
        lock.write_text(tomli_w.dumps(_with_pins(read_toml(lock), pins)), encoding="utf-8")
    yield
    found = defaultdict(list)
    for crate in _fetched(read_toml(lock)):
        found[crate["name"]].append(crate["version"] + "".join(crate["source"].partition("#")[1:]))
    build.manifest.pins |= {f"{_REGISTRY}:{name}": " ".join(each) for name, each in found.items()}


def _fetched(lock: Table) -> list[Table]:
    return [crate for crate in lock.get("package", []) if "source" in crate]


def _with_pins(newest: Table, pins: Mapping[str, str]) -> Table:
    """Return a Cargo.lock that lists only versions and commits. Cargo keeps those, and fills in the rest.

    matrix.lock names no registry, so a crate that only older versions need is looked for in each.
    """
    registries = {each["source"] for each in _fetched(newest) if "#" not in each["source"]}
    repositories = {each["name"]: each["source"] for each in _fetched(newest) if "#" in each["source"]}
    crates = []
    for name, versions in pins.items():
        for version, _, commit in (each.partition("#") for each in versions.split()):
            repository = repositories.get(name, "").partition("#")[0]
            sources = [f"{repository}#{commit}"] * bool(repository) if commit else sorted(registries)
            crates += [{"name": name, "version": version, "source": source} for source in sources]
    return {"version": newest.get("version", 3), "package": crates}
