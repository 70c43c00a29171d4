"""hwmatrix check"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hwmatrix.base.text import safe_for_terminal
from hwmatrix.cli import options
from hwmatrix.errors import InputError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.arch_names import why_no_arch
from hwmatrix.isa.registry import ARCHES, HOST_ARCH

if TYPE_CHECKING:
    from hwmatrix.commands.check.inputs import RequestedCpu
    from hwmatrix.results import MaskSetting
    from hwmatrix.runtimes.package import NamedPackage

_ARCH_BY_NAME = {name: arch for arch in ARCHES.values() for name in (arch.name, *arch.other_names)}


class _ArchChoice(click.Choice[str]):
    def get_invalid_choice_message(self, value: object, ctx: click.Context | None) -> str:
        return why_no_arch(str(value))


@click.command("check")
@click.argument("words", metavar="PACKAGE...", nargs=-1)
@click.option(
    "-r",
    "--requirement",
    "lists",
    metavar="FILE",
    type=click.Path(path_type=Path),
    multiple=True,
    help="Try each package of a requirements file. Repeatable.",
)
@options.run_code
@options.extras
@click.option(
    "--arch",
    type=_ArchChoice(list(_ARCH_BY_NAME), case_sensitive=False),
    help=f"Default: that of a wheel's name, else {HOST_ARCH}.",
)
@click.option(
    "--cpu",
    "cpus",
    metavar="CPU",
    multiple=True,
    help="A CPU model, or files from lscpu, that everything must work on. Repeatable.",
)
@click.option(
    "--machine",
    "names",
    metavar="NAME",
    multiple=True,
    help="A named machine, built in or from the matrix file, that everything must work on. Repeatable.",
)
@click.option(
    "--gpu",
    "gpus",
    metavar="GPU[@DRIVER]",
    multiple=True,
    help="A GPU, such as T4@470 or sm_120, that everything must have code for. Repeatable.",
)
@click.option("--python", metavar="VERSION", multiple=True, help="Default: the one that each wheel is for.")
@click.option("--node", metavar="VERSION", multiple=True, help="Default: one that the package allows.")
@click.option("--os", metavar="SYSTEM", multiple=True, help="Default: the oldest that a wheel's tags name.")
@click.option("--against", metavar="OLD", help="Exit with 1 if PACKAGE needs more than OLD.")
@options.matrix_file
@options.mask
@options.jobs
@options.engine
@options.as_json
def command(
    words: Sequence[str],
    lists: Sequence[Path],
    run: str | None,
    extras: Sequence[str],
    arch: str | None,
    cpus: Sequence[str],
    names: Sequence[str],
    gpus: Sequence[str],
    against: str | None,
    matrix: Path,
    mask: "MaskSetting | None",
    jobs: int | None,
    engine: str | None,
    as_json: bool,
    **axes: Sequence[str],
) -> int:
    """Find the CPUs, JDKs and GPUs that packages work on, with no matrix file.

    PACKAGE is a wheel, a jar, an npm tarball, a folder of them, an executable, a requirement
    (numpy==2.4.0), a Maven coordinate (group:artifact:version) or npm:NAME@VERSION.

    It prints one table, and exits with 1 if anything fails, or else with 3 if anything could not be tried.
    Without --cpu or --machine, a package fails only if it works on no CPU. With --gpu alone, nothing runs,
    and PACKAGE may also be a library, a conda file or conda-forge::NAME=VERSION.
    """
    import json

    from hwmatrix.commands.ad_hoc.display import show_trials
    from hwmatrix.commands.ad_hoc.flags import axis_value
    from hwmatrix.commands.ad_hoc.harness import open_harness
    from hwmatrix.commands.ad_hoc.machines import KnownMachines
    from hwmatrix.commands.ad_hoc.packages import parse_package
    from hwmatrix.commands.check.candidates import Installation, find_candidates
    from hwmatrix.commands.check.gpus import check_gpus, describe_gpus
    from hwmatrix.commands.check.inputs import (
        Inputs,
        is_path_of_a_folder,
        read_cpus,
        read_inputs,
        read_machines,
        split_off_machines,
    )
    from hwmatrix.commands.check.machines import platforms_of, trials_on_machines
    from hwmatrix.commands.check.report import Trial, check
    from hwmatrix.commands.check.text import describe
    from hwmatrix.layers.systems.registry import parse_os

    words, more_cpus = split_off_machines(words, bool(lists)) if cpus else (words, [])
    if not words and not lists:
        raise click.UsageError("Name a PACKAGE, a folder, or a file with -r.")
    for gpu in gpus:
        axis_value("gpu", gpu)
    is_only_reading = bool(gpus) and not cpus and not names and run is None
    inputs, machines = read_inputs(words, lists, extras, is_only_reading), read_cpus([*cpus, *more_cpus])
    named = read_machines(names, matrix)
    has_folder = inputs.has_folder or is_path_of_a_folder(against or "")
    if against is not None and (has_folder or lists or machines or named or len(words) > 1):
        raise InputError(
            "--against compares one package with another; it takes no folder, -r, --cpu or --machine"
        )
    old = {} if against is None else {against: parse_package(against, extras)}
    packages = [*inputs.packages.values(), *old.values()]
    fixed = {name: axis_value(name, _only_value(name, values)) for name, values in axes.items() if values}
    system = parse_os(fixed.pop("os")) if "os" in fixed else None
    if not is_only_reading:
        _require_consistent(packages, run, fixed, bool(old))
    if system and named and not machines:
        raise InputError("--machine sets the system too; drop --os, or define a machine of your own")
    platforms = platforms_of(named, packages, fixed)
    arches = _arches(_ARCH_BY_NAME.get(arch or ""), [*machines, *named])

    report = inspected = None
    with show_trials() as progress, open_harness(engine, progress, jobs, mask, is_only_reading) as harness:
        harness.layers.wants_newest = bool(gpus)  # A dependency can drop a GPU under an unchanged package.
        if names:
            harness.layers.own_kernels = KnownMachines(matrix).kernels
        installation = Installation(harness, run, system, next(iter(fixed.values()), None), bool(old))
        gpu_arch = arches[0] if len(arches) == 1 else None
        if is_only_reading:
            inspected = check_gpus(installation, inputs, gpus, gpu_arch)
            if old:
                inspected.compare_with(
                    check_gpus(installation, Inputs(old), gpus, gpu_arch or packages[0].arch)
                )
        else:
            trials = trials_on_machines(installation, inputs, platforms, arches)
            if machines or not named:
                own = list(dict.fromkeys(each.arch for each in machines)) or arches
                trials.insert(0, Trial(find_candidates(installation, inputs, own, arches), machines))
            report = check(harness, trials, [*machines, *named], import_only=not run)
            if old:
                before = find_candidates(installation, Inputs(old), arches or [packages[0].arch or HOST_ARCH])
                report.compare_with(check(harness, [Trial(before, machines)], machines, import_only=not run))
            if gpus:
                inspected = check_gpus(installation, inputs, gpus, gpu_arch)
                report.add_gpus(inspected)
    answer = report or inspected
    assert answer
    if as_json:
        click.echo(json.dumps(answer.model_dump(mode="json")))
    else:
        parts = [describe(report) if report else (), describe_gpus(inspected) if inspected else ()]
        click.echo(safe_for_terminal("\n\n".join(filter(None, map("\n".join, parts)))))
    return answer.outcome.exit_code


def _only_value(flag: str, values: Sequence[str]) -> str:
    """Refuse a repeated flag. Keeping just its last value would pass over the others in silence."""
    if len(set(values)) > 1:
        raise InputError(f"--{flag} takes one value; run `check` once for each, or write a matrix file")
    return values[0]


def _require_consistent(
    packages: Sequence["NamedPackage"], code: str | None, runtimes: Iterable[str], is_comparing: bool
) -> None:
    """Refuse flags that do not suit the packages, before anything is installed."""
    from hwmatrix.commands.ad_hoc.packages import recipe_for

    used = [recipe_for(package).runtime for package in packages]
    if is_comparing and len(set(used)) > 1:
        raise InputError("PACKAGE and --against must both be for the same runtime")
    for package, runtime in zip(packages, used, strict=True):
        if code is not None:
            package.support.require_runnable(code)
        for name in set(runtimes) - {runtime.name}:
            raise InputError(f"--{name} does not apply to {package.entry}")


def _arches(named: Arch | None, machines: Sequence["RequestedCpu"]) -> list[Arch]:
    """List the architectures that --arch, --cpu or --machine ask for."""
    for machine in machines:
        if named and machine.arch is not named:
            flag = "--machine" if machine.named else "--cpu"
            raise InputError(f"{flag} {machine.name} is {machine.arch}, but --arch is {named}; drop --arch")
    return [named] if named else list(dict.fromkeys(machine.arch for machine in machines))
