"""The shape of scenario.yaml."""

import re
import signal
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, PlainValidator, model_validator

from hwmatrix.axes.cpu import CPU_AXIS
from hwmatrix.axes.own import declared_axes, fill_placeholders
from hwmatrix.base.document import ErrorAt, OneOrMany, Section
from hwmatrix.base.text import join_words, unknown_name
from hwmatrix.config.known_axes import known_axes
from hwmatrix.config.matrix import FormatVersion
from hwmatrix.config.selector import Conditions, Narrowing, Selector, Values
from hwmatrix.isa.features import parse_feature
from hwmatrix.results import Kind
from hwmatrix.runtimes.registry import suite_runners
from hwmatrix.runtimes.reproducer import SuiteFilter


def _one_of(what: str, valid: Collection[str]) -> Callable[[str], str]:
    def check(text: str) -> str:
        if text.lower() not in valid:
            raise ValueError(unknown_name(what, text, valid))
        return text.lower()

    return check


def _all_axes() -> list[str]:
    return [*known_axes(), *declared_axes()]


def _parse_axis(text: str) -> str:
    return text if text in declared_axes() else _one_of("axis", _all_axes())(text)


def _parse_runner(text: str) -> str:
    return _one_of("runner", suite_runners())(text)


def _parse_signal(text: str) -> str:
    """Return the signal's usual name. `SIGILL`, `sigill`, `ILL` and `4` all give `SIGILL`."""
    names = {str(number.value): number.name for number in signal.Signals}
    name = names.get(text) or "SIG" + text.upper().removeprefix("SIG")
    valid = {*names.values(), "SIGBUS", "SIGTRAP", "SIGSYS", "SIGKILL"}  # `plan` also runs on Windows.
    if name not in valid:
        raise ValueError(unknown_name("signal", text, valid))
    return name


def _parse_child_signal(text: str) -> str:
    if (name := _parse_signal(text)) == "SIGILL":
        raise ValueError(
            "SIGILL cannot be allowed, since it is how a missing CPU feature shows. If the cell is meant to"
            " die of it, add a `known` entry with `signal: SIGILL`"
        )
    return name


def _compile(pattern: object) -> re.Pattern[str]:
    if not isinstance(pattern, str) or not pattern:
        raise ValueError("a pattern must be text, and not empty; put it in quotes")
    try:
        return re.compile(pattern, re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"'{pattern}' is not a regular expression: {error}") from None


def _check_argument(text: str) -> str:
    if "\0" in text:
        raise ValueError("a NUL character cannot be passed to a program")
    return text


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"[^=\0\s]+", name):
        raise ValueError(f"'{name}' cannot name an environment variable")
    return name


def _parse_run(run: object) -> str | list[str]:
    words = run if isinstance(run, list) else [run]
    if not words or not all(isinstance(word, str) for word in words):
        raise ValueError("`run` is a .java, .py, .js or .sh file, or a command as a list of words")
    checked = [_check_argument(str(word)) for word in words]
    return checked if isinstance(run, list) else checked[0]


Pattern = Annotated[re.Pattern[str], PlainValidator(_compile, json_schema_input_type=str)]
Argument = Annotated[
    str, BeforeValidator(lambda text: "" if text is None else text), AfterValidator(_check_argument)
]


class Expectation(Section, frozen=True):
    output: OneOrMany[Pattern] = []
    not_output: OneOrMany[Pattern] = []


class KnownFailure(Section, frozen=True):
    when: OneOrMany[Selector] = []
    signal: OneOrMany[Annotated[str, AfterValidator(_parse_signal)]] = []
    exit_code: OneOrMany[Annotated[int, Field(ge=0, le=255)]] = []
    output: OneOrMany[Pattern] = []
    kind: OneOrMany[Annotated[str, AfterValidator(_one_of("kind", list(Kind)))]] = []
    library: OneOrMany[Annotated[str, Field(min_length=1)]] = []
    feature: OneOrMany[Annotated[str, AfterValidator(parse_feature)]] = []
    tests: OneOrMany[Annotated[str, Field(min_length=1)]] = []
    intermittent: bool = False
    reason: str = ""

    @model_validator(mode="after")
    def _has_a_signature(self) -> Self:
        if not (self.has_diagnosis or self.exit_code or self.output or self.tests):
            raise ValueError(
                "a known failure needs a signature: `signal`, `exit_code`, `output`, `kind`, `library`,"
                " `feature` or `tests`. Without one, any failure would pass for it"
            )
        return self

    @property
    def has_diagnosis(self) -> bool:
        """Whether the entry names a cause, and not only an exit code, some output or a test."""
        return bool(self.signal or self.kind or self.library or self.feature)

    def applies_to(self, values: Values) -> bool:
        return not self.when or any(selector.matches(values) for selector in self.when)


class Agreement(Section, frozen=True):
    output: Pattern | None = None
    tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    reference: Annotated[str, AfterValidator(CPU_AXIS.canonical)] | None = None


def _parse_switch(written: object) -> object:
    """Read `true` as a section left at its defaults, and `false` as no section."""
    return {"true": {}, "false": None}.get(written.lower(), written) if isinstance(written, str) else written


def _require_words(written: object) -> object:
    if not isinstance(written, list):
        raise ValueError("write the command as a list of words, such as [sh, run-tests.sh]")
    return written


