"""hwmatrix bisect"""

import re
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hwmatrix.base.text import count, safe_for_terminal
from hwmatrix.cli import options
from hwmatrix.errors import InputError

if TYPE_CHECKING:
    from hwmatrix.commands.bisect.bisection import Bisection
    from hwmatrix.results import MaskSetting

_MACHINE = ("cpu", "cuda", "jdk", "node", "python", "os", "quirk")
"""The flags that fix an axis of the machine."""


@click.command("bisect")
@click.argument("package")
@click.option("--good", required=True, metavar="VALUE", help="A version, or a value of --axis, that works.")
@click.option("--bad", required=True, metavar="VALUE", help="One that fails. It may be the older of the two.")
@click.option(
    "--axis",
    type=click.Choice(["framework", *_MACHINE]),
    help="What --good and --bad are. Default: versions, unless PACKAGE has one or they name machines.",
)
@click.option("--machine", "name", metavar="NAME", help="A named machine, whose values every trial has.")
@click.option("--cpu", help="The CPU of every trial. Default: host.")
@click.option("--cuda", help="The CUDA state of every trial.")
@click.option("--jdk", help="The JDK of every trial.")
@click.option("--node", help="The Node.js of every trial.")
@click.option("--python", help="The Python of every trial.")
@click.option("--os", help="The system of every trial.")
@click.option("--quirk", help="The quirk of every trial.")
@click.option(
    "--gpu", metavar="GPU[@DRIVER]", help="The GPU of every trial. A package is then only inspected."
)
@click.option("--framework", metavar="NAME[@VERSION]", help="For a scenario that tests several.")
@options.run_code
@options.extras
@options.matrix_file
@options.mask
@options.engine
@options.as_json
def command(
    package: str,
    good: str,
    bad: str,
    axis: str | None,
    name: str | None,
    framework: str | None,
    run: str | None,
    extras: tuple[str, ...],
    matrix: Path,
    mask: "MaskSetting | None",
    engine: str | None,
    as_json: bool,
    **machine: str | None,
) -> int:
    """Find the first bad version, JDK or CPU.

    PACKAGE is spelled as for `check`, with no version if versions are bisected. It may also be a scenario.
    """
    import json

    from hwmatrix.commands.ad_hoc.display import show_trials
    from hwmatrix.commands.ad_hoc.flags import axis_value
    from hwmatrix.commands.ad_hoc.harness import open_harness
    from hwmatrix.commands.ad_hoc.machines import KnownMachines
    from hwmatrix.commands.ad_hoc.packages import parse_package, runtime_for
    from hwmatrix.commands.bisect.bisection import Bisector
    from hwmatrix.commands.bisect.target import PackageTarget, ScenarioTarget, find_scenario, starting_cell
    from hwmatrix.runtimes.registry import RUNTIMES

    fixed = {name: axis_value(name, value) for name, value in machine.items() if value}
    framework = framework and axis_value("framework", framework)
    if found := find_scenario(package, matrix):
        if run or extras:
            raise InputError(f"{package} is a scenario, which takes neither --run nor --with")
        start = starting_cell(*found, framework, {good, bad})
        runtime, pinned = start.machine.runtime, "@" in (framework or "")
        is_inspected = start.is_inspected
        if "gpu" in fixed and not is_inspected and fixed.get("cuda", start.machine.cuda.name) != "simulated":
            raise InputError(f"--gpu: {package} has neither `inspect: gpu` nor `cuda: simulated`")
    else:
        named = parse_package(package, extras)
        if run is not None:
            named.support.require_runnable(run)
        runtime, pinned = runtime_for(named), bool(named.version or named.file)
        is_inspected = "gpu" in fixed and fixed.get("cuda") != "simulated"
        if is_inspected and run is not None:
            raise InputError("with --gpu nothing runs; drop --run, or add --cuda simulated")
        if framework:
            raise InputError(f"--framework is for a scenario, and {matrix} has none named {package}")

    axis = axis or _guess_axis(good, bad, runtime.name if pinned and runtime.has_versions else "framework")
    if name:
        fixed |= _values_of(name, matrix, {axis, *fixed}, runtime.name, is_inspected, bool(found))
    if axis in fixed:
        raise InputError(f"--{axis} fixes the axis that --good and --bad are on")
    if is_inspected and axis in ("cpu", "cuda", "quirk"):
        raise InputError(f"an inspection gives the same answer for each `{axis}`; search its versions")
    if unused := (RUNTIMES.keys() - {runtime.name}) & {axis, *fixed}:
        raise InputError(f"{package} does not run on a {unused.pop()}")
    if axis == "framework" and not found and named.file:
        raise InputError("a file has no other versions; name the published package")
    good, bad = (_version(value) if axis == "framework" else axis_value(axis, value) for value in (good, bad))

    with show_trials() as progress, open_harness(engine, progress, None, mask, is_inspected) as harness:
        harness.layers.wants_newest = is_inspected
        if name or "quirk" in (axis, *fixed) or found:
            harness.layers.own_kernels = KnownMachines(matrix).kernels
        target = (
            ScenarioTarget(harness, found[0], start)
            if found
            else PackageTarget(harness, named, run, is_inspected)
        )
        bisection = Bisector(target, axis, fixed).run(good, bad)
    click.echo(
        json.dumps(bisection.model_dump(mode="json"))
        if as_json
        else safe_for_terminal("\n".join(_lines(bisection)))
    )
    return 0


