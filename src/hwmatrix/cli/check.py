"""hwmatrix check"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from hwmatrix.base.text import safe_for_terminal
from hwmatrix.cli import options
from hwmatrix.errors import InputError

if TYPE_CHECKING:
    from hwmatrix.commands.check.survey import Survey

_ARCHES = {
    "x86_64": "x86_64",
    "x86-64": "x86_64",
    "amd64": "x86_64",
    "aarch64": "aarch64",
    "arm64": "aarch64",
}


@click.command("check")
@click.argument("package")
@options.run_code
@options.extras
@click.option(
    "--arch",
    type=click.Choice(list(_ARCHES), case_sensitive=False),
    help="Default: that of a wheel's name, else x86_64.",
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

    from hwmatrix.commands.check.display import show_trials
    from hwmatrix.commands.check.lab import open_lab
    from hwmatrix.commands.check.preparation import require_runnable
    from hwmatrix.commands.check.subject import parse_subject
    from hwmatrix.commands.check.survey import regressions, survey

    subjects = [parse_subject(text, extras) for text in (package, against) if text is not None]
    if len({subject.recipe().runtime for subject in subjects}) > 1:
        raise InputError("PACKAGE and --against must both be for Python, or both for the JVM")
    require_runnable(subjects[0], run)
    arch = _ARCHES[arch] if arch else "aarch64" if package.endswith("_aarch64.whl") else "x86_64"
    with show_trials() as progress, open_lab(engine, progress) as lab:
        new, *old = (survey(lab, subject, run, arch) for subject in subjects)

    answer, lines, more = new.model_dump(mode="json"), list(_lines(new)), []
    if old:
        more = regressions(new, old[0])
        answer |= {"against": old[0].model_dump(mode="json"), "needs_more": more}
        verdict = (
            f"more than {old[0].package}: {'; '.join(more)}" if more else f"no more than {old[0].package}"
        )
        lines += ["", f"{new.package} needs {verdict}."]
    click.echo(json.dumps(answer) if as_json else safe_for_terminal("\n".join(lines)))
    return int(bool(more))


def _lines(found: "Survey") -> Iterator[str]:
    from hwmatrix.commands.check.display import explain
    from hwmatrix.commands.check.lab import passed
    from hwmatrix.isa.registry import ARCHES

    ladder = ARCHES[found.arch].generations
    jdks = dict.fromkeys(cell.axes["jdk"] for cell in found.cells if "jdk" in cell.axes)
    rows = {
        "Oldest CPU": found.oldest_cpu or f"none up to {ladder[-1]}",
        "Requires": " ".join(found.requires)
        or (found.oldest_cpu == ladder[0] and f"nothing beyond {ladder[0]}"),
        "Could not tell": " ".join(found.undetermined),
        "JDKs": jdks and f"{' '.join(found.jdks) or 'none'} (of {' '.join(sorted(jdks, key=int))})",
        "With no CUDA": {True: "loads", False: "does not load", None: "not shown"}[found.loads_without_cuda],
        "Evidence": found.evidence
        + (
            ", and nothing more. A first real call may need more: give one with --run"
            if found.import_only
            else ""
        ),
    }
    yield f"{found.package} on {found.arch}"
    yield from (f"  {label:15} {text}" for label, text in rows.items() if text)

    failures: dict[str, list[str]] = {}
    for cell in found.cells:
        removed = cell.axes["cpu"].split(",-")[1:]
        if not passed(cell) and (not removed or set(removed) & set(found.requires)):
            by_jdk = cell.axes["cpu"] == "host" or cell.axes.get("jdk") != found.cells[0].axes.get("jdk")
            where = f"JDK {cell.axes['jdk']}" if by_jdk else cell.axes["cpu"]
            failures.setdefault(explain(cell), []).append(where)
    for why, places in failures.items():
        yield from ("", f"Fails on {'; '.join(dict.fromkeys(places))}:", f"  {why}")
