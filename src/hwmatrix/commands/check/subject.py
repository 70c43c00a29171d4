"""A package as the command line names it: a wheel, a jar, a requirement or a Maven coordinate."""

import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from hwmatrix.config.recipe import Recipe
from hwmatrix.errors import InputError

_COORDINATE = re.compile(r"([\w.-]+:[\w.-]+)(?::([\w.+-]*)(:[\w.-]+)?)?", re.ASCII)
_MAX_LENGTH = 1000


@dataclass(frozen=True)
class Subject:
    form: Literal["wheel", "jar", "requirement", "coordinate"]
    name: str
    """As `resolved` names it, less any classifier."""
    entry: str
    """As a recipe holds it."""
    version: str | None = None
    """None unless it stands for exactly one."""
    extras: tuple[str, ...] = ()
    """What is installed beside it, as typed. `{version}` stands for its own version."""

    @property
    def runtime(self) -> str:
        return "python" if self.form in ("wheel", "requirement") else "jdk"

    @property
    def framework(self) -> str:
        """Its value on the `framework` axis."""
        name = (
            re.sub(r"[^\w.-]+", "-", self.name.rpartition(":")[2], flags=re.ASCII).strip("._-") or "package"
        )
        return f"{name}@{self.version}" if self.version else name

    def at(self, version: str) -> Self:
        if self.form == "coordinate":
            return replace(
                self, entry=":".join([self.name, version, *self.entry.split(":")[3:]]), version=version
            )
        extras = ",".join(sorted(Requirement(self.entry).extras))
        return replace(self, entry=f"{self.name}{f'[{extras}]' * bool(extras)}=={version}", version=version)

    def recipe(self) -> Recipe:
        keys = {"wheel": "pip", "requirement": "pip", "jar": "jars", "coordinate": "maven"}
        entries: dict[str, list[str]] = {}
        for each in (self, *(parse_subject(e.replace("{version}", self.version or "")) for e in self.extras)):
            if each.runtime != self.runtime:
                raise InputError(f"{each.entry} and {self.entry} do not run on the same runtime")
            if each.form == "coordinate" and not each.version:
                raise InputError(f"'{each.entry}' needs a version; write group:artifact:version[:classifier]")
            entries.setdefault(keys[each.form], []).append(each.entry)
        return Recipe.model_validate(entries)


def parse_subject(text: str, extras: Sequence[str] = ()) -> Subject:
    text = text.strip()
    if len(text) > _MAX_LENGTH or re.search(r"[{}\n]", text):
        raise InputError(f"a package is one line of at most {_MAX_LENGTH} characters, without braces")
    if text.endswith((".whl", ".jar")) and "://" not in text:
        return replace(_local(Path(text).expanduser()), extras=tuple(extras))
    if found := _COORDINATE.fullmatch(text):
        return Subject("coordinate", found[1], text, found[2] or None, tuple(extras))
    try:
        requirement = Requirement(re.sub(r"^([\w.-]+)@(?=\d)", r"\1==", text))  # As on the `framework` axis.
    except InvalidRequirement:
        raise InputError(
            f"'{text}' is not a .whl or .jar file, a requirement such as numpy==2.3.5,"
            " or a Maven coordinate such as group:artifact:version"
        ) from None
    pins = [
        each.version for each in requirement.specifier if each.operator == "==" and "*" not in each.version
    ]
    name = canonicalize_name(requirement.name)
    return Subject("requirement", name, str(requirement), pins[0] if pins else None, tuple(extras))


def _local(path: Path) -> Subject:
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} {'is cut off, or is not an archive' if path.is_file() else 'does not exist'}"
        )
    if path.suffix == ".jar":
        return Subject("jar", path.name, str(path.absolute()))
    try:
        name, version, _, _ = parse_wheel_filename(path.name)
    except InvalidWheelFilename as error:
        raise InputError(f"{error}; keep the name that the wheel was built with") from None
    return Subject("wheel", name, str(path.absolute()), str(version))
