"""What a cell looks like from inside: its files, its environment and its command."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from hwmatrix.cell.stack import LayerStack
from hwmatrix.config.project import Scenario
from hwmatrix.config.suite_layout import copy_writable
from hwmatrix.engines.base import HOSTNAME, Mount, User
from hwmatrix.layers import paths
from hwmatrix.layers.cuda.states import CUDA_LINKS
from hwmatrix.layers.cuda.system_libraries import has_cuda_on_path
from hwmatrix.layers.paths import HOME, REPORT, WORKING_FOLDER
from hwmatrix.layers.root_paths import inside
from hwmatrix.runtimes.private_libraries import private_name
from hwmatrix.runtimes.runtime import Runtime
from hwmatrix.runtimes.suite_runner import SuiteCell

_OTHER_USERS = "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"
_OTHER_GROUPS = "root:x:0:\nnogroup:x:65534:\nnobody:x:65534:\n"
_SEARCH_PATHS = ("PATH", "CLASSPATH", "LD_LIBRARY_PATH", "PYTHONPATH")


def on_host(scratch: Path, path_in_cell: str) -> Path:
    return scratch / path_in_cell.lstrip("/")


def lay_out_files(scratch: Path, stack: LayerStack, scenario: Scenario | None, user: User) -> list[Mount]:
    """Lay out the cell's private files under `scratch`, and return all its mounts."""
    quirk, writable = stack.machine.quirk, ("/cell", *paths.TEMPORARY_FOLDERS)
    for folder in (*writable, WORKING_FOLDER, HOME, REPORT):
        on_host(scratch, folder).mkdir(parents=True)
    for name, library in _replacing_the_runtimes(stack).items():
        on_host(scratch, paths.OWN_LIBRARIES).mkdir(exist_ok=True)
        on_host(scratch, f"{paths.OWN_LIBRARIES}/{name}").symlink_to(library)
    for link, target in stack.machine.runtime.links.items():
        on_host(scratch, link).symlink_to(target)
    if scenario:
        _copy_scenario(scenario, on_host(scratch, WORKING_FOLDER))
    if scenario and scenario.layout:
        on_host(scratch, paths.SUITE_SUPPORT).mkdir()
        cell = suite_cell(scratch, stack, scenario)
        stack.machine.runtime.keep_sources_out(cell)
        scenario.layout.runner.prepare(cell)

    files = {
        "/etc/passwd": f"cell:x:{user.uid}:{user.gid}::{HOME}:/bin/bash\n{_OTHER_USERS}",
        "/etc/group": f"cell:x:{user.gid}:\n{_OTHER_GROUPS}",
        "/etc/hosts": f"127.0.0.1 {HOSTNAME}\n::1 ip6-localhost ip6-loopback\n",
        "/etc/resolv.conf": "",
        **quirk.files(stack.mask),
    }
    if cpuinfo := stack.mask.cpuinfo(stack.machine.cpu, quirk.processors or os.cpu_count() or 1):
        files["/proc/cpuinfo"] = cpuinfo
    folders = quirk.folders(stack.mask)
    in_folders = {f"{path}/{name}": text for path, held in folders.items() for name, text in held.items()}
    for path in folders:
        on_host(scratch, path).mkdir(parents=True)
    for path, text in (files | in_folders).items():
        on_host(scratch, path).parent.mkdir(parents=True, exist_ok=True)
        on_host(scratch, path).write_text(text)

    def own_folder(path: str) -> Mount:
        is_writable = path not in quirk.read_only_folders
        is_noexec = is_writable and path in quirk.noexec_folders
        return Mount(on_host(scratch, path), path, is_writable, is_noexec, quirk.folder_sizes.get(path))

    return [
        *map(own_folder, dict.fromkeys([*writable, *quirk.read_only_folders])),
        *(Mount(layer.files, path) for path, layer in stack.mounted.items()),
        *(Mount(on_host(scratch, path), path) for path in (*files, *folders)),
        *(_home_mounts(scratch, stack, scenario) if scenario and HOME not in quirk.read_only_folders else ()),
    ]


def _home_mounts(scratch: Path, stack: LayerStack, scenario: Scenario) -> Iterator[Mount]:
    files = stack.machine.runtime.home_files(stack.mounted[paths.FRAMEWORK], scenario.reproducer)
    for name, file in files.items():
        mount_point = on_host(scratch, f"{HOME}/{name}")
        mount_point.parent.mkdir(parents=True, exist_ok=True)
        mount_point.touch()
        yield Mount(file, f"{HOME}/{name}")


