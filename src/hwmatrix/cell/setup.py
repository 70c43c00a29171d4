"""What a cell looks like from inside: its files, its environment and its command."""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from hwmatrix.base.files import IGNORED_NAMES, files_under
from hwmatrix.cell.stack import LayerStack
from hwmatrix.config.project import Scenario
from hwmatrix.engines.base import HOSTNAME, Mount
from hwmatrix.errors import CellError
from hwmatrix.isa.cpu import Cpu
from hwmatrix.layers import store
from hwmatrix.runtimes.interpreters import java_home
from hwmatrix.runtimes.jvm import javacpp
from hwmatrix.runtimes.jvm.classes import PYTEST_RECORDER, java_source, main_class

WORKING_FOLDER, HOME, REPORT = "/cell/scenario", "/cell/home", "/cell/report"

_SEARCH_PATHS = ("PATH", "CLASSPATH", "LD_LIBRARY_PATH", "PYTHONPATH")


def on_host(scratch: Path, path_in_cell: str) -> Path:
    return scratch / path_in_cell.lstrip("/")


def lay_out_files(scratch: Path, stack: LayerStack, cpu: Cpu, scenario: Scenario | None) -> list[Mount]:
    """Lay out the cell's private files under `scratch`, and return all its mounts."""
    writable = ("/cell", "/tmp", "/var/tmp", "/dev/shm")
    for folder in (*writable, WORKING_FOLDER, HOME, REPORT):
        on_host(scratch, folder).mkdir(parents=True)
    if scenario:
        _copy_scenario(scenario, on_host(scratch, WORKING_FOLDER))

    files = {
        "/etc/passwd": f"cell:x:{os.getuid()}:{os.getgid()}::{HOME}:/bin/bash\n",
        "/etc/group": f"cell:x:{os.getgid()}:\n",
        "/etc/hosts": f"127.0.0.1 {HOSTNAME}\n",
        "/etc/resolv.conf": "",
    }
    if cpu.model:  # On x86, QEMU shows the host's.
        files["/proc/cpuinfo"] = cpu.cpuinfo(os.cpu_count() or 1)
    for path, text in files.items():
        on_host(scratch, path).parent.mkdir(exist_ok=True)
        on_host(scratch, path).write_text(text)

    return [
        *(Mount(layer.files, path) for path, layer in stack.mounted.items()),
        *(Mount(on_host(scratch, path), path, writable=True) for path in writable),
        *(Mount(on_host(scratch, path), path) for path in files),
        *(_javacpp_mounts(scratch, stack) if scenario and "TZ" not in scenario.spec.env else ()),
    ]


def _javacpp_mounts(scratch: Path, stack: LayerStack) -> Iterator[Mount]:
    """File by file, since JavaCPP writes links and locks beside them. A time zone would shift their times."""
    unpacked = stack.mounted[store.FRAMEWORK].files / javacpp.FOLDER
    for library in files_under(unpacked):
        target = f"{HOME}/.javacpp/cache/{library.relative_to(unpacked)}"
        on_host(scratch, target).parent.mkdir(parents=True, exist_ok=True)
        on_host(scratch, target).touch()
        yield Mount(library, target)


def environment(stack: LayerStack, own: Mapping[str, str]) -> dict[str, str]:
    """A scenario's own search paths go before the cell's, so that the cell's stay in reach."""
    env = {
        "PATH": f"{store.FRAMEWORK}/bin:{store.RUNTIME}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
        "HOME": HOME,
        "HOSTNAME": HOSTNAME,
        "LANG": "C.UTF-8",
        "PWD": WORKING_FOLDER,
        "USER": "cell",
    }
    if stack.root.runtime_kind == "jdk":
        jdk = stack.root.runtime
        env["JAVA_HOME"] = str(store.RUNTIME / java_home(jdk).relative_to(jdk.files.resolve()))
        env["CLASSPATH"] = ":".join([*(e for layer in stack.layers for e in layer.manifest.class_path), "."])
    else:
        env["PYTHONUNBUFFERED"] = "1"  # Else a crash takes the last lines with it.
    libraries = [store.CUDA] if store.CUDA in stack.mounted else []
    libraries += [folder for layer in stack.layers for folder in layer.manifest.library_path]
    if libraries:
        env["LD_LIBRARY_PATH"] = ":".join(libraries)
    image = stack.root.system.manifest.env
    return _overlay(_overlay(image, env), own)


def _overlay(below: Mapping[str, str], above: Mapping[str, str]) -> dict[str, str]:
    paths = {
        name: f"{above[name]}:{below[name]}" for name in _SEARCH_PATHS if name in above and name in below
    }
    return {**below, **above, **{name: path.strip(":") for name, path in paths.items()}}


def scenario_environment(scenario: Scenario) -> dict[str, str]:
    if scenario.spec.suite is None:
        return scenario.spec.env
    junit = scenario.spec.suite.runner == "junit"
    path = {"CLASSPATH": ":".join(_suite_roots(scenario))} if junit else {"PYTHONPATH": store.REPRODUCER}
    return _overlay(path | {"HWMATRIX_TEST_RECORD": f"{REPORT}/tests"}, scenario.spec.env)


def _suite_roots(scenario: Scenario) -> list[str]:
    return [f"{WORKING_FOLDER}/{name}" for name in scenario.suite_paths]


def reproducer_command(scenario: Scenario) -> list[str]:
    run, suite = scenario.spec.run, scenario.spec.suite
    arguments = suite.args if suite else []
    if source := java_source(scenario):
        # Else the JVM sizes its heap by the host's memory on one engine and the container's on the other.
        java = [f"{store.RUNTIME}/bin/java", f"-XX:MaxRAM={scenario.spec.limits.memory:d}"]
        return [*java, *arguments, main_class(source), *_suite_roots(scenario)]
    if suite:
        return [f"{store.FRAMEWORK}/bin/python", "-m", "pytest", "-p", PYTEST_RECORDER.stem, *arguments]
    if isinstance(run, list):
        return run
    if run.endswith(".py"):
        return [f"{store.FRAMEWORK}/bin/python", f"{WORKING_FOLDER}/{run}"]
    with (scenario.folder / run).open("rb") as script:
        return [f"./{run}"] if script.read(2) == b"#!" else ["/bin/bash", f"./{run}"]


def _copy_scenario(scenario: Scenario, copy: Path) -> None:
    ignore = shutil.ignore_patterns(*IGNORED_NAMES)
    shutil.copytree(scenario.folder, copy, ignore=ignore, dirs_exist_ok=True)
    copy.chmod(0o755)
    for name, path in scenario.suite_paths.items():
        if path.is_dir():
            shutil.copytree(path, copy / name, ignore=ignore, dirs_exist_ok=True)
        elif path.exists():
            shutil.copy(path, copy / name)
        else:
            raise CellError(f"the suite's {path} does not exist; build it first")
    for path in copy.rglob("*"):  # The checkout may be read-only.
        path.chmod(path.stat().st_mode | 0o200)
    if isinstance(scenario.spec.run, str):
        (copy / scenario.spec.run).chmod(0o755)
