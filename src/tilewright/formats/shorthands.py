"""Annotations that tell a JSON Schema how people may write a value, which is looser than the type that it becomes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler, TypeAdapter, WithJsonSchema
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, core_schema

_NUMBER = r"^\s*\+?[0-9.][0-9._]*([eE][-+]?[0-9]+)?\s*"


@dataclass(frozen=True, eq=False)
class Shorthand:
    """A shorter way to write a value. `expand` turns it into the full form and lets that pass.

    `written` is its type. Left out, it is one item in place of a list.
    """

    expand: Callable[[Any], object]
    written: Any = None

    def __get_pydantic_core_schema__(self, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self.expand, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        full = handler(schema)
        forms = full.get("anyOf", [full])
        if self.written is not None:
            return {"anyOf": [*forms, TypeAdapter(self.written).json_schema()]}
        return {"anyOf": [*forms, *(form["items"] for form in forms if "items" in form)]}


def count_schema(least: int) -> WithJsonSchema:
    """YAML 1.1, which some editors follow, reads `1e3` as text."""
    return WithJsonSchema({"type": ["integer", "string"], "minimum": least, "pattern": f"{_NUMBER}$"})


def quantity_schema(*examples: str | int) -> WithJsonSchema:
    """A number with a unit. Where 0 is among the examples it needs none."""
    with_unit = {"type": "string", "pattern": rf"{_NUMBER}[^0-9\s.,]", "examples": list(filter(None, examples))}
    return WithJsonSchema({"anyOf": [with_unit, {"const": 0}]} if 0 in examples else with_unit)