def environment(stack: LayerStack, own: Mapping[str, str]) -> dict[str, str]:
    """Return the cell's variables. A scenario's own search paths go before the cell's, and keep them."""
    env = {
        "PATH": f"{paths.FRAMEWORK}/bin:{paths.RUNTIME}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
        "HOME": HOME,
        "HOSTNAME": HOSTNAME,
        "LANG": "C.UTF-8",
        "PWD": WORKING_FOLDER,
        "USER": "cell",
    }
    env |= stack.machine.runtime.environment(stack.root.runtime, stack.layers)
    libraries = _library_path(stack) + ([paths.OWN_LIBRARIES] if _replacing_the_runtimes(stack) else [])
    if libraries:
        env["LD_LIBRARY_PATH"] = ":".join(libraries)
    if programs := [folder for layer in stack.layers for folder in layer.manifest.program_path]:
        env["PATH"] = ":".join([*programs, env["PATH"]])
    env |= {name: value for layer in stack.mounted.values() for name, value in layer.manifest.env.items()}
    env = _overlay(_overlay(stack.root.system.manifest.env, env), own)
    if has_cuda_on_path(stack.root.system, stack.machine.cpu.arch, own.get("LD_LIBRARY_PATH", "")):
        # Otherwise the scenario would get other libraries than those that were proven.
        env["LD_LIBRARY_PATH"] = ":".join([*_cuda_folders(stack), env["LD_LIBRARY_PATH"]])
    return env


def _cuda_folders(stack: LayerStack) -> list[str]:
    return [folder for folder in (CUDA_LINKS, paths.CUDA) if folder in stack.mounted]


def _library_path(stack: LayerStack) -> list[str]:
    folders = _cuda_folders(stack)
    folders += [folder for layer in stack.layers for folder in layer.manifest.library_path]
    if stack.machine.quirk.restricts_folders:  # A library that is found ready would never be unpacked.
        return [folder for folder in folders if folder not in stack.machine.runtime.unpacked_ahead]
    return folders


def _replacing_the_runtimes(stack: LayerStack) -> dict[str, str]:
    """Map the runtime's private name of each library that the framework brings too, to the framework's.

    On a real machine the runtime's own modules would take the one on LD_LIBRARY_PATH as well.
    """
    found: dict[str, str] = {}
    for folder in _library_path(stack):
        if folder.startswith(f"{paths.FRAMEWORK}/"):
            on_the_host = stack.mounted[paths.FRAMEWORK].files / folder.removeprefix(f"{paths.FRAMEWORK}/")
            for file in on_the_host.glob("lib*.so*"):
                if (stack.root.runtime.files / "lib" / private_name(file.name)).exists():
                    found.setdefault(private_name(file.name), f"{folder}/{file.name}")
    return found


def _overlay(below: Mapping[str, str], above: Mapping[str, str]) -> dict[str, str]:
    joined = {
        name: f"{above[name]}:{below[name]}" for name in _SEARCH_PATHS if name in above and name in below
    }
    return {**below, **above, **{name: path.strip(":") for name, path in joined.items()}}


def scenario_environment(scenario: Scenario, runtime: Runtime) -> dict[str, str]:
    if scenario.layout is None:
        return scenario.spec.env
    for_suite = _overlay(scenario.layout.runner.environment(scenario.reproducer), runtime.suite_environment)
    for_suite |= {"HWMATRIX_TEST_RECORD": f"{REPORT}/tests", "PWD": scenario.reproducer.working_folder}
    return _overlay(for_suite, scenario.spec.env)


def reproducer_command(scenario: Scenario, stack: LayerStack) -> list[str]:
    run, runtime = scenario.spec.run, stack.machine.runtime
    if scenario.layout:
        return scenario.layout.runner.command(scenario.reproducer, stack.machine.cpu.arch)
    if scenario.is_run_by(runtime):
        return runtime.command(scenario.reproducer)
    if isinstance(run, list):
        return run
    with (scenario.folder / run).open("rb") as script:
        if script.read(2) == b"#!":
            return [f"./{run}"]
    has_bash = inside(stack.root.system.files, "/bin/bash").is_file()
    return ["/bin/bash" if has_bash else "/bin/sh", f"./{run}"]


def suite_cell(scratch: Path, stack: LayerStack, scenario: Scenario) -> SuiteCell:
    reproducer = replace(scenario.reproducer, keeps_machine_folders=stack.machine.quirk.restricts_folders)
    return SuiteCell(reproducer, stack.mounted[paths.FRAMEWORK], stack.mounted.get(paths.REPRODUCER), scratch)


def _copy_scenario(scenario: Scenario, copy: Path) -> None:
    if scenario.layout:
        scenario.layout.copy_to(copy)
    else:
        copy_writable(scenario.folder, copy)
    copy.chmod(0o755)
    if isinstance(scenario.spec.run, str):
        (copy / scenario.spec.run).chmod(0o755)
