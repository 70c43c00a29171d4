"""Takes one cell from its layers to its verdict. The command line, nox and pytest all come here."""

import dataclasses
import logging
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from hwmatrix.base.files import remove_tree
from hwmatrix.base.progress import Progress
from hwmatrix.base.text import head_and_tail
from hwmatrix.base.workspace import Cancelled, Workspace
from hwmatrix.cell import proof
from hwmatrix.cell.debugger import gdb_layer
from hwmatrix.cell.loaded import add_loaded_files, require_shipped_bytes
from hwmatrix.cell.observation import CutShort, Observation
from hwmatrix.cell.questions import run_in_system
from hwmatrix.cell.restarts import run_to_the_end
from hwmatrix.cell.setup import reproducer_command, scenario_environment
from hwmatrix.cell.stack import LayerStack, cell_stack, machine_root
from hwmatrix.cell.supervision import Job, open_shell, supervise
from hwmatrix.cell.watching import LIVE_LOG, Watcher
from hwmatrix.config.project import Project
from hwmatrix.config.scenario import Agreement
from hwmatrix.diagnose.origin import add_origin
from hwmatrix.engines.base import Engine
from hwmatrix.engines.choice import open_engine, require_supported_host
from hwmatrix.errors import CellError, InputError, UnavailableError, UnmaskableError
from hwmatrix.layers import paths
from hwmatrix.layers.lock import Lock, lock_path, read_lock
from hwmatrix.layers.origins import file_stamp
from hwmatrix.layers.store import Layer, LayerStore, OwnKernels
from hwmatrix.masks.registry import NATIVE
from hwmatrix.plan.cell import Cell
from hwmatrix.plan.reference import reference_cell
from hwmatrix.results import WORKED, CellResult, CoverageSetting, Verdict
from hwmatrix.runner.coverage_tally import executed_in
from hwmatrix.runner.debugging import debug
from hwmatrix.runner.fallback import has_qemu, note_failures_so_far, replay_with_fallback, with_fallback
from hwmatrix.runner.give_ups import GiveUps
from hwmatrix.runner.inspection import inspect_cell
from hwmatrix.runner.interruption import CellInterrupted, WorkSoFar
from hwmatrix.runner.native_trial import why_native_cannot_start
from hwmatrix.runner.own_builds import build_own_files
from hwmatrix.runner.stored_results import StoredResults, cell_key
from hwmatrix.verdict.agreement import Answer, Comparison, answer_in
from hwmatrix.verdict.evidence import Evidence
from hwmatrix.verdict.judge import Attempt, is_known_limit, judge_attempt, judge_cell
from hwmatrix.verdict.key_lines import add_excerpt
from hwmatrix.verdict.leak_check import with_leak_check_explained
from hwmatrix.verdict.matching import Output

_logger = logging.getLogger(__name__)
_LOG_CHARACTERS = 1_000_000


