"""The shape of matrix.yaml."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from hwmatrix.axes import AXES, CANONICAL, DEFAULTS, Axis
from hwmatrix.axes.software import FRAMEWORK_NAME, parse_framework
from hwmatrix.base.document import ErrorAt, OneOrMany, Section
from hwmatrix.base.text import unknown_name
from hwmatrix.config.recipe import Recipe
from hwmatrix.config.selector import Narrowing, Selector
from hwmatrix.errors import NotPublishedError


def _canonical(text: str, info: ValidationInfo) -> str:
    text = text.strip()
    if info.field_name == "cpu" and info.context:
        text = info.context["cpu_files"].resolve(text)
    return CANONICAL[str(info.field_name)](text)


def _check_format(version: int) -> int:
    if version != 1:
        raise ValueError(f"this hwmatrix reads version 1 of the format, not {version}; upgrade hwmatrix")
    return version


def _check_framework_name(name: str) -> str:
    if not FRAMEWORK_NAME.fullmatch(name):
        raise ValueError(f"'{name}' cannot name a framework; use letters, digits, '.', '_' and '-'")
    return name


FormatVersion = Annotated[int, AfterValidator(_check_format)]
AxisValues = Annotated[
    OneOrMany[Annotated[str, AfterValidator(_canonical)]],
    Field(min_length=1),
]


class Combinations(Section, frozen=True):
    """Every combination of these values."""

    framework: AxisValues | None = None
    cpu: AxisValues | None = None
    cuda: AxisValues | None = None
    jdk: AxisValues | None = None
    python: AxisValues | None = None
    os: AxisValues | None = None

    def given(self) -> dict[Axis, list[str]]:
        return {axis: list(dict.fromkeys(values)) for axis in AXES if (values := getattr(self, axis))}


class Axes(Combinations, frozen=True):
    framework: AxisValues
    exclude: OneOrMany[Selector] = []
    include: OneOrMany[Combinations] = []

    def values(self) -> dict[Axis, list[str]]:
        return {axis: [value] for axis, value in DEFAULTS.items()} | self.given()


class Matrix(Section, frozen=True):
    version: FormatVersion = 1
    frameworks: dict[Annotated[str, AfterValidator(_check_framework_name)], OneOrMany[Recipe]]
    matrix: Axes
    profiles: dict[str, Narrowing] = {}

    @model_validator(mode="after")
    def _every_version_has_a_recipe(self) -> Self:
        blocks: list[tuple[tuple[str | int, ...], Combinations]] = [(("matrix",), self.matrix)]
        blocks += [(("matrix", "include", n), block) for n, block in enumerate(self.matrix.include)]
        for location, block in blocks:
            for n, framework in enumerate(block.framework or ()):
                try:
                    self.recipe(framework)
                except ValueError as error:
                    raise ErrorAt((*location, "framework", n), str(error)) from None
        return self

    def recipe(self, framework: str) -> Recipe:
        """The first recipe for a value of the `framework` axis, whatever its architecture."""
        return self._recipes(framework)[0]

    def recipe_for(self, framework: str, arch: str) -> Recipe:
        for recipe in self._recipes(framework):
            if recipe.arch in (None, arch):
                return recipe
        raise NotPublishedError(f"no recipe of {framework} is for {arch}")

    def _recipes(self, framework: str) -> list[Recipe]:
        name, version = parse_framework(framework)
        if name not in self.frameworks:
            raise ValueError(unknown_name("framework", name, self.frameworks))
        recipes = [recipe for recipe in self.frameworks[name] if recipe.serves(version)]
        if not recipes:
            ranges = "; ".join(recipe.versions for recipe in self.frameworks[name])
            raise ValueError(f"no recipe of '{name}' serves '{framework}'; its `versions` are: {ranges}")
        if version is None and recipes[0].uses("{version}"):
            raise ValueError(f"'{name}' needs a version, as in {name}@1.2.3: its recipe uses {{version}}")
        return [recipe.filled("{version}", version or "") for recipe in recipes]
