"""Reads the manual for the tests: its pages, its code blocks, and its marked tables.

A comment above a table, such as `<!-- options of: run -->`, says what the table's first column lists. In the
table marked `<!-- shared options -->`, the second column names the commands that take each option.
"""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import click
import pytest
import yaml
from markdown_it import MarkdownIt
from support import CHECKOUT

from hwmatrix import cli, pytest_plugin
from hwmatrix.results import Kind, Verdict
from hwmatrix.schemas import json_schema

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
FORMATS = ("matrix", "scenario", "waivers", "results")


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def code_blocks(page, *languages):
    """List the language and the text of each code block in one of these languages."""
    return [(each.info, each.content) for each in tokens(page) if each.info in languages]


def marked_rows(prefix):
    """Yield, for each row, the rest of its table's comment, its first cell's code, and its second cell."""
    for page in PAGES:
        all_tokens, subject = tokens(page), None
        for index, token in enumerate(all_tokens):
            if token.type == "html_block" and token.content.startswith(f"<!-- {prefix}"):
                subject = token.content.strip().removeprefix(f"<!-- {prefix}").removesuffix("-->").strip()
            elif token.type == "table_close":
                subject = None
            elif token.type == "tr_open" and subject is not None:
                first, second = all_tokens[index + 2], all_tokens[index + 5]
                names = [part.content for part in first.children if part.type == "code_inline"]
                yield subject, names, second.content


def marked_tables(prefix):
    """List the rest of the comment above a table, and each piece of code in the table's first column."""
    return [(subject, name) for subject, names, _ in marked_rows(prefix) for name in names]


def documented_names():
    """Return what the reference lists, as pairs such as ("run", "--jobs") and ("Suite", "paths")."""
    names = set()
    shared = [
        (commands.replace(",", ""), option)
        for _, options, commands in marked_rows("shared options")
        for option in options
    ]
    for commands, option in marked_tables("options of:") + shared:
        owners = ["hwmatrix", *cli.command.commands] if commands == "every command" else commands.split()
        names |= {(owner, option.split()[0]) for owner in owners}
    schemas = {name: json_schema(name) for name in FORMATS}
    for subject, key in marked_tables("keys of"):
        format_name, _, section = subject.partition(": ")
        *path, last = f"{section}.{key}".strip(".").split(".")
        names.add((_section_title(schemas[format_name], path), last))
    for subject in ("commands", "variables", "verdicts", "kinds", "inputs of the action"):
        names |= {(subject, name) for _, name in marked_tables(subject)}
    return names


def real_names():
    """Return the same pairs for what the schemas, the parsers and the source really have."""
    names = {("commands", name) for name in cli.command.commands}
    names |= {("hwmatrix", "-h"), ("hwmatrix", "--help")}
    for name, command in {"hwmatrix": cli.command, **cli.command.commands}.items():
        options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
        names |= {(name, flag) for option in options for flag in option.opts + option.secondary_opts}
    parser = pytest.Parser(_ispytest=True)
    pytest_plugin.pytest_addoption(parser)
    names |= {("pytest", flag) for option in parser.getgroup("hwmatrix").options for flag in option.names()}
    for schema in map(json_schema, FORMATS):
        for section in (schema, *schema["$defs"].values()):
            names |= {(section["title"], key) for key in section.get("properties", ())}
    source = "".join(path.read_text(encoding="utf-8") for path in CHECKOUT.glob("src/**/*.py"))
    names |= {("variables", name) for name in re.findall(r"\bHWMATRIX_[A-Z_]+", source)}
    names |= {("variables", "NO_COLOR")}  # rich reads this one.
    names |= {("verdicts", verdict.value) for verdict in Verdict} | {("kinds", kind.value) for kind in Kind}
    action = yaml.safe_load((CHECKOUT / "action.yml").read_bytes())
    return names | {("inputs of the action", name) for name in action["inputs"]}


def _section_title(schema, path):
    """Follow keys from the top of a schema, and return the title of the section that they lead to."""
    section = schema
    for key in path:
        assert key in section["properties"], f"{section['title']} has no key '{key}'"
        section = next(_sections_in(section["properties"][key], schema))
    return section["title"]


def _sections_in(value, schema):
    """Yield the sections that a value may hold: directly, in a list or in a mapping."""
    if "$ref" in value:
        yield from _sections_in(schema["$defs"][value["$ref"].rpartition("/")[2]], schema)
    elif "properties" in value:
        yield value
    else:
        for inner in (*value.get("anyOf", ()), value.get("items"), value.get("additionalProperties")):
            if isinstance(inner, dict):
                yield from _sections_in(inner, schema)


def follow(blocks, folder, notes, **variables):
    """Run each `sh` block where the one before it ended. Each `text` block must be in its output.

    In a `text` block, `…` stands for anything. A block that must fail has the comment `# exits with 1`.
    `notes` is a file in which the shell writes down its folder.
    """
    path = f"{variables.pop('PATH', '')}:{Path(sys.executable).parent}:{os.environ['PATH']}".lstrip(":")
    env, printed = {**os.environ, "PATH": path, "HWMATRIX_ENGINE": "sandbox", **variables}, ""
    for language, block in blocks:
        if language == "sh":
            done = subprocess.run(
                ["bash", "-ec", f"trap 'pwd > {notes}' EXIT\n{block}"],
                cwd=folder,
                env=env,
                capture_output=True,
                text=True,
                timeout=1500,
            )
            printed = done.stdout + done.stderr
            assert done.returncode == ("# exits with 1" in block), f"{block}\n{printed}"
            folder = notes.read_text().strip()
        else:
            for line in block.splitlines():
                assert re.search(".*".join(map(re.escape, line.split("…"))), printed), f"{line}\n{printed}"
