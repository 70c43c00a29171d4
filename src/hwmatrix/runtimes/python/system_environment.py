"""Lays a framework's virtual environment over the packages of a system's own Python."""

import shutil
from pathlib import Path

from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.runtimes.python.installation import installed_versions
from hwmatrix.runtimes.python.system_packages import module_names
from hwmatrix.runtimes.python.system_python import PythonFacts

_GUARD = Path(__file__).with_name("hwmatrix_system.py")
_HOOK = Path(__file__).with_name("hwmatrix_system_site.py")
STARTUP_MODULES = (_GUARD, _HOOK)
_HOOK_FOLDER = "system-hook"


def lay_over_the_system(build: Build, python: PythonFacts) -> None:
    """Keep the system's packages importable, except where the framework has its own version of one."""
    (site,) = {path.resolve() for path in build.files.glob("lib/python*/site-packages")}
    replaced = set(installed_versions(build.files))
    old = {module for name in replaced & python.packages.keys() for module in python.packages[name].modules}
    kept = {module for name in python.packages.keys() - replaced for module in python.packages[name].modules}
    # A copy without metadata, such as a source folder on PYTHONPATH, most likely has the package's name.
    old |= {name.replace("-", "_") for name in replaced}
    settings = {
        "hook_folder": f"{paths.FRAMEWORK}/{_HOOK_FOLDER}",
        "own_places": [paths.FRAMEWORK, "/cell", "/tmp", "/var/tmp"],
        "sites": python.sites,
        "guarded": sorted({*module_names(path.name for path in site.iterdir()), *(old - kept)}),
    }
    shutil.copyfile(_GUARD, site / _GUARD.name)
    # Python reads .pth files in the order of their names, and the framework's own come first.
    line = f"import {_GUARD.stem}; {_GUARD.stem}.start(**{settings!a})\n"
    (site / f"zz-{_GUARD.stem}.pth").write_text(line, encoding="ascii")

    in_cell = f"{paths.FRAMEWORK}/{site.relative_to(build.files.resolve())}"
    call = f"\n\nstart({python.prefix!a}, {list(python.release)}, {in_cell!a})\n"
    (build.files / _HOOK_FOLDER).mkdir()
    (build.files / _HOOK_FOLDER / "sitecustomize.py").write_bytes(_HOOK.read_bytes() + call.encode())
    build.manifest.env["PYTHONPATH"] = f"{paths.FRAMEWORK}/{_HOOK_FOLDER}"
