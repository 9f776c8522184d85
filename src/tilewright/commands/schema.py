"""`schema`: what an editor needs to complete and check one of our files."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from tilewright.commands.arguments import checked
from tilewright.errors import UserError, suggestion
from tilewright.formats.constraints import ConstraintsFile
from tilewright.formats.documents import parse_yaml
from tilewright.formats.hardware_schema import HardwareFile
from tilewright.formats.space import SpaceFile
from tilewright.formats.workload_file import WorkloadFile
from tilewright.viewable import Viewable

_MODELS: dict[str, type[BaseModel]] = {
    "hardware": HardwareFile,
    "constraints": ConstraintsFile,
    "workload": WorkloadFile,
    "space": SpaceFile,
}


@dataclass(frozen=True)
class Schema(Viewable):
    kind: str
    content: dict[str, Any]

    def to_dict(self) -> dict[str, object]:
        return self.content

    def __str__(self) -> str:
        return json.dumps(self.content, indent=2)


class _ForEditors(GenerateJsonSchema):
    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        generated = super().model_schema(schema)
        for declaring in reversed(schema["cls"].__mro__):
            for key, description in _descriptions().get(declaring.__name__, {}).items():
                generated["properties"][key]["description"] = description
        return generated

    def field_title_should_be_set(self, schema: object) -> bool:
        return False  # it would only repeat the key

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Editors insert a default when they complete a key, and null is no help there."""
        generated = super().default_schema(schema)
        return {key: value for key, value in generated.items() if (key, value) != ("default", None)}


@cache
def _descriptions() -> Any:
    source = files("tilewright.formats") / "descriptions.yaml"
    return parse_yaml(source.read_text(encoding="utf-8"), source.name)


@checked
def schema(kind: str) -> Schema:
    """The JSON Schema of a `hardware`, `constraints`, `workload` or `space` file, from the reader's own model."""
    if kind not in _MODELS:
        raise UserError(f"No kind of file is called {kind}. {suggestion(kind, _MODELS)}")
    content = _MODELS[kind].model_json_schema(schema_generator=_ForEditors)
    return Schema(kind, {"$schema": _ForEditors.schema_dialect} | content | {"title": f"Tilewright {kind} file"})
