"""`cargo test` as a `SuiteRunner`. Cargo builds the test programs, and says how it would start each."""

import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Arch
from hwmatrix.layers import paths
from hwmatrix.layers.build import Build
from hwmatrix.layers.store import LayerStore
from hwmatrix.runtimes.programs.plan import TestProgram
from hwmatrix.runtimes.programs.runner import ProgramRunner, Tools, keep_program
from hwmatrix.runtimes.programs.site import Captured, Site
from hwmatrix.runtimes.rust.crates import pinned_crates
from hwmatrix.runtimes.rust.doctests import Rustdoc, stand_in_for_rustdoc
from hwmatrix.runtimes.rust.products import (
    date_sources,
    keep_products,
    keep_standard_library,
    path_in_layer,
    show_products,
)
from hwmatrix.runtimes.rust.settings import (
    Table,
    configured,
    take_options,
    variable_for,
)
from hwmatrix.runtimes.rust.starter import cargo_starter
from hwmatrix.runtimes.rust.toolchain import (
    cargo,
    describe_workspace,
    host_of,
    manifest_for,
    rust_tools,
    rustc,
    standard_library,
)
from hwmatrix.runtimes.rust.variables import Variables, configured_variables
from hwmatrix.runtimes.starter import Starter
from hwmatrix.runtimes.suite_runner import SuiteCell, SuiteOrder

_SPEAKS_LIBTEST = b'{ "type": "suite"'
"""A program with `harness = false` has this too if it imitates libtest, as with the crate libtest-mimic."""
_THREADS = "RUST_TEST_THREADS"
_LONGEST_REPORT = 10_000
_FOR_THE_HOST = "a procedural macro's tests run only on the architecture that builds them"


class CargoTest(ProgramRunner):
    name = "cargo"
    optional_keys = ("paths",)
    settings_files = ("Cargo.toml", "Cargo.lock", "rust-toolchain.toml", "rust-toolchain", ".cargo")
    build_variables = re.compile(
        r"CARGO_(BUILD|ENCODED|PROFILE|RESOLVER|TARGET|UNSTABLE)_\w+|RUST(DOC)?FLAGS|RUSTC(_\w+)?|RUSTDOC"
        r"|RUSTUP_TOOLCHAIN|(HOST_|TARGET_)?(CC|CXX|AR|CFLAGS|CXXFLAGS)(_.+)?|LDFLAGS|PKG_CONFIG\w*"
    )

    def tools(
        self, layers: LayerStore, folder: Path, arch: Arch, arguments: Sequence[str], env: Mapping[str, str]
    ) -> Tools:
        return rust_tools(layers, folder, arch, arguments, env)

    def build_programs(
        self, build: Build, site: Site, order: SuiteOrder, env: Mapping[str, str]
    ) -> Sequence[TestProgram]:
        return _with_distinct_labels(_TestBuild(build, site, order, env).programs())

    def prepare(self, cell: SuiteCell) -> None:
        if cell.built:
            show_products(cell.built.files, cell.on_host(paths.WORKING_FOLDER))

    def recognise_project(self, folder: Path) -> Starter | None:
        return cargo_starter(folder, self.name)


