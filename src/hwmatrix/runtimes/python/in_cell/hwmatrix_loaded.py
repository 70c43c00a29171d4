"""Runs the code that `check` tries, and then prints which files of the environment the process has loaded."""

import sys


def run(file: str, namespace: "dict[str, object]", folder: str, marker: str) -> None:
    """Run a file as the main program. Only a run that succeeds prints the record."""
    with open(file, "rb") as source:
        code = compile(source.read(), file, "exec")
    try:
        exec(code, namespace)
    except SystemExit as ending:
        if not ending.code:
            _print_record(folder, marker)
        raise
    _print_record(folder, marker)


def _print_record(folder: str, marker: str) -> None:
    """Print the files below `folder` that are mapped privately, as the dynamic loader maps them."""
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
        rows = [line.rstrip("\n").split(None, 5) for line in maps]
    files = {row[-1] for row in rows if row[1].endswith("p") and row[-1].startswith(folder)}
    if sys.__stdout__ and not sys.__stdout__.closed:
        print("", *(marker + file for file in sorted(files)), marker, sep="\n", file=sys.__stdout__)
