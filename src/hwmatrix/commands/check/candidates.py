"""Lists all that a gate must account for, and installs what can be installed."""

from collections.abc import Iterator, Sequence

from hwmatrix.commands.ad_hoc.packages import install, prepare_installed
from hwmatrix.commands.check.inputs import Inputs
from hwmatrix.commands.check.installing import Candidate, Installation
from hwmatrix.errors import CellError, InputError, UnavailableError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.runtimes.package import Installed, NamedPackage, Platform

_PROBLEMS = (CellError, InputError, UnavailableError)
"""The errors that keep one package from being tried, and leave the others alone."""


def find_candidates(installation: Installation, inputs: Inputs, arches: Sequence[Arch]) -> list[Candidate]:
    """Return a candidate for each file and architecture. With no `arches`, a file is tried on its own."""
    files = [package for package in inputs.packages.values() if package.file]

    def install_everywhere(name: str) -> list[Candidate]:
        package = inputs.packages[name]
        own = package.arch
        if own and arches and own not in arches:
            reason = (
                f"it is for {own}, and no such CPU was asked for; add one, as in --cpu {own.generations[0]}"
            )
            return [Candidate(name, own, reason=reason)]
        wanted = [own] if own else arches or [HOST_ARCH]
        found = [each for arch in wanted for each in _install(installation, name, package, arch, files)]
        if not own and all(each == found[0]._replace(arch=each.arch) and not each.prepared for each in found):
            return [found[0]._replace(arch=None)]  # The reason has nothing to do with the architecture.
        return found

    installed = installation.harness.in_parallel(install_everywhere, inputs.packages)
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
        if package.list_file:
            yield from _install_list(installation, name, package, arch)
        elif package.file:
            yield installation.local_file(name, package, arch, files)
        else:
            yield from installation.every_file(package, arch)
    except _PROBLEMS as error:
        yield Candidate(name, arch, reason=str(error))


def _install_list(
    installation: Installation, name: str, listing: NamedPackage, arch: Arch
) -> Iterator[Candidate]:
    """Yield each package of a list, all in one environment. Code from `--run` is run once, for the list."""
    harness, code, platform = installation.harness, installation.code, installation.wanted(arch)
    if code:
        yield Candidate(
            name, arch, prepare_installed(harness, install(harness, listing, platform), code, platform)
        )
        return
    members = listing.support.members_of(listing, platform)
    wanted = {member.name: member for member, is_meant in members if is_meant}
    if not wanted:
        raise InputError(f"its markers leave nothing to install for {arch}")
    together = None
    try:
        together = install(harness, listing, platform)
    except _PROBLEMS as error:
        reason = f"it cannot be installed as a whole for {arch}, so each package is tried alone: {error}"
        yield Candidate(name, arch, reason=reason)
    yield from (_member(installation, member, together, platform) for member in wanted.values())
    for member in sorted({member.name for member, _ in members} - wanted.keys()):
        yield Candidate(f"{member} on {arch}", arch, reason="its marker rules it out", is_asked_for=False)


def _member(
    installation: Installation, member: NamedPackage, together: Installed | None, platform: Platform
) -> Candidate:
    """Prepare one package of a list, installing it alone if the list could not be installed."""
    try:
        installed = together or install(installation.harness, member, platform)
        prepared = prepare_installed(installation.harness, installed, None, platform, member)
    except _PROBLEMS as error:
        return Candidate(member.name, platform.arch, reason=str(error))
    recorded = installed.layer.manifest.packages.get(member.name)
    if recorded is None:
        return Candidate(
            member.name, platform.arch, reason="it is not among the packages that were installed"
        )
    return Candidate(f"{member.name} {recorded.version}", platform.arch, prepared)


def _missing_builds(files: Sequence[NamedPackage], arches: Sequence[Arch]) -> Iterator[Candidate]:
    """Yield each package that has no file for an architecture that was asked for."""
    for name in dict.fromkeys(file.name for file in files):
        built_for = {file.arch for file in files if file.name == name}
        for arch in arches:
            if not built_for & {arch, None}:
                yield Candidate(name, arch, reason=f"none of its files is for {arch}")