class CellRunner:
    """Runs the cells of one project. It is safe to use from many threads."""

    def __init__(
        self,
        project: Project,
        layers: LayerStore,
        engine: Engine | None,
        reuse: bool = False,
        coverage: CoverageSetting = "none",
    ) -> None:
        self.project = project
        self.layers = layers
        self._engine = engine
        self.workspace = layers.workspace
        self.coverage = coverage
        self.kernel_layers: dict[str, Layer] = {}
        """Those of the cells that it has prepared, by digest."""
        self._reuse = reuse
        self._stored = StoredResults(self.workspace)

    @property
    def engine(self) -> Engine:
        assert self._engine, "only an inspected cell can do without an engine"
        return self._engine

    def prepare(self, cell: Cell) -> LayerStack:
        """Build all that the cell needs."""

        def build() -> LayerStack:
            build_own_files(self.layers, self.project, cell)
            stack = cell_stack(self.layers, self.project, cell, self.native_trouble(cell), self.coverage)
            if not cell.is_inspected:
                self.engine.prepare(stack.root)
            if kernels := stack.mounted.get(paths.KERNELS):
                self.kernel_layers[kernels.digest] = kernels
            return stack

        # A stand-in has the id of the cell that it stands in for.
        return self.layers.once(("stack", self.project, cell.id, cell.machine.cpu.name, cell.mask), build)

    def native_trouble(self, cell: Cell) -> str | None:
        """Say why the native mask does not start on this host, if `auto` would choose it for the cell.

        It is tried once in a run.
        """
        machine, cpu = cell.machine, cell.machine.cpu
        if cell.mask != "auto" or cell.is_inspected or not cpu.qemu_argument or NATIVE.refusal(cpu):
            return None
        with suppress(CellError, OSError):  # The cell meets the same error, and reports it.
            apt = self.project.matrix.recipe_for(cell.framework, cpu.arch, cell.own_values).apt
            root = machine_root(self.layers, machine, self.project.folder, apt, cell.framework)
            trial = partial(why_native_cannot_start, self.engine, self.layers, machine, root)
            return self.layers.once("native trial", trial)
        return None

    def job(self, cell: Cell, stack: LayerStack) -> Job:
        spec = cell.scenario.spec
        command = reproducer_command(cell.scenario, stack)
        env = scenario_environment(cell.scenario, cell.machine.runtime)
        return Job(
            stack, command, spec.timeout, spec.limits, env, cell.scenario, debug_files=self._debug_files
        )

    @property
    def _debug_files(self) -> list[Path]:
        return [file for files in self.project.debug_files.values() for file in files]

    def prove_software(self, cell: Cell, stack: LayerStack) -> proof.Proof:
        """Prove the system, runtime and CUDA state, once for all cells with this CPU and these layers."""
        bare = stack.without_framework(self.layers)

        def prove() -> proof.Proof:
            recording = supervise(self.engine, self.workspace, proof.software_job(bare))
            return proof.prove_software(bare, cell.scenario.spec.cuda_errors, recording)

        return self.layers.once(
            ("proof", cell.machine.cpu.name, *(layer.digest for layer in bare.layers)), prove
        )

    def open_shell(
        self, cell: Cell, command: Sequence[str], say: Callable[[str], None], with_gdb: bool = False
    ) -> int:
        """Run a command in the cell, on the terminal. QEMU takes over where it would in a run."""
        if cell.is_inspected:
            raise InputError(f"{cell.id} is only inspected, so it has no shell; name a cell that runs")
        attach = partial(self._debug if with_gdb else self._attach, command=command, say=say)
        return with_fallback(cell, self._give_ups(cell), attach, lambda why: say(f"QEMU is used: {why}"))

    def _debug(self, cell: Cell, command: Sequence[str], say: Callable[[str], None]) -> int:
        job = self.job(cell, self.prepare(cell))
        self.prove_software(cell, job.stack)
        gdb = gdb_layer(self.layers)
        self.layers.progress.end()
        job = dataclasses.replace(job, command=command or job.command)
        say(f"In {cell.id}, until it crashes: {shlex.join(job.command)}")
        return debug(self.engine, self.workspace, job, gdb, say)

    def _attach(self, cell: Cell, command: Sequence[str], say: Callable[[str], None]) -> int:
        job = self.job(cell, self.prepare(cell))
        self.prove_software(cell, job.stack)
        if job.stack.machine.quirk.expected:  # The command runs without a record, and so without a probe.
            idle = dataclasses.replace(job, command=["/bin/sh", "-c", ":"])
            proof.prove_launch(job.stack, supervise(self.engine, self.workspace, idle).probe)
        self.layers.progress.end()
        if job.stack.mask_reason:
            say(f"QEMU is used: {job.stack.mask_reason}")
        say(f"In {cell.id}. The reproducer is: {shlex.join(job.command)}")
        return open_shell(self.engine, self.workspace, dataclasses.replace(job, command=command))

    def run(self, cell: Cell, folder: Path) -> CellResult:
        """Run the cell or reuse its stored result, and leave its output and crash files in `folder`."""
        result = self._run_or_reuse(cell, folder)
        too_rich = self.project.cpu_files.why_a_pass_proves_nothing(cell.machine.cpu.name)
        if too_rich and not cell.is_inspected and result.verdict in (*WORKED, Verdict.KNOWN):
            result.verdict, result.reason = Verdict.UNAVAILABLE, too_rich
        return result

    def _run_or_reuse(self, cell: Cell, folder: Path) -> CellResult:
        # The verdict is `error` until the last step says otherwise.
        result = CellResult(**dict(cell.planned()), verdict=Verdict.ERROR)
        stack, so_far = None, WorkSoFar()
        try:
            remove_tree(folder)
            folder.mkdir(parents=True)
            stack = self.prepare(cell)
            result.resolved = stack.packages
            if cell.is_inspected:  # That takes seconds, so its result is never stored.
                inspect_cell(self.layers, self.project, cell, stack, folder, result)
                return _unless_outdated(result, stack)
            key = self._key(cell)
            if stored := self._stored_result(cell, key, folder):
                return _unless_outdated(stored, stack)
            with self.layers.progress.running(cell.id):
                replay = partial(self._replay, folder=folder, result=result, so_far=so_far)
                replay_with_fallback(cell, self._give_ups(cell), folder, result, replay)
            if key and key == self._key(cell):  # The keys differ if the scenario was edited meanwhile.
                self._stored.keep(key, result, folder)
        except Cancelled:
            if so_far.has_failures:  # An earlier pass must not stand in for this cell in the next run.
                self._stored.withdraw(cell)
            if interrupted := so_far.as_cell(cell.planned()):
                raise CellInterrupted(interrupted) from None
            raise
        except UnavailableError as error:
            result.verdict, result.reason = Verdict.UNAVAILABLE, str(error)
        except (CellError, OSError) as error:
            result.verdict, result.reason = Verdict.ERROR, str(error)
            self._stored.withdraw(cell)
        return _unless_outdated(result, stack) if stack else result

    def _stored_result(self, cell: Cell, key: str | None, folder: Path) -> CellResult | None:
        """Return the stored result if it may stand in for a run, and log the decision."""
        if not self._reuse:
            why = "stored results are not used in this run"
        elif key is None:
            why = "the result of a cell with a real GPU is never stored"
        elif stored := self._stored.restore(key, folder):
            _logger.debug("Reusing the stored result of %s: its inputs are unchanged (%s)", cell.id, key)
            return stored
        else:
            why = self._stored.why_missing(cell, key)
        _logger.debug("Running %s: %s", cell.id, why)
        return None

    def _key(self, cell: Cell) -> str | None:
        """Return the key of the stored result, or None for a real GPU, whose state no key can cover."""
        stack = self.prepare(cell)
        if stack.devices:
            return None
        engine = f"{self.engine.name} {self.engine.version} {self.engine.prepare(stack.root)}"
        engine += "".join(f" {file} {file_stamp(file)}" for file in self._debug_files)
        if cell.scenario.spec.agree:
            reference = self._reference(cell)
            engine += cell_key(reference, self.prepare(reference), engine)
        return cell_key(cell, stack, engine)

    def _give_ups(self, cell: Cell) -> GiveUps | None:
        """Return what is remembered of the cell's work, or None unless QEMU can take over from its mask."""
        stack = self.prepare(cell)
        can_fall_back = stack.mask is NATIVE and cell.mask == "auto" and has_qemu(cell)
        return GiveUps(self.workspace, cell, stack) if can_fall_back else None

    def _replay(self, cell: Cell, folder: Path, result: CellResult, so_far: WorkSoFar) -> None:
        stack = self.prepare(cell)
        result.mask, result.mask_reason, result.resolved = stack.mask.name, stack.mask_reason, stack.packages
        software = self.prove_software(cell, stack)
        job, spec, known = self.job(cell, stack), cell.scenario.spec, cell.known_failures
        if (layout := cell.scenario.layout) and not known:
            job = dataclasses.replace(job, most_crashes=layout.runner.most_failures(layout.suite.args))
        goes_on = partial(is_known_limit, spec=spec, known=known)
        attempts: list[Attempt] = []
        observations = []
        for repeat in range(1, spec.repeat + 1):
            watcher = Watcher(cell.id, folder, self.layers.progress)
            watched = dataclasses.replace(job, watch=watcher.watching)
            files = folder if spec.repeat == 1 else folder / f"repeat-{repeat}"
            try:
                recording = run_to_the_end(self.engine, self.workspace, watched, goes_on, watcher.ended)
            except CutShort as stop:
                so_far.add(stop.observation, stop.observation.undiagnosed_tests.values())
                with suppress(OSError):
                    _keep_files(stop.observation, files)
                raise
            finally:
                (folder / LIVE_LOG).unlink(missing_ok=True)
            observation = recording.observation
            _keep_files(observation, files)
            result.seconds = round(result.seconds + observation.seconds, 3)
            add_excerpt(result, observation, spec)
            result.proof = proof.prove_launch(stack, recording.probe) | software
            if recording.trouble:
                note_failures_so_far(result, Evidence(observation, spec))
                so_far.add(observation, result.tests)
                raise (UnmaskableError if recording.is_unmaskable else CellError)(recording.trouble)
            so_far.add(observation, observation.undiagnosed_tests.values())
            attempt = judge_attempt(observation, spec, known, self._comparison(cell))
            attempts.append(with_leak_check_explained(attempt, Evidence(observation, spec)))
            result.repeats.append(attempt.verdict)
            observations.append(
                dataclasses.replace(observation, output=result.output, crash_files={}, starts=())
            )

        seen = (file for observation in observations for file in observation.loaded)
        add_loaded_files(result, seen, self.layers, stack, cell.scenario)
        if kernels := stack.mounted.get(paths.KERNELS):
            result.executed = executed_in(kernels, observations)
        verdict, reason, shown = judge_cell(attempts, known)
        if spec.suite and verdict in (*WORKED, Verdict.KNOWN):
            require_shipped_bytes(result)
        result.verdict, result.reason = verdict, reason
        result.tests = list(attempts[shown].tests)
        result.notes += attempts[shown].notes
        result.signal, result.diagnosis = attempts[shown].findings.signal, attempts[shown].findings.diagnosis
        result.exit_code, result.output = observations[shown].exit_code, observations[shown].output
        add_origin(result, observations[shown], stack, cell.scenario.folder)
        if result.diagnosis and result.diagnosis.stack:
            missing = (pattern for pattern, files in self.project.debug_files.items() if not files)
            result.notes += [f"No file matches {pattern}, which `debug_files` lists." for pattern in missing]

    def _reference(self, cell: Cell) -> Cell:
        return self.layers.once(("reference", cell.id, cell.mask), lambda: reference_cell(self.project, cell))

    def _comparison(self, cell: Cell) -> Comparison | None:
        agree = cell.scenario.spec.agree
        if agree is None:
            return None
        reference = self._reference(cell)

        def answer() -> Answer:
            return self.layers.once(
                ("answer", reference.id, reference.mask), lambda: self._answer_of(reference, agree)
            )

        return Comparison(agree, cell.machine.cpu.name, None if reference.id == cell.id else answer)

    def _answer_of(self, reference: Cell, agree: Agreement) -> Answer:
        """Run the reference, and hand it to QEMU as any cell if the native mask cannot run it."""
        return with_fallback(reference, self._give_ups(reference), partial(self._run_reference, agree=agree))

    def _run_reference(self, reference: Cell, agree: Agreement) -> Answer:
        stack = self.prepare(reference)
        self.prove_software(reference, stack)
        job = self.job(reference, stack)
        recording = supervise(self.engine, self.workspace, job)
        proof.prove_launch(stack, recording.probe)
        if recording.trouble and self._give_ups(reference):
            raise CellError(recording.trouble)
        attempt = judge_attempt(recording.observation, reference.scenario.spec, reference.known_failures)
        if recording.trouble or attempt.verdict is Verdict.FAIL or not attempt.reached_its_end:
            why = recording.trouble or attempt.reason
            return Answer(reference.machine.cpu.name, [], f"the reference {reference.id} failed: {why}")
        return answer_in(Output(recording.observation.output), reference.machine.cpu.name, agree)


