"""Writes a gate's answer for a terminal: one table, and then the reason for all that did not pass."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from hwmatrix.commands.ad_hoc.display import explain
from hwmatrix.commands.ad_hoc.harness import passed
from hwmatrix.commands.check.findings_text import how_many_loaded, why_a_pass_shows_too_little
from hwmatrix.commands.check.gate import Gate, Outcome, Row, worst
from hwmatrix.commands.check.machines import Machine
from hwmatrix.commands.check.native_files import NativeFiles
from hwmatrix.commands.check.table import aligned
from hwmatrix.config.known_axes import known_axes

_WORDS = {Outcome.PASS: "pass", Outcome.FAIL: "FAIL", Outcome.NOT_TRIED: "not tried"}
_COUNTED = {Outcome.PASS: "passed", Outcome.FAIL: "failed", Outcome.NOT_TRIED: "not tried"}

Columns = dict[str, list[Machine]]
"""Groups of equal machines, keyed by their heading."""


def describe_gate(gate: Gate) -> Iterator[str]:
    columns = _columns(gate.machines)
    yield from _table(gate.rows, columns)
    yield from _paragraph(list(_describe_columns(columns)))
    yield from _reasons(gate.rows, columns)
    yield from _paragraph([f"Left out: {name}: {reason}" for name, reason in gate.left_out.items()])

    counts = Counter(row.outcome for row in gate.rows)
    yield ""
    yield ", ".join(f"{counts[outcome]} {word}" for outcome, word in _COUNTED.items()) + "."
    if not columns:
        yield "A package fails only if it works on no CPU. To hold it to a CPU, name one with --cpu."
    if gate.import_only and counts[Outcome.PASS]:
        yield "A pass shows only that it loads. A first real call may need more: give one with --run."


def _paragraph(lines: Sequence[str]) -> list[str]:
    return ["", *lines] if lines else []


def _columns(machines: Sequence[Machine]) -> Columns:
    groups: dict[tuple[str, ...], list[Machine]] = {}
    for machine in machines:
        groups.setdefault((machine.cpu, *machine.added, *machine.lacking), []).append(machine)
    names_differ = len({Path(machine.name).name for machine in machines}) == len(machines)
    return {
        (Path(first.name).name if names_differ else first.name) + (f" +{len(rest)}" if rest else ""): [
            first,
            *rest,
        ]
        for first, *rest in groups.values()
    }


def _table(rows: Sequence[Row], columns: Columns) -> Iterator[str]:
    """Yield the table. A package that is the same on several architectures gets one line."""
    axes = [axis for name, axis in known_axes().items() if any(name in row.axes for row in rows)]
    lines: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        lines.setdefault((row.package, *(row.axes.get(axis.name, "-") for axis in axes)), []).append(row)
    table = [["Package", *(axis.title for axis in axes), *(columns or ["Result", "Oldest CPU"])]]
    table[0] += ["Native files loaded", "Needs"]
    for start, same in lines.items():
        if columns:
            table.append(
                [*start, *(_word(same, machines[0]) for machines in columns.values()), *_native(same)]
            )
        else:
            table += [[*start, _WORDS[row.outcome], _oldest_cpu(row), *_native([row])] for row in same]
    return aligned(table)


def _oldest_cpu(row: Row) -> str:
    """Return the text for the oldest CPU, which is not shown if the files that were not loaded need more."""
    if row.oldest_cpu and why_a_pass_shows_too_little(row.native_files, row.oldest_cpu):
        return "not shown"
    return row.oldest_cpu or "-"


def _native(rows: Sequence[Row]) -> list[str]:
    """Return how many native files were loaded on each architecture, and what they need of the system."""
    loaded = dict.fromkeys(how_many_loaded(row.native_files) for row in rows if row.cells)
    floor = NativeFiles.of_all([row.native_files for row in rows]).floor
    return [", ".join(loaded) or "-", " ".join(floor) or "-"]


def _word(rows: Sequence[Row], machine: Machine) -> str:
    """Return the text of one cell of the table. It is a dash for a machine of another architecture."""
    if answers := [row.machines[machine.name] for row in rows if machine.name in row.machines]:
        return _WORDS[worst(answers).outcome]
    return "-" if any(row.machines for row in rows) else _WORDS[Outcome.NOT_TRIED]


def _describe_columns(columns: Columns) -> Iterator[str]:
    for heading, machines in columns.items():
        if [machine.name for machine in machines] != [machines[0].cpu]:
            yield f"{heading}: {', '.join(machine.name for machine in machines)}, run as {machines[0].cpu}"
            yield from (f"  {each.name}: {'; '.join(each.caveats)}" for each in machines if each.caveats)


def _reasons(rows: Sequence[Row], columns: Columns) -> Iterator[str]:
    """Yield each distinct reason once, after all that it is the reason for."""
    subjects: dict[str, list[str]] = {}
    for row in rows:
        for subject, reason in _reasons_of(row, columns):
            subjects.setdefault(reason, []).append(f"{row.package} {subject}:")
    for reason, lines in subjects.items():
        yield from ("", *dict.fromkeys(lines), textwrap.indent(reason, "  "))


def _reasons_of(row: Row, columns: Columns) -> Iterator[tuple[str, str]]:
    verbs = {Outcome.FAIL: "fails", Outcome.NOT_TRIED: "was not tried"}
    if row.note:
        yield "was not tried on the oldest platform that it names", row.note
    if row.oldest_cpu and (doubt := why_a_pass_shows_too_little(row.native_files, row.oldest_cpu)):
        yield f"is not shown to work on {row.oldest_cpu}", doubt
    if row.cells and row.machines:
        places: dict[tuple[Outcome, str], list[str]] = {}
        for heading, machines in columns.items():
            answer = row.machines.get(machines[0].name)
            if answer and answer.outcome in verbs:
                places.setdefault((answer.outcome, answer.reason), []).append(heading)
        for (outcome, reason), headings in places.items():
            yield f"{verbs[outcome]} on {'; '.join(headings)}", reason
    elif row.outcome in verbs:
        yield verbs[row.outcome], row.reason
    elif failed := [cell for cell in row.cells if not passed(cell)]:
        yield f"does not work on {failed[-1].axes['cpu']}", explain(failed[-1])
