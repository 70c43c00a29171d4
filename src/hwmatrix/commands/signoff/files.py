"""The sign-off as files, and on the terminal."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from hwmatrix.analysis.changes import TITLES
from hwmatrix.analysis.wording import format_time, join_words
from hwmatrix.base.files import write_atomically
from hwmatrix.base.text import count
from hwmatrix.commands.signoff.decision import Baseline, Signoff
from hwmatrix.reports.files import as_json
from hwmatrix.reports.html.rendering import render
from hwmatrix.reports.markdown import blocks as md
from hwmatrix.reports.markdown.summary import change_blocks, facts_table, problem_blocks
from hwmatrix.reports.terminal.console import terminal_text
from hwmatrix.reports.terminal.summary import print_problems

MARKDOWN = "signoff.md"
_FILES = ("signoff.json", "signoff.html", MARKDOWN, "support.md")
_MAX_BYTES = 1_000_000
"""A step summary holds 1 MiB."""
_MAX_LISTED, _MAX_ROWS = 40, 1000


def withdraw_signoff(out: Path) -> None:
    """An earlier GO must not outlive an attempt that ends in an error."""
    for name in _FILES:
        (out / name).unlink(missing_ok=True)


def write_signoff(signoff: Signoff, out: Path) -> None:
    warning = "" if signoff.go else "**These results were not signed off.**"
    contents = (
        as_json(signoff),
        render("signoff.html", signoff=signoff),
        md.document(_blocks(signoff), _MAX_BYTES),
        md.document([warning, *_support_blocks(signoff)], _MAX_BYTES),
    )
    for name, content in zip(_FILES, contents, strict=True):
        write_atomically(out / name, content)


def print_signoff(console: Console, signoff: Signoff) -> None:
    print_problems(console, signoff.reasons, _MAX_LISTED)
    if signoff.reasons:
        console.print()
    for waiver in signoff.waivers:
        if waiver.cells:
            until = f"{count(len(waiver.cells), 'cell')} until {waiver.expires}, by {waiver.owner}"
            console.print(terminal_text(f"Waived: {until}: {waiver.reason}", "yellow"))
    for note in signoff.notes:
        console.print(terminal_text(note, "yellow"))
    for known in signoff.known[:_MAX_LISTED]:
        reason = textwrap.shorten(known.reason, 300)
        console.print(terminal_text(f"Known in {count(len(known.cells), 'cell')}: {reason}", "cyan"))
    if baseline := signoff.baseline:
        moves = [f"{TITLES[kind].lower()}: {len(cells):,}" for kind, cells in baseline.cells.items()]
        moves.append(f"changed dependencies: {len(baseline.dependencies):,}")
        console.print(f"Since the baseline, {'; '.join(moves)}")
    console.print(
        terminal_text(signoff.decision, "bold green" if signoff.go else "bold red"),
        terminal_text(f"for {signoff.scope}. {signoff.headline}"),
    )


def _blocks(signoff: Signoff) -> Iterator[str]:
    yield f"# {'✅' if signoff.go else '❌'} {signoff.decision}"
    yield f"For {md.text(signoff.scope)}, decided {format_time(signoff.decided)}. {signoff.headline}"
    yield " · ".join(f"**{number:,}** {name}" for name, number in signoff.counts.items())
    yield md.bullets([md.text(note) for note in signoff.notes], _MAX_LISTED)
    if signoff.reasons:
        yield "## Why not"
        yield from problem_blocks(signoff.reasons, _MAX_LISTED)
    if signoff.waivers:
        yield "## Waivers"
        rows = [
            [w.status, *map(md.text, (w.when, w.reason, w.owner)), str(w.expires), f"{len(w.cells):,}"]
            for w in signoff.waivers
        ]
        yield md.table(["Status", "For", "Reason", "Owner", "Expires", "Cells"], rows, _MAX_ROWS)
    if signoff.baseline:
        yield from _baseline_blocks(signoff.baseline)
    yield "## Known failures that ship"
    rows = [[md.text(known.reason), md.text(known.where), f"{len(known.cells):,}"] for known in signoff.known]
    yield md.table(["Reason", "Where", "Cells"], rows, _MAX_ROWS) if rows else "None."
    yield from _support_blocks(signoff)
    yield "## What was tested"
    yield facts_table(signoff.tested)
    rows = [[*map(md.text, (p.layer, p.name, p.version)), md.code(p.sha256)] for p in signoff.tested.packages]
    yield md.folded("Packages", md.table(["Layer", "Package", "Version", "SHA-256"], rows, _MAX_ROWS))


def _baseline_blocks(baseline: Baseline) -> Iterator[str]:
    yield f"## Since the baseline of {md.text(baseline.name)}"
    yield from change_blocks(baseline.cells, _MAX_LISTED)
    rows = [
        [
            md.text(text)
            for text in (
                d.name,
                d.layer or "",
                join_words(d.before) or "absent",
                join_words(d.after) or "absent",
            )
        ]
        for d in baseline.dependencies
    ]
    header = ["Changed dependency", "Layer", "Before", "Now"]
    yield md.table(header, rows, _MAX_ROWS) if rows else "No dependency has changed."


def _support_blocks(signoff: Signoff) -> Iterator[str]:
    yield "## Support"
    rows = [
        [md.text(text, 1000) for text in (row.framework, row.summary, row.passed_text, row.failed_text)]
        for row in signoff.support
    ]
    yield md.table(["Framework", "In short", "Passed on", "Failed"], rows, _MAX_ROWS)
    emulated = md.text(join_words(signoff.tested.emulated_cpus, 40), 1000)
    yield (
        "What is not listed was not shown to work."
        + (f" QEMU emulated {emulated}." if emulated else "")
        + (" Cells with simulated CUDA do not count as passed." if signoff.tested.simulated_cells else "")
    )
