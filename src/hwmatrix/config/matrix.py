"""The shape of matrix.yaml."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from hwmatrix.axes.framework import FRAMEWORK_NAME, parse_framework
from hwmatrix.base.document import ErrorAt, OneOrMany, Section
from hwmatrix.base.text import unknown_name
from hwmatrix.config.extensible import Extensible
from hwmatrix.config.known_axes import known_axes
from hwmatrix.config.recipe import Recipe
from hwmatrix.config.selector import Narrowing, Selector
from hwmatrix.errors import NotPublishedError
from hwmatrix.isa.arch import Arch


def _canonical(text: str, info: ValidationInfo) -> str:
    text = text.strip()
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


FormatVersion = Annotated[int, AfterValidator(_check_format)]
AxisValues = Annotated[
    OneOrMany[Annotated[str, AfterValidator(_canonical)]],
    Field(min_length=1),
]


class Combinations(Extensible, frozen=True):
    """Values for some of the axes. It stands for every combination of them."""

    @classmethod
    def added_fields(cls) -> dict[str, Any]:
        return dict.fromkeys(known_axes(), (AxisValues | None, None))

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
            for n, framework in enumerate(block.framework):
                try:
                    self.recipe(framework)
                except ValueError as error:
                    raise ErrorAt((*location, "framework", n), str(error)) from None
        return self

    def recipe(self, framework: str) -> Recipe:
        """Return the first recipe for a value of the `framework` axis, whatever its architecture."""
        return self.recipes(framework)[0]

    def recipe_for(self, framework: str, arch: Arch) -> Recipe:
        for recipe in self.recipes(framework):
            if recipe.arch in (None, arch.name):
                return recipe
        raise NotPublishedError(f"no recipe of {framework} is for {arch}")

    def recipes(self, framework: str) -> list[Recipe]:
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
