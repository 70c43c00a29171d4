"""hwmatrix check"""

import click

from hwmatrix.base.text import safe_for_terminal
from hwmatrix.cli import options
from hwmatrix.errors import InputError
from hwmatrix.isa.registry import ARCHES, HOST_ARCH

_ARCH_BY_NAME = {name: arch for arch in ARCHES.values() for name in (arch.name, *arch.other_names)}


@click.command("check")
@click.argument("package")
@options.run_code
@options.extras
@click.option(
    "--arch",
    type=click.Choice(list(_ARCH_BY_NAME), case_sensitive=False),
    help=f"Default: that of a wheel's name, else {HOST_ARCH}.",
)
@click.option("--against", metavar="OLD", help="Exit with 1 if PACKAGE needs more than OLD.")
@options.engine
@options.as_json
def command(
    package: str,
    run: str | None,
    extras: tuple[str, ...],
    arch: str | None,
    against: str | None,
    engine: str | None,
    as_json: bool,
) -> int:
    """Find the CPUs and JDKs that a package works on.

    PACKAGE is a wheel, a jar, a requirement (numpy==2.4.0) or a Maven coordinate (group:artifact:version).
    """
    import json

    from hwmatrix.commands.ad_hoc.display import show_trials
    from hwmatrix.commands.ad_hoc.harness import open_harness
    from hwmatrix.commands.ad_hoc.packages import parse_package, prepare, recipe_for, runtime_for
    from hwmatrix.commands.check.comparison import added_needs
    from hwmatrix.commands.check.needs import find_needs
    from hwmatrix.commands.check.needs_text import describe_needs

    packages = [parse_package(text, extras) for text in (package, against) if text is not None]
    if len({recipe_for(each).runtime for each in packages}) > 1:
        raise InputError("PACKAGE and --against must both be for the same runtime")
    runtime = runtime_for(packages[0])
    if run is not None:
        packages[0].support.require_runnable(run)
    chosen = _ARCH_BY_NAME[arch] if arch else packages[0].arch or HOST_ARCH
    with show_trials() as progress, open_harness(engine, progress) as harness:
        new, *old = (find_needs(prepare(harness, each, run, chosen), chosen, not run) for each in packages)

    answer, lines, more = new.model_dump(mode="json"), list(describe_needs(new, runtime)), []
    if old:
        more = added_needs(new, old[0], runtime.axis)
        answer |= {"against": old[0].model_dump(mode="json"), "needs_more": more}
        verdict = (
            f"more than {old[0].package}: {'; '.join(more)}" if more else f"no more than {old[0].package}"
        )
        lines += ["", f"{new.package} needs {verdict}."]
    click.echo(json.dumps(answer) if as_json else safe_for_terminal("\n".join(lines)))
    return int(bool(more))
