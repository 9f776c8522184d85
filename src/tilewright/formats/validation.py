"""Checking a file against its schema, with errors that name the place and the fix."""

import re
from collections.abc import Callable
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, RootModel, ValidationError
from pydantic_core import ErrorDetails

from tilewright.errors import UserError, suggestion
from tilewright.formats.documents import Source

T = TypeVar("T")
ModelT = TypeVar("ModelT", bound=BaseModel)


class Document(BaseModel):
    """The base of every file's schema: unknown keys are refused."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )


def validate(model: type[ModelT], data: object, source: Source) -> ModelT:
    """Check data against a schema. The first fault becomes a UserError with the file, the place and the fix."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A newer format explains all other faults, and a misspelt key explains a missing one.
        # Of a union's alternatives, the one that got deepest is the one that was meant.
        fault = min(
            error.errors(), key=lambda x: (x["loc"] != ("format",), x["type"] != "extra_forbidden", -len(x["loc"]))
        )
        of_key = fault["type"] in ("extra_forbidden", "missing")
        place = _place(data, fault["loc"][:-1] if of_key else fault["loc"])
        raise UserError(f"{source}{place and f', at {place}'}: {_explain(fault, model)}") from error


def _place(data: object, location: tuple[int | str, ...]) -> str:
    """A path through the file. An entry of a list goes by its name, or else by its number from 1."""
    steps = []
    for step in location:
        if isinstance(data, list) and isinstance(step, int) and step < len(data):
            data = data[step]
            steps.append(str((isinstance(data, dict) and data.get("name")) or f"entry {step + 1}"))
        elif isinstance(data, dict) and step in data:
            data = data[step]
            steps.append(str(step))
    return " > ".join(steps)


def _explain(fault: ErrorDetails, model: type[BaseModel]) -> str:
    kind, location = fault["type"], fault["loc"]
    if kind == "extra_forbidden":
        return f"the key {location[-1]} is unknown. {suggestion(location[-1], _keys_at(model, location[:-1]))}"
    if kind == "missing":
        return f"{location[-1]} is missing. Add it." if isinstance(location[-1], str) else "the list is too short."
    if kind == "value_error":
        return str(fault["ctx"]["error"])
    found = {dict: "keys with values", list: "a list", type(None): "nothing"}.get(type(fault["input"]))
    found = found or repr(fault["input"])[:60]
    if kind in ("model_type", "dict_type"):
        return f"found {found}. Give keys with values, as `key: value`."
    if kind in ("list_type", "tuple_type"):
        return f"found {found}. Give a list, as `[a, b]`."
    return f"found {found}. {re.sub('^Input should', 'It should', fault['msg']).replace(' after validation', '')}."


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    def fields(models: list[type[BaseModel]]) -> dict[str, object]:
        return {field.alias or name: field.annotation for x in models for name, field in x.model_fields.items()}

    models = _models_in(model.model_fields["root"].annotation) if issubclass(model, RootModel) else [model]
    for step in location:
        models = _models_in(fields(models).get(str(step))) or models
    return list(fields(models))


def _models_in(annotation: object) -> list[type[BaseModel]]:
    if not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _models_in(argument)]


def parsed_by(parse: Callable[[Any], T]) -> Callable[[Any], T]:
    """Adapt a parser that raises UserError to a pydantic validator, so that its message gains the place."""

    def validator(value: Any) -> T:
        try:
            return parse(value)
        except UserError as error:
            raise ValueError(str(error)) from error

    return validator
