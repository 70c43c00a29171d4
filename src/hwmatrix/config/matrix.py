"""The shape of matrix.yaml."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from hwmatrix.axes.framework import FRAMEWORK_NAME, parse_framework
from hwmatrix.axes.machine import MACHINE_AXIS, NO_MACHINE, parse_machine_name
from hwmatrix.axes.own import parse_own_value, spell_values
from hwmatrix.base.document import ErrorAt, Location, OneOrMany, Section
from hwmatrix.base.text import unknown_name
from hwmatrix.config.extensible import Extensible
from hwmatrix.config.known_axes import known_axes, undeclared_axes
from hwmatrix.config.named_machines import (
    NamedMachine,
    built_in_names,
    find_machine,
    machine_axes,
    refuse_machine_name,
    with_defaults,
)
from hwmatrix.config.recipe import Recipe
from hwmatrix.config.selector import Narrowing, Selector
from hwmatrix.errors import NotPublishedError
from hwmatrix.isa.arch import Arch
from hwmatrix.results import DEFAULT_COVERAGE, DEFAULT_MASK, CoverageSetting, MaskSetting

MAX_OWN_AXES = 16

KernelKind = Literal["4k-pages", "16k-pages", "64k-pages", "39-bit-addresses"]

_RESERVED = ("version", "scenario", "frameworks", "include", "exclude", "only", "verdict")


def _canonical(text: str, info: ValidationInfo) -> str:
    text = text.strip()
    refuse_machine_name(str(info.field_name), text)
    if info.field_name == "cpu" and info.context:
        text = info.context["cpu_files"].resolve(text)
    return known_axes()[str(info.field_name)].canonical(text)


def _check_format(version: int) -> int:
    if version != 1:
        raise ValueError(f"this hwmatrix reads version 1 of the format, not {version}; upgrade hwmatrix")
    return version


def _check_framework_name(name: str) -> str:
    if not FRAMEWORK_NAME.fullmatch(name):
        raise ValueError(f"'{name}' cannot name a framework; use letters, digits, '.', '_' and '-'")
    return name


def _check_kernel_kind(name: str) -> str:
    if name not in get_args(KernelKind):
        raise ValueError(unknown_name("kind of kernel", name, get_args(KernelKind)))
    return name


def _check_axis_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w-]{0,31}", name, re.ASCII):
        raise ValueError(
            f"'{name}' cannot name an axis; use at most 32 letters, digits, '_' and '-', with a letter first"
        )
    if name.lower() in known_axes() and not known_axes()[name.lower()].yields_to_own:
        raise ValueError(
            f"'{name}' clashes with the built-in axis '{name.lower()}'. `axes` lists only your own axes:"
            " take it out, or choose another name"
        )
    if name.lower() in _RESERVED:
        raise ValueError(
            f"'{name}' cannot name an axis, since it has a built-in meaning; choose another name"
        )
    return name


def _check_machine_name(name: str) -> str:
    if parse_machine_name(name).lower() in (NO_MACHINE, *built_in_names()):
        raise ValueError(
            f"'{name}' has a built-in meaning, so a report would mislead; give your machine another name"
        )
    return name


def _refuse_list(value: object) -> object:
    if isinstance(value, list):
        raise ValueError(
            "a machine has one value on an axis; join quirks with '+', or define a second machine"
        )
    return value


def _refuse_repeated_machines(machines: dict[str, "OwnMachine"]) -> dict[str, "OwnMachine"]:
    for index, name in enumerate(machines):
        if name.lower() in map(str.lower, list(machines)[:index]):
            raise ErrorAt([name], f"the machine '{name}' is defined twice")
    return machines


def _refuse_repeats(names: list[str]) -> list[str]:
    for index, name in enumerate(names):
        if name.lower() in map(str.lower, names[:index]):
            raise ErrorAt([index], f"the axis '{name}' is declared twice")
    return names


FormatVersion = Annotated[int, AfterValidator(_check_format)]
AxisValues = Annotated[
    OneOrMany[Annotated[str, AfterValidator(_canonical)]],
    Field(min_length=1),
]
_OwnValues = Annotated[OneOrMany[Annotated[str, AfterValidator(parse_own_value)]], Field(min_length=1)]
_OwnAxes = Annotated[
    OneOrMany[Annotated[str, AfterValidator(_check_axis_name)]],
    Field(max_length=MAX_OWN_AXES),
    AfterValidator(_refuse_repeats),
]
_KernelFiles = Annotated[OneOrMany[Annotated[str, Field(min_length=1)]], Field(min_length=1)]
_Kernels = dict[Annotated[KernelKind, BeforeValidator(_check_kernel_kind)], _KernelFiles]


class Declaration(BaseModel):
    """The key `axes` alone. It is read first, since it decides which other keys are valid."""

    axes: _OwnAxes | None = None


class OwnMachine(Extensible, frozen=True):
    """One value for each axis that the machine's name sets."""

    @classmethod
    def added_fields(cls) -> dict[str, Any]:
        value = Annotated[str, BeforeValidator(_refuse_list), AfterValidator(_canonical)]
        return dict.fromkeys(machine_axes(undeclared_axes()), (value | None, None))

    @model_validator(mode="after")
    def _sets_something(self) -> Self:
        if not self.added:
            raise ValueError("this machine sets nothing; give it a `cpu`, an `os` or a `quirk`")
        return self


