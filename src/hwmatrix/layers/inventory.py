"""The list of a layer's files, which shows cheaply whether one of them was lost or cut short."""

import json
import os
from pathlib import Path

_FILE_NAME = "inventory.json"


def write_inventory(layer_folder: Path) -> None:
    """List everything under the layer's `files`, with the size of each file."""
    sizes: dict[str, int | None] = {}
    for parent, folders, names in os.walk(layer_folder / "files"):
        relative = os.path.relpath(parent, layer_folder)
        sizes |= {f"{relative}/{name}": None for name in (".", *folders)}
        sizes |= {f"{relative}/{name}": os.lstat(f"{parent}/{name}").st_size for name in names}
    (layer_folder / _FILE_NAME).write_text(json.dumps(sizes), encoding="ascii")


def find_damage(layer_folder: Path) -> str | None:
    """Describe the first file that is missing or has another size. Return None if the layer is whole."""
    try:
        sizes = json.loads((layer_folder / _FILE_NAME).read_bytes())
        folder = os.open(layer_folder, os.O_DIRECTORY)
    except (OSError, ValueError):
        return "its list of files is unreadable"
    try:
        for path, size in sizes.items():
            try:
                if size not in (os.lstat(path, dir_fd=folder).st_size, None):
                    return f"{path.removeprefix('files/')} has changed in size"
            except OSError:
                return f"{path.removeprefix('files/')} is missing"
    finally:
        os.close(folder)
    return None
