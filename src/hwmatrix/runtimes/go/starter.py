"""Recognises a Go module or workspace, and says what its first matrix holds."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hwmatrix.base.text import join_words
from hwmatrix.errors import InputError
from hwmatrix.isa.arch import Arch
from hwmatrix.isa.registry import HOST_ARCH
from hwmatrix.layers.store import own_store
from hwmatrix.runtimes.ci_jobs import find_release_jobs
from hwmatrix.runtimes.go.tool_users import find_tool_users
from hwmatrix.runtimes.go.toolchain import all_packages, go_list, go_tools
from hwmatrix.runtimes.package import uncached_build
from hwmatrix.runtimes.programs.starter import NAMED_IN_A_NOTE, Release, program_starter
from hwmatrix.runtimes.starter import Starter

_MAIN = '{{if and .GoFiles (eq .Name "main")}}main{{end}}'
_FORM = "\t".join(["{{.Dir}}", "{{.ImportPath}}", _MAIN, "{{.TestGoFiles}}{{.XTestGoFiles}}"])
_NOT_SHIPPED = re.compile(
    r"(?:^|/)(?:internal|_?examples?|samples?|demos?|tools|hack|scripts|tests?|bench\w*)(?:/|$)"
)
_PUBLISHES = re.compile(r"\bgoreleaser\b.*\brelease\b|\bgh release (create|upload)\b")


class _Package(NamedTuple):
    folder: str
    """Relative to the project."""
    import_path: str
    is_program: bool
    has_tests: bool

    @property
    def name(self) -> str:
        """The name that `go build` gives its program, which leaves out a major version."""
        return re.sub(r"/v([2-9]|[1-9]\d+)$", "", self.import_path).rpartition("/")[2]


def go_starter(folder: Path, runner: str) -> Starter | None:
    top_file = next((name for name in ("go.work", "go.mod") if (folder / name).is_file()), None)
    if top_file is None:
        return None
    folder = folder.resolve()
    packages, notes = _packages_in(folder), list[str]()
    programs = [each for each in packages if each.is_program and not _NOT_SHIPPED.search(each.folder)]
    programs = list({each.name: each for each in reversed(programs)}.values())[::-1]
    has_tests = any(each.has_tests for each in packages)
    if not programs and not has_tests:
        raise InputError(f"{folder} has no Go test and no program, so there is nothing to run; add a test")

    def release_for(arch: Arch) -> Release | None:
        files = [f"dist/{arch}/{each.name}" for each in programs]
        sources = [f"./{each.folder}".removesuffix("/.") for each in programs]
        return Release(files, ["go", "build", "-o", f"dist/{arch}/", *sources]) if programs else None

    users = find_tool_users(folder / each.folder for each in packages if each.has_tests)
    arguments = [f"-skip=^({'|'.join(users.tests)})$"] if users.tests else []
    left_out = [os.path.relpath(each / "*_test.go", folder) for each in users.packages]
    if unfit := [*users.tests, *left_out]:
        notes.append(f"Left out, since they run `go`, which a cell does not have: {', '.join(unfit)}.")
    name = next((each.name for each in packages if each.folder == "."), folder.name)
    return replace(
        program_starter(name, runner, arguments, release_for, has_tests, left_out),
        release_jobs=find_release_jobs(folder, _PUBLISHES, notes) if programs else (),
        setup_actions={"actions/setup-go@v6": {"go-version-file": top_file}},
        build_image="golang:1-bookworm",
        notes=[*notes, *_notes(folder, packages, programs)],
    )


def _packages_in(folder: Path) -> list[_Package]:
    with own_store() as layers:
        errand = uncached_build(layers)
        env = go_tools(layers, folder, HOST_ARCH, [], os.environ).environment
        lines = go_list(errand, folder, env, _FORM, "-e", *all_packages(errand, folder, env))
    return [
        _Package(os.path.relpath(place, folder), path, bool(main), tests != "[][]")
        for place, path, main, tests in (line.split("\t") for line in lines)
    ]


def _notes(folder: Path, packages: Sequence[_Package], programs: Sequence[_Package]) -> Iterator[str]:
    if others := [each.folder for each in packages if each.is_program and each not in programs]:
        yield f"Taken to be no part of the release: the programs in {join_words(others, NAMED_IN_A_NOTE)}."
    if programs:
        yield "The recipe builds with a plain `go build`. Give it your release's flags, or name its files."
    modules = (PurePosixPath(file.parent.relative_to(folder)) for file in sorted(folder.glob("*/**/go.mod")))
    apart = [
        str(module)
        for module in modules
        if not any(part in ("testdata", "vendor") or part.startswith(("_", ".")) for part in module.parts)
        and not any(PurePosixPath(each.folder).is_relative_to(module) for each in packages)
    ]
    if apart:
        yield (
            f"Left out, as `go test ./...` does: the modules in {join_words(apart, NAMED_IN_A_NOTE)}."
            " For each, add a suite with its `working_folder`."
        )
