"""The systems that hwmatrix knows, and the `os` axis that names them."""

import re

from hwmatrix.axes.axis import Axis
from hwmatrix.base.text import unknown_name
from hwmatrix.layers.systems.debian import Debian
from hwmatrix.layers.systems.glibc_floor import GlibcFloor
from hwmatrix.layers.systems.musl import Musl
from hwmatrix.layers.systems.rootfs import Rootfs
from hwmatrix.layers.systems.system import System
from hwmatrix.layers.systems.users_image import Distribution, Dockerfile, Image

SYSTEMS: dict[str, System] = {
    system.name: system
    for system in (
        Debian("debian-11", glibc="2.31", suite="bullseye"),
        Debian("debian-12", glibc="2.36", suite="bookworm"),
        Debian("debian-13", glibc="2.41", suite="trixie"),
        GlibcFloor("glibc-2.17", glibc="2.17"),
        GlibcFloor("glibc-2.28", glibc="2.28"),
        Distribution("ubuntu-22.04", None, source="ubuntu:22.04"),
        Distribution("ubuntu-24.04", None, source="ubuntu:24.04"),
        Distribution("almalinux-8", None, source="almalinux:8"),
        Distribution("almalinux-9", None, source="almalinux:9"),
        Distribution("amazonlinux-2023", None, source="amazonlinux:2023"),
        Distribution("alpine", None, source="alpine:latest"),
        Musl("musl-1.2", glibc=None, suite="trixie"),
    )
}
DEFAULT_SYSTEM = SYSTEMS["debian-13"]


def parse_os(text: str) -> System:
    kind, _, source = text.partition(":")
    if kind == "image" and re.fullmatch(r"\w[\w.:/@-]*", source, re.ASCII):
        return Image(text, glibc=None, source=source)
    if kind == "dockerfile" and source:
        return Dockerfile(text, glibc=None, source=source)
    if kind == "rootfs" and source.strip() and "\0" not in source:
        return Rootfs(text, glibc=None, path=source.strip())
    if text.lower() not in SYSTEMS:
        own = "Your own is image:NAME, rootfs:PATH or dockerfile:PATH"
        raise ValueError(f"{unknown_name('system', text, SYSTEMS)} {own}")
    return SYSTEMS[text.lower()]


OS_AXIS = Axis(
    name="os",
    title="OS",
    noun="the OS",
    canonical=lambda text: parse_os(text).name,
    default=DEFAULT_SYSTEM.name,
    left_out_of_id="debian-13",
    version_of=lambda value: value.rpartition("-")[2],
)
