"""hwmatrix plan"""

import json
from typing import TYPE_CHECKING

import click

from hwmatrix.base.text import count
from hwmatrix.cli import options

if TYPE_CHECKING:
    from hwmatrix.plan.planner import Plan


@click.command("plan")
@options.with_plan
@options.as_json
@click.option(
    "--shards-of",
    metavar="CELLS",
    type=click.IntRange(1),
    help="Print instead the values for --shard, as a JSON list, that give each at most this many cells.",
)
def command(plan: "Plan", as_json: bool, shards_of: int | None) -> int:
    """List the cells. Needs no engine and no download."""
    from hwmatrix.plan.unused import warnings_about

    for warning in warnings_about(plan):
        click.echo(warning, err=True)
    if shards_of:
        from hwmatrix.plan.shards import shard_names

        click.echo(json.dumps(shard_names(len(plan.unsharded), shards_of)))
        return 0
    if as_json:
        cells = [{"id": cell.id, "scenario": cell.scenario.name, "axes": cell.axes} for cell in plan.cells]
        click.echo(json.dumps({"version": 1, "cells": cells}))
        return 0
    click.echo("".join(f"{cell.id}\n" for cell in plan.cells), nl=False)
    profile = f" in the profile {plan.selection.profile!a}" if plan.selection.profile else ""
    click.echo(count(len(plan.cells), "cell") + profile, err=True)
    return 0
