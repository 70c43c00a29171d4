"""Adds up what the cells of a run executed, and makes its coverage from that."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache

from hwmatrix.analysis.provenance import proven_features
from hwmatrix.cell.kernel_layer import WatchedFile, kernels_of, watched_files
from hwmatrix.cell.observation import Observation
from hwmatrix.coverage import Coverage, Function, Library, Shipper
from hwmatrix.layers.store import Layer
from hwmatrix.results import OBSERVED, CellResult, Executed


def executed_in(layer: Layer, observations: Iterable[Observation]) -> Executed:
    kernels: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for observation in observations:
        for mark in observation.marks:
            kernels[mark.library][mark.kernel] |= 1 << mark.part
    return Executed(layer=layer.digest, kernels=kernels)


@dataclass
class _Entry:
    library: Library
    layer: Layer
    number: int
    parts: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    """For each kernel that ran, a bit for each of its parts that did."""
    cpus: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))


class CoverageTally:
    """The same bytes are one library, whichever cells and packages had them."""

    def __init__(self, layers: Mapping[str, Layer]) -> None:
        """`layers` has the cells' layers of kernels, by digest."""
        self._layers = layers
        self._entries: dict[str, _Entry] = {}

    def add(self, result: CellResult) -> None:
        """Count a cell, unless it did not run to a verdict on the machine that it names."""
        if result.verdict not in OBSERVED or result.executed is None:
            return
        layer = self._layers[result.executed.layer]
        cpu = result.axes["cpu"]
        for number, file in enumerate(watched_files(layer)):
            library = _library_in(result, file)
            entry = self._entries.setdefault(file.sha256, _Entry(library, layer, number))
            entry.library.absorb(library)
            for kernel, parts in result.executed.kernels.get(number, {}).items():
                entry.parts[kernel] |= parts
                entry.cpus[kernel].add(cpu)

    def coverage(self, started: datetime) -> Coverage:
        entries = sorted(self._entries.values(), key=lambda each: (each.library.file, each.library.sha256))
        functions = [function for place, entry in enumerate(entries) for function in _functions(entry, place)]
        libraries = [entry.library for entry in entries]
        return Coverage.model_construct(covered_runs=[started], libraries=libraries, functions=functions)


def _library_in(result: CellResult, file: WatchedFile) -> Library:
    packages = ((name, result.resolved[name], is_own) for name, is_own in file.packages.items())
    features = sorted(proven_features(result) or ())
    return Library(
        file=file.member,
        sha256=file.sha256,
        arch=file.arch,
        packages=[
            Shipper(
                name=name, version=package.version, sha256=package.sha256, file=package.file, is_own=is_own
            )
            for name, package, is_own in packages
        ],
        cpus={result.axes["cpu"]: features} if file.is_watched else {},
        was_loaded=any(each.sha256 == file.sha256 for each in result.loaded or ()),
        needs=file.needs,
        trouble=file.trouble,
    )


def _functions(entry: _Entry, place: int) -> list[Function]:
    return [
        Function(
            entry.library.file,
            place,
            symbol or hex(address),
            hex(address),
            _features_of(features, -1),
            tuple(sorted(entry.cpus.get(number, ()))),
            _features_of(features, entry.parts.get(number, 0)),
        )
        for number, (address, symbol, features) in enumerate(kernels_of(entry.layer, entry.number))
    ]


@cache
def _features_of(features: tuple[str, ...], parts: int) -> tuple[str, ...]:
    """Pick the features whose bits are set. Part 0 is the kernel's entry."""
    return tuple(sorted(feature for part, feature in enumerate(features, 1) if parts >> part & 1))
