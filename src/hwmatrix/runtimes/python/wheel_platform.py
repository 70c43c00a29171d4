"""Decides which wheels a cell can install."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from packaging import tags
from packaging.utils import parse_wheel_filename

from hwmatrix.isa.arch import Arch
from hwmatrix.runtimes.source import Target

_GLIBCS_IN_UV = (17, 28, *range(31, 41))
_LEGACY_PLATFORMS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@dataclass(frozen=True)
class WheelPlatform:
    """The Python, architecture and glibc that wheels must run on."""

    python: str
    arch: Arch
    glibc: str

    @classmethod
    def of(cls, target: Target) -> Self:
        return cls(target.runtime_version, target.arch, target.glibc)

    @property
    def uv_name(self) -> str:
        """Return the nearest value of uv's `--python-platform` that asks for no newer glibc."""
        minor = max(minor for minor in _GLIBCS_IN_UV if minor <= max(int(self.glibc.split(".")[1]), 17))
        return f"{self.arch}-manylinux_2_{minor}"

    @cached_property
    def _ranks(self) -> dict[tags.Tag, int]:
        version = tuple(map(int, self.python.removesuffix("t").split(".")[:2]))
        interpreter = "cp{}{}".format(*version)
        abi = f"{interpreter}t" if self.python.endswith("t") else interpreter
        platforms = [
            f"{name}_{self.arch}"
            for minor in range(int(self.glibc.split(".")[1]), 4, -1)
            for name in filter(None, (f"manylinux_2_{minor}", _LEGACY_PLATFORMS.get(minor)))
        ] + [f"linux_{self.arch}"]
        supported = (
            *tags.cpython_tags(version, [abi], platforms),
            *tags.compatible_tags(version, interpreter, platforms),
        )
        return {tag: rank for rank, tag in enumerate(supported)}

    def best(self, wheel_names: Iterable[str]) -> str | None:
        """Return the wheel that an installer would take, or None if none fits."""
        ranked = (
            (self._ranks[tag], name)
            for name in wheel_names
            for tag in parse_wheel_filename(name)[3] & self._ranks.keys()
        )
        return min(ranked, default=(0, None))[1]
