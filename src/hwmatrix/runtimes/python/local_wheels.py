"""Chooses among the wheels that the user built."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from hwmatrix.base.files import file_hash
from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.layers.fetch.local import find_local, relative_path
from hwmatrix.runtimes.python.wheel_platform import WheelPlatform


def fitting_wheels(folder: Path, pattern: str, platform: WheelPlatform) -> list[Path]:
    """Return, for each project among a pattern's matches, the one wheel that fits the cell."""
    projects: dict[str, list[Path]] = defaultdict(list)
    try:
        for wheel in find_local(folder, pattern):
            if wheel.suffix == ".whl":
                projects[parse_wheel_filename(wheel.name)[0]].append(wheel)
    except InvalidWheelFilename as error:
        raise CellError(str(error)) from None
    if not projects:
        raise CellError(f"no wheel matches '{pattern}' in {folder}; build one with `pip wheel`")
    return [_only_fitting(wheels, folder, pattern, platform) for wheels in projects.values()]


def _only_fitting(wheels: list[Path], folder: Path, pattern: str, platform: WheelPlatform) -> Path:
    def listed(paths: Iterable[Path]) -> str:
        return ", ".join(relative_path(folder, path) for path in paths)

    cell = f"Python {platform.python} on {platform.uv_name}"
    if len({parse_wheel_filename(wheel.name)[1] for wheel in wheels}) > 1:
        raise CellError(
            f"'{pattern}' matches several versions, so it is unclear which to test: {listed(wheels)}"
        )
    fitting = [wheel for wheel in wheels if platform.best([wheel.name])]
    if not fitting:
        raise NotPublishedError(f"no wheel of {listed(wheels)} fits {cell}")
    if len(fitting) > 1 and len({(wheel.name, file_hash(wheel)) for wheel in fitting}) > 1:
        raise CellError(
            f"several wheels of '{pattern}' fit {cell}, so it is unclear which to test: {listed(fitting)};"
            " narrow the pattern, or delete those that will not ship"
        )
    return fitting[0]
