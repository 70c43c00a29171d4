"""Keeps setuptools' automatic discovery from taking scenarios/ and reports/ for the project's packages.

It refuses to build a flat project that has several top-level folders. See "flat-layout" in its user guide.
"""

import re

from hwmatrix.runtimes.python.project.metadata import PythonProject
from hwmatrix.runtimes.python.project.settings import read_settings

CONFIG_FILE = "scenarios/_build/setuptools.cfg"
NOTE = (
    "setuptools would take scenarios/ and reports/ for packages, so the recipe's `build` names yours in"
    f" {CONFIG_FILE}. For your own builds, list them under [tool.setuptools] in pyproject.toml."
)
_LAYOUT_KEYS = ("packages", "py_modules", "package_dir")


def discovery_config(project: PythonProject) -> str | None:
    """Return a configuration that names what setuptools finds today, or None if it does not search."""
    if not _is_discovered(project):
        return None
    name = project.import_name or re.sub(r"[-.]", "_", project.name.lower())
    if (project.folder / name).is_dir():
        return (
            f"[options]\npackages = find_namespace:\n\n[options.packages.find]\ninclude = {name}, {name}.*\n"
        )
    modules = {path.stem for path in project.folder.glob("*.py")} - {"setup", "conftest", "noxfile"}
    return f"[options]\npy_modules = {name if name in modules else ', '.join(sorted(modules))}\n"


def _is_discovered(project: PythonProject) -> bool:
    back_end = project.pyproject["build-system"]["build-backend"].text() or "setuptools"
    if not back_end.startswith("setuptools") or (project.folder / "src").is_dir():
        return False
    stated = {key.replace("-", "_") for key in project.pyproject["tool"]["setuptools"].table()}
    stated.update(read_settings(project.folder / "setup.cfg")["options"].table())
    setup_py = project.folder / "setup.py"
    if setup_py.is_file():
        source = setup_py.read_text(encoding="utf-8", errors="replace")
        stated.update(re.findall(r"""(\w+)["'\]\s]*[=:]""", source))
    if not project.pyproject["project"] and (
        stated & {"ext_modules", "configuration"} or not project.import_name
    ):
        return False
    return not stated.intersection(_LAYOUT_KEYS)
