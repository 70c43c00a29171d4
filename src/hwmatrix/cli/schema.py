"""hwmatrix schema"""

import json

import click


@click.command("schema")
@click.argument("name", type=click.Choice(["matrix", "scenario", "waivers", "results", "coverage"]))
def command(name: str) -> int:
    """Print the JSON Schema of a file format, for editors and validators."""
    from hwmatrix.schemas import json_schema

    click.echo(json.dumps(json_schema(name), indent=1))
    return 0