_OwnMachines = Annotated[
    dict[Annotated[str, AfterValidator(_check_machine_name)], OwnMachine],
    AfterValidator(_refuse_repeated_machines),
]


class MachineList(BaseModel):
    """The keys `machines` and `kernels` alone, for commands that need no other part of the file."""

    machines: _OwnMachines | None = None
    kernels: _Kernels = {}


def named_machines(machines: Mapping[str, OwnMachine]) -> dict[str, NamedMachine]:
    """Return the user's machines by their names in lower case."""
    return {name.lower(): NamedMachine(name, with_defaults(each.added)) for name, each in machines.items()}


class Combinations(Extensible, frozen=True):
    """Values for some of the axes. It stands for every combination of them."""

    own_axes_reader = TypeAdapter(dict[str, _OwnValues])

    @classmethod
    def added_fields(cls) -> dict[str, Any]:
        return dict.fromkeys(undeclared_axes(), (AxisValues | None, None))

    @property
    def framework(self) -> list[str]:
        return list(self.added.get("framework", ()))

    def given(self) -> dict[str, list[str]]:
        return {axis: list(dict.fromkeys(values)) for axis, values in self.added.items()}


class Axes(Combinations, frozen=True):
    exclude: OneOrMany[Selector] = []
    include: OneOrMany[Combinations] = []

    @classmethod
    def added_fields(cls) -> dict[str, Any]:
        return super().added_fields() | {"framework": (AxisValues, ...)}

    def values(self) -> dict[str, list[str]]:
        return {name: [axis.default] for name, axis in known_axes().items() if axis.default} | self.given()


class Profile(Narrowing, frozen=True):
    """A named part of the matrix."""

    mask: MaskSetting | None = None


