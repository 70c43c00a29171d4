"""An entry of `frameworks`: which packages make up a version of a framework."""

import re
from typing import Annotated, Literal, Self

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, model_validator

from hwmatrix.axes import Runtime
from hwmatrix.base.document import OneOrMany, Section
from hwmatrix.base.text import unknown_name
from hwmatrix.config.condition import parse_versions

PLACEHOLDERS = ("{version}",)


def is_local_wheel(entry: str) -> bool:
    return "://" not in entry and (entry.endswith((".whl", "*")) or entry.startswith((".", "/", "~")))


def _with_examples(text: str) -> str:
    """Fill the placeholders, so that what is around them can be checked."""
    for placeholder in re.findall(r"\{[^{}]*\}", text):
        if placeholder not in PLACEHOLDERS:
            raise ValueError(unknown_name("placeholder", placeholder, PLACEHOLDERS))
        text = text.replace(placeholder, "1")
    return text


def _check_requirement(text: str) -> str:
    example = _with_examples(text)
    try:
        if not is_local_wheel(example):
            Requirement(example)
    except InvalidRequirement:
        raise ValueError(
            f"'{text}' is neither a requirement, like numpy==2.3.5, nor a path to a .whl"
        ) from None
    return text


def _check_coordinate(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+:[\w.-]+:[\w.+,()\[\]-]+(:[\w.-]+)?", _with_examples(text), re.ASCII):
        raise ValueError(f"'{text}' is not a Maven coordinate; write group:artifact:version[:classifier]")
    return text


def _check_exclusion(text: str) -> str:
    if not re.fullmatch(r"[\w.*-]+:[\w.*-]+", text, re.ASCII):
        raise ValueError(f"'{text}' is not a Maven exclusion; write group:artifact, with * for any")
    return text


def _check_path(text: str) -> str:
    _with_examples(text)
    return text


def _check_versions(text: str) -> str:
    parse_versions(text)
    return text


class MavenArtifact(Section, frozen=True):
    artifact: Annotated[str, AfterValidator(_check_coordinate)]
    exclude: OneOrMany[Annotated[str, AfterValidator(_check_exclusion)]] = []

    @model_validator(mode="before")
    @classmethod
    def _from_coordinate(cls, data: object) -> object:
        return {"artifact": data} if isinstance(data, str) else data


class Recipe(Section, frozen=True):
    versions: Annotated[str, AfterValidator(_check_versions)] = "*"
    arch: Literal["x86_64", "aarch64"] | None = None
    pip: OneOrMany[Annotated[str, AfterValidator(_check_requirement)]] = []
    no_deps: bool = False
    maven: OneOrMany[MavenArtifact] = []
    jars: OneOrMany[Annotated[str, AfterValidator(_check_path)]] = []
    javacpp_cache: bool = False
    library_path: OneOrMany[Annotated[str, AfterValidator(_check_path)]] = []

    @model_validator(mode="after")
    def _has_one_runtime(self) -> Self:
        if ("pip" in self.model_fields_set) == bool({"maven", "jars"} & self.model_fields_set):
            raise ValueError("a framework has either `pip`, or `maven` and `jars`; `pip: []` is bare Python")
        if self.no_deps and self.runtime == "jdk":
            raise ValueError('`no_deps` is for `pip`; give a Maven artifact `exclude: "*:*"`')
        if (self.javacpp_cache or self.library_path) and self.runtime == "python":
            raise ValueError("`javacpp_cache` and `library_path` are for `maven` and `jars`")
        return self

    @property
    def runtime(self) -> Runtime:
        return "python" if "pip" in self.model_fields_set else "jdk"

    def serves(self, version: str | None) -> bool:
        return parse_versions(self.versions)(version or "")

    def uses(self, word: str) -> bool:
        texts = (*self.pip, *self.jars, *self.library_path, *(m.artifact for m in self.maven))
        return any(word in text for text in texts)

    def filled(self, placeholder: str, value: str) -> Self:
        maven = [
            m.model_copy(update={"artifact": m.artifact.replace(placeholder, value)}) for m in self.maven
        ]
        changes = {
            "pip": [entry.replace(placeholder, value) for entry in self.pip],
            "jars": [entry.replace(placeholder, value) for entry in self.jars],
            "library_path": [entry.replace(placeholder, value) for entry in self.library_path],
            "maven": maven,
        }
        return self.model_copy(update={key: changes[key] for key in self.model_fields_set & changes.keys()})
