"""Finds and reads results files."""

import json
import math
import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from hwmatrix.analysis.merging import merge
from hwmatrix.analysis.wording import clip
from hwmatrix.errors import InputError
from hwmatrix.results import Results

FILE_NAME = "results.json"
MAX_BYTES = 1 << 30
MAX_ID_LENGTH = 1000


def load_merged(paths: Iterable[Path]) -> Results:
    return merge([read_results(path) for path in find_results(paths)])


def find_results(paths: Iterable[Path], required: bool = True) -> list[Path]:
    """A folder stands for its own results.json or, with none, for the nearest ones below it."""
    found: dict[str, Path] = {}
    for path in paths:
        files = _below(path) if os.path.isdir(path) else [path]  # noqa: PTH112 - is_dir raises on a long name
        if required and not files:
            raise InputError(f"there is no {FILE_NAME} in or below {path}")
        for file in files:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def read_results(path: Path) -> Results:
    data = _read_json(path)
    version = data.get("version") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f"{path} is not a results file: it has no valid `version`")
    if version > 1:
        raise InputError(
            f"{path} is in version {version} of the results format, which is newer than"
            " the version 1 that this hwmatrix reads; upgrade hwmatrix"
        )
    try:
        results = Results.model_validate(data)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise _damaged(path, f"{clip('.'.join(map(str, first['loc'])), 120)}: {first['msg']}") from None
    if flaw := _flaw(results):
        raise _damaged(path, flaw)
    return results


def _below(folder: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders.sort()
        if FILE_NAME in names:
            found.append(Path(parent, FILE_NAME))
            folders.clear()
    return found


def _read_json(path: Path) -> object:
    try:
        with path.open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size  # 0 for a pipe.
            if size > MAX_BYTES:
                raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB")
            content = stream.read(size or MAX_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not content.strip():
        raise _damaged(path, "it is empty")
    try:
        return json.loads(content)
    except RecursionError:
        raise _damaged(path, "it is nested too deeply") from None
    except ValueError as error:
        raise _damaged(path, f"it is not valid JSON: {error}") from None


def _flaw(results: Results) -> str | None:
    """What no run writes, though each field has the right type."""
    planned = {cell.id for cell in results.plan}
    if not planned:
        return "its plan has no cell"
    if max(map(len, planned)) > MAX_ID_LENGTH:
        return f"a cell's id is longer than {MAX_ID_LENGTH:,} characters"
    for cell in results.cells:
        if cell.id not in planned:
            return f"the cell '{clip(cell.id, 200)}' is not in its plan"
        if not 0 <= cell.seconds < math.inf:
            return f"the cell '{cell.id}' took {cell.seconds} seconds"
    if any(len(verdicts) != len(results.history.nights) for verdicts in results.history.verdicts.values()):
        return "its history does not have one verdict for each night"
    return None


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged: {cause}")