class _TestBuild:
    """One `cargo test`. It builds the site's copy, but starts in the user's folder, to find its settings."""

    def __init__(self, build: Build, site: Site, order: SuiteOrder, env: Mapping[str, str]) -> None:
        self._build, self._site, self._order, self._env = build, site, order, {**os.environ, **env}
        self._top, self._copy = order.files.top, site.path_of(paths.WORKING_FOLDER)
        self._folder = self._top / site.path_of(order.reproducer.working_folder).relative_to(self._copy)
        self._manifest = self._in_copy(manifest_for(self._folder, order.reproducer.suite_arguments))
        workspace = describe_workspace(build, self._folder, self._env, self._manifest)
        self._root = Path(workspace["workspace_root"])
        self._chosen = list(self._packages_in_paths(workspace["packages"]))
        self._target_folder = self._root / "target"
        if self._target_folder.exists():  # The suite has files of its own there.
            self._target_folder /= "hwmatrix"
        self._target = env.get("CARGO_BUILD_TARGET")
        self._standard = standard_library(build, self._folder, self._target, self._env)
        self._configured = configured_variables(self._folder, self._env, self._top, self._copy)
        self._numbers = itertools.count()

    def programs(self) -> Iterator[TestProgram]:
        compiler = rustc(self._build, self._folder, self._env, "-vV")
        version = Version(re.split(r"[ -]", compiler.partition("rustc ")[2])[0])
        rustdoc = self._env.get("RUSTDOC") or configured(self._folder, self._env, "build", "rustdoc")
        stand_in = stand_in_for_rustdoc(self._site, rustdoc or "rustdoc")
        messages = self._run_cargo(host_of(compiler), stand_in)
        keep_products(self._build.files, self._site, self._target_folder, self._target, messages)

        variables = self._variables(messages)
        starts = sorted(self._site.captured(), key=lambda each: (each.folder, each.command))
        labels = {
            each["executable"]: os.path.relpath(each["target"]["src_path"], self._root)
            for each in messages
            if each.get("executable") and each["profile"]["test"]
        }
        if missed := labels.keys() - {start.command[0] for start in starts}:
            raise CellError(
                f"Cargo did not hand over the tests of {labels[min(missed)]};"
                " `args` must not have `--no-run`, or a `--config` that sets a runner or a target"
            )
        for start in starts:
            if start.command[0] != str(stand_in):
                label = labels.get(start.command[0]) or Path(start.command[0]).name
                yield self._test_program(start, label, variables)
        for start in starts:
            if start.command[0] == str(stand_in):
                one = Rustdoc(self._build, self._site, rustdoc or "rustdoc", version, start)
                yield from self._doc_tests(one, variables)

    def _run_cargo(self, host: str, rustdoc: Path) -> list[Table]:
        date_sources(self._copy, self._site.kept / "dates.json")
        (self._site.kept / "target").mkdir(exist_ok=True)
        self._target_folder.symlink_to(self._site.kept / "target")
        env = {**self._env, "RUSTDOC": str(rustdoc), "CARGO_TERM_COLOR": "never"}
        env |= dict.fromkeys(["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"], str(self._target_folder))
        for target in (host, self._target or host):
            env[variable_for("target", target, "runner")] = " ".join(self._site.capturing_command)
        options = ["--message-format=json-render-diagnostics", f"--manifest-path={self._manifest}"]
        options += [
            f"--config=env.{json.dumps(name)}.value={json.dumps(setting['value'], ensure_ascii=False)}"
            for name, setting in self._configured.items()
            if setting.get("relative")
        ]
        options += (f"--package={name}" for name in self._chosen)
        replaced = ["--manifest-path", "--target", "--target-dir", "--message-format"]
        options += take_options(self._order.reproducer.suite_arguments, replaced)[1]
        own_lock = self._top / self._root.relative_to(self._copy) / "Cargo.lock"
        with pinned_crates(self._build, self._folder, env, self._root, own_lock):
            messages = cargo(self._build, self._folder, env, "test", *options)
        return [each for each in messages if "reason" in each]

    def _packages_in_paths(self, packages: Sequence[Table]) -> Iterator[str]:
        """Name the packages in the suite's `paths`. The working folder alone leaves the choice to Cargo."""
        reproducer = self._order.reproducer
        for path in () if reproducer.suite_paths == [reproducer.working_folder] else reproducer.suite_paths:
            folder = self._site.path_of(path)
            if not (
                names := [each["name"] for each in packages if folder in Path(each["manifest_path"]).parents]
            ):
                raise CellError(f"the suite's path {folder.name} holds no package; choose tests with `args`")
            yield from names

    def _variables(self, messages: Sequence[Table]) -> Variables:
        given = self._order.reproducer.env
        # Without this variable, the crate insta starts Cargo to find its snapshots.
        own = {"INSTA_WORKSPACE_ROOT": {"value": str(self._root)}, **self._configured}
        of_the_project = {
            name: each["value"] for name, each in own.items() if each.get("force") or name not in given
        }
        of_build_scripts = {name for each in messages for name, _ in each.get("env", [])}
        homes = [
            Path(self._env[name]) for name in ("CARGO_HOME", "RUSTUP_HOME", "HOME") if self._env.get(name)
        ]
        host_folders = [self._top, self._build.workspace.cache, *homes]
        return Variables(self._target_folder, of_build_scripts, of_the_project, host_folders)

    def _test_program(self, start: Captured, label: str, variables: Variables) -> TestProgram:
        program, words = Path(start.command[0]), start.command[1:]
        if self._is_for_the_host(program.is_relative_to(self._target_folder / (self._target or ""))):
            return _settled(label, "skipped", _FOR_THE_HOST)
        content = start.file.read_bytes()
        env = variables.for_program(start, keep_standard_library(self._build.files, self._standard, content))
        if is_libtest := _SPEAKS_LIBTEST in content:
            threads, words = _for_libtest(words)
            env |= threads
        command, folder = [path_in_layer(self._site, program), *words], str(start.folder)
        return TestProgram("libtest" if is_libtest else "exit", label, folder, command, env, runs_alone=True)

    def _doc_tests(self, rustdoc: Rustdoc, variables: Variables) -> Iterator[TestProgram]:
        start = rustdoc.start
        threads, words = _for_libtest(take_options(start.command, ["--test-args"])[0])
        folder = [str(start.folder), *take_options(start.command, ["--test-run-directory"])[0]][-1]
        for test in sorted(rustdoc.tests(words), key=lambda each: each.name):
            name = test.name.replace(f"{self._root}/", "")
            if not test.program:
                yield _settled(name, test.kind, variables.without_host(test.report))
            elif self._is_for_the_host(bool(take_options(start.command, ["--target"])[0])):
                yield _settled(name, "skipped", _FOR_THE_HOST)
            else:
                standard = keep_standard_library(self._build.files, self._standard, test.program.read_bytes())
                env = variables.for_program(start, standard)
                is_alone = {**self._order.reproducer.env, **env, **threads}.get(_THREADS) == "1"
                captured = start._replace(file=test.program, command=["doc-test"])
                command = [keep_program(self._build, captured, next(self._numbers))]
                yield TestProgram(
                    "panic" if test.kind == "panic" else "exit", name, folder, command, env, is_alone
                )

    def _is_for_the_host(self, is_for_the_target: bool) -> bool:
        """Tell whether the cell cannot run a program, since Cargo has built it for the host."""
        return not (is_for_the_target or self._order.arch.is_host)

    def _in_copy(self, path: Path) -> Path:
        place = os.path.relpath(path, self._top)
        if place.split("/")[0] == "..":
            raise CellError(f"{path} is outside the suite's files; name the workspace's folder as `project`")
        return self._copy / place


def _settled(name: str, outcome: str, report: str) -> TestProgram:
    return TestProgram("settled", name, "/", [outcome, report.partition("\n")[0], report[:_LONGEST_REPORT]])


def _for_libtest(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Return the number of threads as a variable, which the driver can override, and the words to pass on.

    The others would change the output, stop before the last test, or name a file of the host.
    """
    threads, words = take_options(words, ["--test-threads"])
    words = take_options(words, ["--format", "--color", "--logfile", "-Z"])[1]
    words = [word for word in words if word not in ("-q", "--quiet", "--fail-fast", "-Zunstable-options")]
    return {_THREADS: threads[-1]} if threads else {}, words


def _with_distinct_labels(programs: Iterator[TestProgram]) -> list[TestProgram]:
    """Number the labels that repeat, as when two targets have one source, or a macro writes doc tests."""
    seen, distinct = Counter[str](), []
    for each in programs:
        seen[each.label] += 1
        distinct.append(
            each._replace(label=f"{each.label} ({seen[each.label]})") if seen[each.label] > 1 else each
        )
    return distinct