class Matrix(Section, frozen=True):
    version: FormatVersion = 1
    axes: _OwnAxes = []
    machines: _OwnMachines = {}
    frameworks: dict[Annotated[str, AfterValidator(_check_framework_name)], OneOrMany[Recipe]]
    matrix: Axes
    mask: MaskSetting = DEFAULT_MASK
    coverage: CoverageSetting = DEFAULT_COVERAGE
    debug_files: OneOrMany[Annotated[str, Field(min_length=1)]] = []
    kernels: _Kernels = Field(
        default={},
        description="The user's own Arm kernel for such cells: the path of an Image, the paths of .deb files,"
        " or the name of a Debian package.",
    )
    profiles: dict[str, Profile] = {}

    @property
    def cpus(self) -> list[str]:
        """List every value of the `cpu` axis that the file names, those under `include` too."""
        return self._listed("cpu")

    @property
    def gpus(self) -> list[str]:
        """List every value of the built-in `gpu` axis in the same way, and the listed machines' GPUs."""
        machines = (machine for block in self._blocks.values() for machine in self.machines_in(block))
        of_machines = [machine.values["gpu"] for machine in machines if "gpu" in machine.values]
        return [] if "gpu" in self.axes else [*self._listed("gpu"), *of_machines]

    @property
    def _blocks(self) -> dict[Location, Combinations]:
        """The matrix itself and each entry of `include`, by their places in the file."""
        blocks: dict[Location, Combinations] = {("matrix",): self.matrix}
        blocks.update((("matrix", "include", n), block) for n, block in enumerate(self.matrix.include))
        return blocks

    @cached_property
    def _own_machines(self) -> dict[str, NamedMachine]:
        return named_machines(self.machines)

    def machine_names(self, block: Combinations) -> list[str]:
        """List a block's values on the built-in axis `machine`, which may include `none`."""
        return [] if MACHINE_AXIS.name in self.axes else block.added.get(MACHINE_AXIS.name, [])

    def machines_in(self, block: Combinations) -> list[NamedMachine]:
        names = (name for name in self.machine_names(block) if name != NO_MACHINE)
        return list(dict.fromkeys(find_machine(name, self._own_machines) for name in names))

    def machine_of(self, values: Mapping[str, str]) -> NamedMachine | None:
        """Return the named machine of a cell with these values, if it has one."""
        if MACHINE_AXIS.name not in values or MACHINE_AXIS.name in self.axes:
            return None
        return find_machine(values[MACHINE_AXIS.name], self._own_machines)

    def _listed(self, axis: str) -> list[str]:
        return [value for block in (self.matrix, *self.matrix.include) for value in block.added.get(axis, ())]

    @model_validator(mode="after")
    def _every_own_axis_has_values(self) -> Self:
        for index, name in enumerate(self.axes):
            if name not in self.matrix.added:
                raise ErrorAt(["axes", index], f"the axis '{name}' has no values; list them under `matrix`")
        return self

    @model_validator(mode="after")
    def _every_machine_is_defined(self) -> Self:
        if self.machines and MACHINE_AXIS.name in self.axes:
            message = (
                "`machines` needs the built-in axis `machine`; give your own axis of that name another one"
            )
            raise ErrorAt(["machines"], message)
        for location, block in self._blocks.items():
            for n, name in enumerate(self.machine_names(block)):
                try:
                    if name != NO_MACHINE:
                        find_machine(name, self._own_machines)
                except ValueError as error:
                    raise ErrorAt((*location, MACHINE_AXIS.name, n), str(error)) from None
        return self

    @model_validator(mode="after")
    def _no_entry_contradicts_its_machine(self) -> Self:
        for n, block in enumerate(self.matrix.include):
            for machine in self.machines_in(block):
                for axis, value in machine.values.items():
                    if block.given().get(axis, [value]) != [value]:
                        raise ErrorAt(
                            ["matrix", "include", n, axis],
                            f"{machine.name} always has `{axis}: {value}`. Take `{axis}` out of this entry,"
                            " or define a machine of your own under `machines`",
                        )
        return self

    @model_validator(mode="after")
    def _every_version_has_a_recipe(self) -> Self:
        blocks = self._blocks.items()
        for location, block in blocks:
            for n, framework in enumerate(block.framework):
                try:
                    self.recipe(framework)
                except ValueError as error:
                    raise ErrorAt((*location, "framework", n), str(error)) from None
                if (runtime := self.recipe(framework).runtime).name in self.axes:
                    message = (
                        f"{framework} needs the built-in axis `{runtime.name}`;"
                        " give your own axis of that name another one"
                    )
                    raise ErrorAt(["axes", self.axes.index(runtime.name)], message)
        for location, block in blocks:
            for name in self.axes:
                for n, value in enumerate(block.added.get(name, ())):
                    self._check_recipes_with(name, value, (*location, name, n))
        return self

    def _check_recipes_with(self, name: str, value: str, location: Location) -> None:
        """Check the recipes again with a value filled in, since it may turn an entry into something else."""
        for recipe in itertools.chain.from_iterable(self.frameworks.values()):
            if recipe.mentions(f"{{{name}}}"):
                try:
                    for source in recipe.with_own_values({name: value}).sources:
                        source.model_validate(source.model_dump(exclude_unset=True))
                except ValidationError as invalid:
                    problem = invalid.errors()[0]["msg"].removeprefix("Value error, ")
                    raise ErrorAt(location, f"with {spell_values({name: value})}, {problem}") from None

    def split_values(self, values: Mapping[str, str]) -> tuple[Mapping[str, str], dict[str, str]]:
        """Return a cell's values on the built-in axes, and those on the user's own."""
        own = {name: values[name] for name in self.axes if name in values}
        return {name: values[name] for name in values.keys() - own.keys()} if own else values, own

    def own_combinations(self, names: Sequence[str]) -> Iterator[dict[str, str]]:
        """Yield each combination of values that the file lists for these own axes, `include` too."""
        for block in (self.matrix, *self.matrix.include):
            values = self.matrix.given() | block.given()
            for combination in itertools.product(*(values[name] for name in names)):
                yield dict(zip(names, combination, strict=True))

    def own_axes_of(self, framework: str) -> list[str]:
        """List the own axes that the recipes of a value of the `framework` axis mention."""
        recipes = self._serving(framework)
        return [name for name in self.axes if any(recipe.mentions(f"{{{name}}}") for recipe in recipes)]

    def recipe(self, framework: str) -> Recipe:
        """Return the first recipe for a value of the `framework` axis, whatever its architecture."""
        return next(self.recipes(framework))

    def recipe_for(self, framework: str, arch: Arch, values: Mapping[str, str] | None = None) -> Recipe:
        """Return the recipe for a cell. An own axis that is not among the `values` takes its first value."""
        own = next(self.own_combinations(self.own_axes_of(framework)))
        own |= {name: value for name, value in (values or {}).items() if name in own}
        for recipe in self._serving(framework):
            if recipe.arch in (None, arch.name):
                return recipe.with_own_values(own)
        raise NotPublishedError(f"no recipe of {framework} is for {arch}")

    def recipes(self, framework: str) -> Iterator[Recipe]:
        """Yield the recipes of a value of the `framework` axis, for every value of the own axes in them."""
        for values in self.own_combinations(self.own_axes_of(framework)):
            yield from (recipe.with_own_values(values) for recipe in self._serving(framework))

    def _serving(self, framework: str) -> list[Recipe]:
        """Return the recipes that serve a value of the `framework` axis, with `{version}` filled in."""
        name, version = parse_framework(framework)
        if name not in self.frameworks:
            raise ValueError(unknown_name("framework", name, self.frameworks))
        recipes = [recipe for recipe in self.frameworks[name] if recipe.serves(version)]
        if not recipes:
            ranges = "; ".join(recipe.versions for recipe in self.frameworks[name])
            raise ValueError(f"no recipe of '{name}' serves '{framework}'; its `versions` are: {ranges}")
        if version is None and recipes[0].mentions("{version}"):
            raise ValueError(f"'{name}' needs a version, as in {name}@1.2.3: its recipe uses {{version}}")
        return [recipe.filled("{version}", version or "") for recipe in recipes]