class Suite(Section, frozen=True):
    runner: Annotated[str, AfterValidator(_parse_runner)]
    paths: Annotated[OneOrMany[Argument], Field(min_length=1)] = []
    command: Annotated[list[Argument], BeforeValidator(_require_words), Field(min_length=1)] = []
    results: Annotated[OneOrMany[Annotated[Argument, Field(min_length=1)]], Field(min_length=1)] = []
    args: OneOrMany[Argument] = []
    min_passed: Annotated[int, Field(ge=1)] = 1
    project: Argument = ""
    working_folder: Argument = ""
    files: OneOrMany[Argument] = []
    leave_out: OneOrMany[Argument] = []
    classes: OneOrMany[Annotated[Argument, Field(min_length=1)]] = []
    exclude_classes: OneOrMany[Annotated[Argument, Field(min_length=1)]] = []
    tags: OneOrMany[Annotated[Argument, Field(min_length=1)]] = []
    exclude_tags: OneOrMany[Annotated[Argument, Field(min_length=1)]] = []

    @model_validator(mode="after")
    def _has_its_runners_keys(self) -> Self:
        runners = suite_runners()
        runner = runners[self.runner]
        for key in runner.needed_keys:
            if not getattr(self, key):
                raise ValueError(f"the key '{key}' is required")
        for key in type(self).model_fields:
            takers = [
                name for name, each in runners.items() if key in (*each.needed_keys, *each.optional_keys)
            ]
            if takers and self.runner not in takers and getattr(self, key):
                is_filter = key in SuiteFilter._fields
                advice = "choose its tests with `args`" if is_filter else f"it is for {join_words(takers)}"
                raise ErrorAt([key], f"{self.runner} does not take `{key}`; {advice}")
        return self


class Limits(Section, frozen=True):
    memory: Annotated[ByteSize, Field(ge=32 << 20, le=1 << 50)] = ByteSize(4 << 30)
    processes: Annotated[int, Field(ge=1, le=100_000)] = 1024
    output: Annotated[ByteSize, Field(ge=4096, le=1 << 40)] = ByteSize(128 << 20)


class ScenarioFile(Narrowing, frozen=True):
    version: FormatVersion = 1
    title: str | None = None
    source: str | None = None
    frameworks: Conditions
    run: Annotated[str | list[str], PlainValidator(_parse_run, json_schema_input_type=str | list[str])] = []
    suite: Suite | None = None
    inspect: Annotated[str, AfterValidator(_one_of("thing to inspect", ["gpu"]))] | None = None
    axes: OneOrMany[Annotated[str, AfterValidator(_parse_axis)]] = Field(default_factory=_all_axes)
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 300
    limits: Limits = Limits()
    env: dict[Annotated[str, AfterValidator(_check_variable)], Argument] = {}
    repeat: Annotated[int, Field(ge=1, le=10_000)] = 1
    expect: Expectation = Expectation()
    agree: Annotated[Agreement | None, BeforeValidator(_parse_switch)] = None
    cuda_errors: dict[
        Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Annotated[int, Field(ge=1, le=99_999)]
    ] = {}
    allow_child_signals: OneOrMany[Annotated[str, AfterValidator(_parse_child_signal)]] = []
    known: OneOrMany[KnownFailure] = []

    @model_validator(mode="after")
    def _runs_one_thing(self) -> Self:
        if self.run and self.suite:
            raise ErrorAt(["suite"], "a scenario has `run` or `suite`, not both")
        if self.inspect:
            return self._asks_nothing_of_a_run()
        if not (self.run or self.suite):
            raise ValueError("the key 'run' is required, or else 'suite' or 'inspect'")
        for index, entry in enumerate(self.known):
            if entry.tests and not self.suite:
                raise ErrorAt(
                    ["known", index, "tests"],
                    "`tests` names tests of a `suite`, and this scenario has `run`; use `output` instead",
                )
        return self

    def _asks_nothing_of_a_run(self) -> Self:
        """Refuse the keys that an inspection would have to pass over."""
        for key in ("run", "suite", "agree", "cuda_errors"):
            if getattr(self, key):
                raise ErrorAt([key], f"a scenario with `inspect` runs nothing, so it takes no `{key}`")
        for index, entry in enumerate(self.known):
            for key in ("signal", "exit_code", "feature", "tests"):
                if getattr(entry, key):
                    raise ErrorAt(
                        ["known", index, key],
                        f"an inspection has no `{key}`; name its failure by `kind`, `library` or `output`",
                    )
        return self

    @property
    def _suites_words(self) -> dict[str, list[str]]:
        return {key: getattr(self.suite, key) for key in ("args", "command") if self.suite}

    @property
    def templates(self) -> list[str]:
        """List the texts in which `{name}` stands for the value of one of the user's own axes."""
        run = [self.run] if isinstance(self.run, str) else self.run
        return [*run, *self.env.values(), *(word for words in self._suites_words.values() for word in words)]

    def with_own_values(self, values: Mapping[str, str]) -> Self:
        """Return a copy in which the templates are filled in. A value never splits a word in two."""

        def fill(text: str) -> str:
            return fill_placeholders(text, values)

        run = fill(self.run) if isinstance(self.run, str) else list(map(fill, self.run))
        env = {name: fill(text) for name, text in self.env.items()}
        words = {key: list(map(fill, written)) for key, written in self._suites_words.items()}
        suite = self.suite and self.suite.model_copy(update=words)
        return self.model_copy(update={"run": run, "env": env, "suite": suite})
