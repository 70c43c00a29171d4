"""Asks OCI registries for images with crane, which needs no daemon and knows Docker's and Podman's logins."""

import re
from pathlib import Path

from hwmatrix.errors import CellError, NotPublishedError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers.build import TOOL_TIMEOUT, Build, ToolError
from hwmatrix.layers.fetch import conda
from hwmatrix.layers.fetch.image_names import ImageName
from hwmatrix.layers.store import Layer, LayerStore

ANSWER_TIMEOUT = 20
"""The seconds that a registry gets for one question. crane itself would go on trying for minutes."""

_REFUSED = re.compile(r"\b(?:(UNAUTHORIZED|401 Unauthorized)|DENIED|403 Forbidden)\b")
_MISSING = re.compile(r"\b(MANIFEST_UNKNOWN|NAME_UNKNOWN|NOT_FOUND|404 Not Found)\b")
_DAMAGED = re.compile(
    r"error verifying|does not match requested digest|unexpected EOF|expected blob size|BLOB_UNKNOWN"
    r"|/blobs/\S+ .*404|does not match expected size|unexpected end of JSON|invalid character"
)
_LOG_LINE = re.compile(r"(?m)^\d{4}/\d\d/\d\d \d\d:\d\d:\d\d .*\n")


class NotServedError(CellError):
    """A registry answered that it lacks an image, or that the user may not have it."""


def crane_layer(layers: LayerStore) -> Layer:
    def fill(build: Build) -> None:
        conda.install(build, ["crane>=0.20"], build.files, "/opt/crane", keep=["crane"])
        build.manifest.pins.clear()  # No cell holds it, so no lock does.

    return layers.layer("crane", "crane", [], fill)


def look_up(layers: LayerStore, build: Build, name: ImageName) -> str:
    """Return the digest that the registry has under a name."""
    output = _crane(layers, build, name, ["digest"], ANSWER_TIMEOUT)
    if not (found := re.search(r"(?m)^sha256:[0-9a-f]{64}$", output)):
        raise CellError(f"the registry's answer for {name.repository} is no SHA-256 digest")
    return found[0]


def read_config(layers: LayerStore, build: Build, name: ImageName, arch: Arch) -> str:
    """Return the JSON that describes an image. Of an image for several architectures, one is chosen."""
    arguments = ["config", f"--platform=linux/{arch.debian_name}"]
    return _LOG_LINE.sub("", _crane(layers, build, name, arguments, ANSWER_TIMEOUT))


def pull(layers: LayerStore, build: Build, name: ImageName, arch: Arch, folder: Path) -> None:
    """Download an image as an OCI layout. crane holds each part against its digest."""
    arguments = ["pull", "--format=oci", f"--platform=linux/{arch.debian_name}"]
    _crane(layers, build, name, arguments, TOOL_TIMEOUT, folder)


def _crane(
    layers: LayerStore, build: Build, name: ImageName, arguments: list[str], timeout: float, *after: Path
) -> str:
    program, address = crane_layer(layers).files / "bin" / "crane", name.address()
    reference = address.repository + (f"@{name.digest}" if name.digest else f":{name.tag or 'latest'}")
    options = ["--insecure"] if address.is_plain_http else []
    try:
        return build.run("crane", [program, *arguments, *options, reference, *after], timeout=timeout)
    except TimeoutError:
        raise _unreachable(name, reference, f"no answer within {timeout:.0f} s") from None
    except CellError:
        said = _LOG_LINE.sub("", build.last_output()).strip().removeprefix("Error: ")
        raise _failure(name, reference, " ".join(said.split())[:600]) from None


def _failure(name: ImageName, reference: str, said: str) -> CellError:
    """Turn what crane said into the error that it amounts to."""
    if found := re.search(r"no child with platform (\S+)", said):
        return NotPublishedError(f"the registry has {reference}, but not for {found[1]}")
    if "error getting credentials" in said:
        return CellError(
            f"Docker's credential helper failed ({said});"
            " install it, or remove `credsStore` from ~/.docker/config.json"
        )
    if refused := _REFUSED.search(said):
        return NotServedError(
            f"the registry refused {reference} with {'401 Unauthorized' if refused[1] else '403 Forbidden'};"
            " log in with `docker login` or `podman login`. Some registries also answer so to a wrong name"
        )
    if _DAMAGED.search(said):
        return CellError(f"{reference} came damaged or cut off ({said}); try again, or push it again")
    if _MISSING.search(said):
        return NotServedError(
            f"{reference} was not found: the registry lacks it, and no Docker or Podman here offers it"
        )
    if "could not parse reference" in said:
        return CellError(f"'{reference}' is no name that a registry can have")
    if "TOOMANYREQUESTS" in said or "429 Too Many" in said:
        return ToolError(f"the registry limits how often you may pull {reference}; log in, or try later")
    if re.search(r'\b(Get|Head) "|\b(GET|HEAD) http', said):
        return _unreachable(name, reference, said)
    return CellError(f"crane failed on {reference}: {said}")


def _unreachable(name: ImageName, reference: str, why: str) -> ToolError:
    return ToolError(
        f"the registry of {reference} is unreachable ({why}); check the network, {name.where_else()}"
    )
