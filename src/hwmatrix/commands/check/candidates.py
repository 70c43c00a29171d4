"""Lists all that a gate must account for, and installs what can be installed."""

from collections.abc import Iterator, Sequence

from hwmatrix.commands.check.inputs import Inputs
from hwmatrix.commands.check.installing import Candidate, Installation
from hwmatrix.errors import CellError, InputError, UnavailableError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.runtimes.package import NamedPackage


def find_candidates(installation: Installation, inputs: Inputs, arches: Sequence[Arch]) -> list[Candidate]:
    """Return a candidate for each file and architecture. With no `arches`, a file is tried on its own."""
    files = [package for package in inputs.packages.values() if package.file]

    def install(name: str) -> list[Candidate]:
        package = inputs.packages[name]
        own = package.arch
        if own and arches and own not in arches:
            reason = (
                f"it is for {own}, and no such CPU was asked for; add one, as in --cpu {own.generations[0]}"
            )
            return [Candidate(name, own, reason=reason)]
        wanted = [own] if own else arches or [HOST_ARCH]
        return [each for arch in wanted for each in _install(installation, name, package, arch, files)]

    installed = installation.harness.in_parallel(install, inputs.packages)
    return [
        *(candidate for candidates in installed for candidate in candidates),
        *(Candidate(name, None, reason=reason) for name, reason in inputs.unreadable.items()),
        *_missing_builds(files, arches),
        *(
            Candidate(name, None, reason="it is not a built package", is_asked_for=False)
            for name in inputs.ignored
        ),
    ]


def _install(
    installation: Installation, name: str, package: NamedPackage, arch: Arch, files: Sequence[NamedPackage]
) -> Iterator[Candidate]:
    try:
        if package.file:
            yield installation.local_file(name, package, arch, files)
        else:
            yield from installation.every_file(package, arch)
    except (CellError, InputError, UnavailableError) as error:
        yield Candidate(name, arch, reason=str(error))


def _missing_builds(files: Sequence[NamedPackage], arches: Sequence[Arch]) -> Iterator[Candidate]:
    """Yield each package that has no file for an architecture that was asked for."""
    for name in dict.fromkeys(file.name for file in files):
        built_for = {file.arch for file in files if file.name == name}
        for arch in arches:
            if not built_for & {arch, None}:
                yield Candidate(name, arch, reason=f"none of its files is for {arch}")
