"""Builds the layer of a framework from what its sources request."""

from collections.abc import Sequence

from hwmatrix.layers.build import Build, Manifest
from hwmatrix.layers.store import Layer, LayerStore
from hwmatrix.runtimes.source import Request


def layer_from_requests(layers: LayerStore, kind: str, name: str, requests: Sequence[Request]) -> Layer:
    def fill(build: Build) -> None:
        for request in requests:
            request.fill(build)

    def recheck(errand: Build, stored: Manifest) -> bool:
        return all(request.recheck(errand, stored) for request in requests if request.recheck)

    return layers.layer(
        kind,
        name,
        [item for request in requests for item in request.published],
        fill,
        local=[request.local for request in requests],
        floating=any(request.floating for request in requests),
        recheck=recheck,
        builders=[request.fill for request in requests],
    )
