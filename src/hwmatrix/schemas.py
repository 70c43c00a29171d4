"""JSON Schemas of the file formats, generated from the models that read them."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from hwmatrix.commands.signoff.waivers import WaiversFile
from hwmatrix.config.extensible import Extensible
from hwmatrix.config.matrix import Matrix
from hwmatrix.config.scenario import Agreement, ScenarioFile
from hwmatrix.coverage import Coverage
from hwmatrix.results import Results
from hwmatrix.runtimes.jvm.maven import MavenArtifact

_MODELS: dict[str, type[BaseModel]] = {
    "matrix": Matrix,
    "scenario": ScenarioFile,
    "waivers": WaiversFile,
    "results": Results,
    "coverage": Coverage,
}
_SHORT_FORMS: dict[type, str] = {MavenArtifact: "string", Agreement: "boolean"}


class _AsWritten(GenerateJsonSchema):
    """Allows what users really write: `3.11` without quotes, and one value where a list belongs."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        """Allow text for a number, since a YAML 1.1 parser reads `1e-9` as text."""
        return super().float_schema(schema) | {"type": ["number", "string"]}

    def list_schema(self, schema: core_schema.ListSchema) -> JsonSchemaValue:
        many = super().list_schema(schema)
        return {"anyOf": [many, many["items"]]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return {"anyOf": [self.generate_inner(schema["schema"]), {"type": "null"}]}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        whole = super().model_schema(schema)
        if issubclass(schema["cls"], Extensible):
            model = schema["cls"].model_of_added_fields()
            added = self.resolve_ref_schema(self.generate_inner(model.__pydantic_core_schema__))
            properties = added["properties"] | whole["properties"]
            whole = added | whole | {"properties": properties, "additionalProperties": False}
            if schema["cls"].own_axes_reader:  # A schema cannot know which axes a matrix declares.
                whole["additionalProperties"] = properties["cuda"]
            whole["title"] = schema["cls"].__name__
        short = _SHORT_FORMS.get(schema["cls"]) or (None if whole.get("required") else "null")
        return whole | {"type": ["object", short]} if short else whole


def json_schema(name: str) -> dict[str, Any]:
    generator = GenerateJsonSchema if name in ("results", "coverage") else _AsWritten
    schema = {
        "$schema": generator.schema_dialect,
        **_MODELS[name].model_json_schema(schema_generator=generator),
    }
    return schema | _built_in_axes_only(schema["$defs"]) if name == "matrix" else schema


def _built_in_axes_only(definitions: dict[str, Any]) -> dict[str, Any]:
    """Return the rule that a matrix without `axes` names no axis of its own, so that a typo still shows."""

    def keys_of(section: str) -> dict[str, Any]:
        names = {"propertyNames": {"enum": list(definitions[section]["properties"])}}
        return names | {"items": names}

    selector = keys_of("Selector")
    matrix = keys_of("Axes") | {"properties": {"exclude": selector, "include": keys_of("Combinations")}}
    profiles = {"additionalProperties": {"properties": {"only": selector, "exclude": selector}}}
    return {"if": {"required": ["axes"]}, "else": {"properties": {"matrix": matrix, "profiles": profiles}}}