def _values_of(
    name: str, matrix: Path, taken: Set[str], runtime: str, is_inspected: bool, is_in_matrix: bool
) -> dict[str, str]:
    """Return a named machine's values that apply to the trials. It may set no axis that is `taken`."""
    from hwmatrix.commands.ad_hoc.machines import KnownMachines
    from hwmatrix.runtimes.registry import RUNTIMES

    known = KnownMachines(matrix)
    machine = known.find(name) if is_in_matrix else known.from_working_folder(known.find(name))
    unused = RUNTIMES.keys() - {runtime}
    if not is_inspected and machine.values.get("cuda") != "simulated":
        unused.add("gpu")
    values = {axis: value for axis, value in machine.values.items() if axis not in unused}
    if clashing := sorted(taken & values.keys()):
        raise InputError(
            f"{machine.name} always has `{clashing[0]}: {values[clashing[0]]}`; drop --machine to vary it"
        )
    return values


def _version(text: str) -> str:
    if not re.fullmatch(r"\d[\w.+!-]*", version := text.strip().removeprefix("v"), re.ASCII):
        raise InputError(f"'{text}' is neither a version nor a known CPU, CUDA state, system or quirk")
    return version


def _guess_axis(good: str, bad: str, otherwise: str) -> str:
    """Return the axis that one of the two ends names a value of."""
    from hwmatrix.commands.ad_hoc.flags import axis_value

    for value in sorted((good, bad), key="none".__eq__):  # `none` is both a CUDA state and a quirk.
        for axis in ("cpu", "cuda", "os", "quirk"):
            with suppress(InputError):
                axis_value(axis, value)
                return axis
    return otherwise


def _lines(found: "Bisection") -> Iterator[str]:
    yield f"First bad: {found.first_bad}"
    yield f"Last good: {found.last_good} ({count(len(found.trials), 'trial')})"
    if found.feature:
        yield f"It breaks with the loss of {found.feature}."
    if found.diagnosis:
        yield from filter(None, (found.diagnosis.summary, found.diagnosis.advice))
    if found.skipped:
        yield "These lie between the two and could not be judged, so one of them may be the first bad one:"
        reasons = {trial.value: trial.reason.partition("\n")[0] for trial in found.trials}
        yield from (f"  {value}: {reasons[value]}" for value in found.skipped)
