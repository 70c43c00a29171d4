"""Reads the name of an image, and says where to ask for it."""

import os
import re
from typing import NamedTuple

from hwmatrix.errors import CellError

_MIRROR_VARIABLE = "HWMATRIX_IMAGE_MIRROR"
_HOST = r"[\w.-]+(?::\d+)?"
_PATH = r"[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*"
_NAME = re.compile(
    rf"(?:(?P<host>(?=localhost/|[^/]*[.:]){_HOST})/)?(?P<path>{_PATH})"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)
_MIRROR = re.compile(rf"(?:(?P<scheme>https?)://)?(?P<place>{_HOST}(?:/{_PATH})?)/*", re.ASCII)


class Address(NamedTuple):
    repository: str
    is_plain_http: bool = False


class ImageName(NamedTuple):
    host: str | None
    """It is None in a short name such as `ubuntu:24.04`, for which the client knows the registry."""
    path: str
    tag: str | None
    digest: str | None

    @property
    def repository(self) -> str:
        return f"{self.host}/{self.path}" if self.host else self.path

    def address(self) -> Address:
        """Return where to ask for it. The user's mirror stands in for the registry of short names."""
        setting = os.environ.get(_MIRROR_VARIABLE, "").strip()
        if self.host or not setting:
            return Address(self.repository)
        mirror = _MIRROR.fullmatch(setting)
        # A client would take a bare word for a user of its default registry.
        if not mirror or not re.match(r"localhost(/|$)|[^/]*[.:]", mirror["place"]):
            raise CellError(
                f"{_MIRROR_VARIABLE} must be like HOST.DOMAIN, HOST:PORT or HOST:PORT/PREFIX;"
                " give a password to `docker login` instead"
            )
        path = self.path if "/" in self.path else f"library/{self.path}"
        return Address(f"{mirror['place']}/{path}", mirror["scheme"] == "http")

    def where_else(self) -> str:
        """Suggest another place to get it from."""
        mirror = "" if self.host else f"set {_MIRROR_VARIABLE} to a mirror, "
        return f"{mirror}get the image into Docker or Podman, or export it for `rootfs:`"


def parse_image_name(text: str) -> ImageName:
    found = _NAME.fullmatch(text)
    if not found:
        raise CellError(
            f"'{text}' is no name of an image, which is like [HOST/]lower-case-name[:TAG][@DIGEST]"
        )
    return ImageName(found["host"], found["path"], found["tag"], found["digest"])