def _keep_files(observation: Observation, folder: Path) -> None:
    """Write a run's output and crash files into the cell's folder of the reports."""
    folder.mkdir(exist_ok=True)
    files = {**observation.crash_files, "output.log": head_and_tail(observation.output, _LOG_CHARACTERS)}
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")


def _unless_outdated(result: CellResult, stack: LayerStack) -> CellResult:
    """Take back a green verdict if a layer may be out of date.

    It is done after storing, since another run may reach the registry.
    """
    doubts = [doubt for layer in stack.layers for doubt in layer.doubts]
    if doubts and result.verdict in (*WORKED, Verdict.KNOWN):
        result.reason = f"{'. '.join(doubts)}. On those files the verdict was `{result.verdict}`."
        result.verdict = Verdict.UNAVAILABLE
    result.notes += doubts
    return result


@contextmanager
def open_store(
    progress: Progress, project: Project | None = None, engine: str | None = None
) -> Iterator[LayerStore]:
    """Open the store of layers, with the versions that the project's lock file pins.

    The engine is opened only for a layer that has to run one of a system's programs.
    """
    require_supported_host()
    lock = read_lock(lock_path(project.document.path)) if project else Lock()
    with Workspace() as workspace:
        layers = LayerStore(workspace, progress)
        layers.lock = lock
        if project:
            layers.own_kernels = OwnKernels(project.matrix.kernels, project.folder)
        layers.run_in_system = partial(
            run_in_system, layers, engine, project.folder if project else Path.cwd()
        )
        yield layers


@contextmanager
def open_cell_runner(
    project: Project,
    engine: str | None,
    progress: Progress,
    reuse: bool = False,
    coverage: CoverageSetting | None = None,
) -> Iterator[CellRunner]:
    """Open a runner and its engine. With `reuse`, a stored result stands in for running a cell."""
    with (
        open_store(progress, project, engine) as layers,
        closing(open_engine(engine, layers, project.folder)) as opened,
    ):
        yield CellRunner(project, layers, opened, reuse, coverage or project.matrix.coverage)
