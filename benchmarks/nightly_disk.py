"""Shows how much disk each shard of the nightly workflow needs.

    python benchmarks/nightly_disk.py [--estimate] [SHARD...]

By default each shard runs on Docker with the workflow's commands and empty caches, while the used space of
the disk is sampled. That needs an idle machine whose temporary folder and Docker share one disk, and a
daemon without hwmatrix's images, such as that of tools/with-docker.

With --estimate no cell runs. The shard's layers are built in the usual cache, and their sizes are added up.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import yaml

from hwmatrix.base.progress import Progress
from hwmatrix.cell.stack import machine_stack
from hwmatrix.config.project import Project, load_project
from hwmatrix.layers.store import LayerStore
from hwmatrix.plan.cell import Cell
from hwmatrix.plan.planner import make_plan
from hwmatrix.plan.shards import shard_names, take_shard
from hwmatrix.results import Selection
from hwmatrix.runner.cell_runner import open_store

CHECKOUT = Path(__file__).parent.parent
SETTINGS = yaml.safe_load((CHECKOUT / ".github" / "workflows" / "nightly.yml").read_bytes())["env"]
JOBS = SETTINGS["CELLS_AT_A_TIME"]
HWMATRIX = [sys.executable, "-m", "hwmatrix"]


def measure(shard: str) -> str:
    """Run a shard's commands with empty caches, and describe the most disk that they used at any moment."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(CHECKOUT / "matrix.yaml", folder)
        shutil.copytree(CHECKOUT / "scenarios", f"{folder}/scenarios")
        env = {**os.environ, "HWMATRIX_CACHE": f"{folder}/cache"}
        env["MAVEN_OPTS"] = f"{env.get('MAVEN_OPTS', '')} -Dmaven.repo.local={folder}/maven"
        hwmatrix, cells = shlex.join(HWMATRIX), shlex.join(["--profile", "nightly", "--shard", shard])
        script = (
            f"{hwmatrix} lock {cells}; rm -rf maven cache/downloads;"
            f" {hwmatrix} run {cells} --engine docker --no-cache --jobs {JOBS}"
        )
        before = peak = shutil.disk_usage(folder).used
        command = ["timeout", "3h", "sh", "-c", script]
        with subprocess.Popen(command, cwd=folder, env=env, stdout=sys.stderr) as run:
            while run.poll() is None:
                peak = max(peak, shutil.disk_usage(folder).used)
                time.sleep(0.2)
        subprocess.run([*HWMATRIX, "clean", "--images"], env=env, stdout=sys.stderr, check=True, timeout=600)
    return f"peak {gigabytes(peak - before)}, exit code {run.returncode}"


def estimate(layers: LayerStore, project: Project, cells: Sequence[Cell], restored: int) -> str:
    """Add up a shard's disk at its two fullest moments. Its downloads count as much as its frameworks."""
    framework_folders, image_parts, unpacked = set(), set(), []
    for cell in cells:
        machine = machine_stack(layers, cell.machine, project.folder)
        system, runtime = machine.root.system, machine.root.runtime
        name, arch = cell.framework, cell.machine.cpu.arch
        recipe, version = project.matrix.recipe_for(name, arch, cell.own_values), cell.machine.runtime_version
        framework = recipe.layer(layers, name, version, arch, system, project.folder)
        framework_folders.add(framework.files)
        image_parts |= {("base", system.files), (system.digest, runtime.files)}
        unpacked.append(native_size(framework.files))
    frameworks, images = total_size(framework_folders), total_size(folder for _, folder in image_parts)
    return (
        f"frameworks {gigabytes(frameworks)}, images {gigabytes(images)};"
        f" {gigabytes(restored + 2 * frameworks)} while fetching,"
        f" {gigabytes(restored + frameworks + images)} while running, plus the cells' own files"
        f" ({gigabytes(sum(sorted(unpacked)[-JOBS:]))} if every library in the jars were unpacked)"
    )


def cache_size(layers: LayerStore, project: Project, cells: Sequence[Cell]) -> int:
    """Return the size of the systems and runtimes, which the workflow caches and every shard restores."""
    machines = [machine_stack(layers, cell.machine, project.folder) for cell in cells]
    return total_size({layer.files for machine in machines for layer in machine.layers})


def total_size(folders: Iterable[Path]) -> int:
    return sum(map(size_on_disk, folders))


@cache
def size_on_disk(folder: Path) -> int:
    return int(subprocess.check_output(["du", "--summarize", "-B1", folder], timeout=600).split()[0])


@cache
def native_size(framework: Path) -> int:
    """Return the size of the native libraries in a framework's jars, once they are unpacked."""
    size = 0
    for path in filter(Path.is_file, framework.rglob("*.jar")):
        with zipfile.ZipFile(path) as jar:
            size += sum(member.file_size for member in jar.infolist() if ".so" in member.filename)
    return size


def gigabytes(size: int) -> str:
    return f"{size / 1e9:.1f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--estimate", action="store_true")
    parser.add_argument("shards", nargs="*")
    options = parser.parse_args()
    project = load_project(CHECKOUT / "matrix.yaml")
    cells = make_plan(project, Selection(profile="nightly")).cells
    with open_store(Progress(), project) as layers:
        restored = cache_size(layers, project, cells) if options.estimate else 0
        if restored:
            print(f"the cache, before compression: {gigabytes(restored)}", flush=True)
        for shard in options.shards or shard_names(len(cells), SETTINGS["CELLS_PER_SHARD"]):
            own = take_shard(cells, shard)
            answer = estimate(layers, project, own, restored) if options.estimate else measure(shard)
            print(f"shard {shard}, {len(own)} cells: {answer}", flush=True)


if __name__ == "__main__":
    main()
