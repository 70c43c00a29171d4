"""Compiles doc tests with rustdoc, and captures the program of each that runs.

rustdoc does not tell its run tool which test a program belongs to. So the tool prints where it has put the
program, and fails, and rustdoc reports that under the test's name. Only a test with `should_panic` passes
then, with no report. Those are told apart by their order, when they run one at a time.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.version import Version

from hwmatrix.errors import CellError
from hwmatrix.layers.build import Build
from hwmatrix.runtimes.programs.site import Captured, Site
from hwmatrix.runtimes.rust.settings import take_options

_STABLE_RUN_TOOL = Version("1.88")
_ABOUT_OUTPUT = ("--nocapture", "--no-capture", "--show-output")
_MARK = "hwmatrix captured "
_RESULT = re.compile(r"(?m)^test (.+?)( - compile(?: fail)?)? \.\.\. (ok|FAILED|ignored)(?:, .*)?$")
_REPORT = re.compile(r"(?ms)^---- ([^\n]+) stdout ----\n(.*?)(?=^---- [^\n]+ stdout ----$|^failures:$|\Z)")

Kind = Literal["exit", "panic", "compiled", "skipped", "failed"]


class DocTest(NamedTuple):
    name: str
    kind: Kind
    """The first two are the ways in which a program passes. The others are settled without one."""
    program: Path | None = None
    report: str = ""


def stand_in_for_rustdoc(site: Site, rustdoc: str) -> Path:
    """Write a program that captures Cargo's starts of rustdoc for tests, and return its path."""
    script = site.kept / "rustdoc"  # /tmp may not let a program start.
    script.write_text(
        f'#!/bin/sh\ncase " $* " in *" --test "*) ;; *) exec {shlex.quote(rustdoc)} "$@" ;; esac\n'
        f'set -- "$0" "$@"\n. {site.capturing_command[-1]}\n'
    )
    script.chmod(0o755)
    return script


class Rustdoc(NamedTuple):
    """One start of rustdoc, for one library."""

    build: Build
    site: Site
    program: str
    version: Version
    start: Captured

    def tests(self, arguments: Sequence[str]) -> list[DocTest]:
        """Compile the tests that these arguments of libtest choose."""
        tests, unnamed = self._compile([each for each in arguments if each not in _ABOUT_OUTPUT])
        panicking = [test.name for test in tests if test.kind == "panic"]
        if len(panicking) > 1:
            # rustdoc splits a filter at its spaces, so this chooses by the number of the line.
            lines = dict.fromkeys(name.split()[-1] for name in panicking)
            ignored = [each for each in arguments if each in ("--ignored", "--include-ignored")]
            again, unnamed = self._compile(["--test-threads=1", *ignored, *lines])
            panicking = [test.name for test in again if test.kind == "panic"]
        if len(panicking) != len(unnamed):
            raise CellError(f"cannot tell which doc test each program of rustdoc {self.version} belongs to")
        programs = defaultdict(list)
        for name, program in zip(panicking, unnamed, strict=True):
            programs[name].append(program)
        return [t._replace(program=programs[t.name].pop()) if t.kind == "panic" else t for t in tests]

    def _compile(self, arguments: Sequence[str]) -> tuple[list[DocTest], list[Path]]:
        """Return the tests, and the programs that no report names, in the order of their starts."""
        variables = {
            n: v for n, v in self.start.variables.items() if not re.match("RUST_TEST_NOC|.*MAKEF", n)
        }
        tool = self.site.kept / "doc-test"
        tool.write_text(
            f'#!/bin/sh\n. {self.site.capturing_command[-1]}\necho "{_MARK}${{slot##*/}}"\nexit 101\n'
        )
        tool.chmod(0o755)
        options = [f"--test-runtool={tool}"]
        if self.version < _STABLE_RUN_TOOL:
            options, variables["RUSTC_BOOTSTRAP"] = ["-Zunstable-options", f"--runtool={tool}"], "1"
        # With --show-output, rustdoc merges no tests. Unstripped, each program would take over 4 MB.
        options += ["-Cstrip=debuginfo", *(f"--test-args={each}" for each in ["--show-output", *arguments])]
        own = take_options(self.start.command[1:], ["--test-runtool", "--test-runtool-arg", "--test-args"])[1]

        before = self._programs()
        with suppress(CellError):
            self.build.run("rustdoc", [self.program, *own, *options], variables, {}, cwd=self.start.folder)
        output = self.build.last_output()
        if "\ntest result: " not in output:
            raise CellError(f"rustdoc failed: {output.strip()[-2000:]}")
        tests = list(read_results(output, self.site.top / "captured"))
        unnamed = self._programs() - before - {test.program for test in tests}
        return tests, sorted(unnamed, key=lambda program: program.stat().st_mtime_ns)

    def _programs(self) -> set[Path]:
        return set(self.site.top.glob("captured/*/program"))


def read_results(output: str, captured: Path) -> Iterator[DocTest]:
    """Read rustdoc's output, in its order. A test with `should_panic` has no program yet."""
    reports = defaultdict(list)
    for name, report in _REPORT.findall(output.partition("\nfailures:\n")[2]):
        reports[name].append(report.strip())
    results = re.split(r"\n(?:successes|failures):\n", output, maxsplit=1)[0]
    for name, is_only_compiled, result in _RESULT.findall(results):
        if result == "ignored":
            yield DocTest(name, "skipped")
        elif result == "ok":
            yield DocTest(name, "compiled" if is_only_compiled else "panic")
        else:
            report = reports[name].pop() if reports[name] else ""
            slot = re.search(rf"(?m)^{_MARK}(\w+)$", report)
            yield (
                DocTest(name, "exit", captured / slot[1] / "program")
                if slot
                else DocTest(name, "failed", None, report)
            )
