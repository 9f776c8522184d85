"""Binding the symbolic dimensions of a model's inputs to numbers."""

import re
from collections.abc import Mapping, Sequence

from onnx import ModelProto, TensorShapeProto, TypeProto, ValueInfoProto, helper

from tilewright.errors import UserError
from tilewright.formats.sizes import check_sizes

# What people and exporters call a leading dimension that is a batch, or that they did not name.
_LEADING_BATCH = re.compile(r"n|b|bs|none|\?|s\d+|unk__\d+|.*dynamic.*|.*\.0|(num_?|n_)?(samples|images)", re.I)


def bind_inputs(
    inputs: Sequence[ValueInfoProto], sizes: Mapping[str, int]
) -> tuple[dict[str, TypeProto], dict[str, int], list[str]]:
    """Each input's type with numbers for all its dimensions, the value of each symbol, and notes for the user.

    A dimension without a name is called `<input>.<axis>`. `batch` stands for whatever the model calls its batch.
    """
    dimensions = {value.name: _dimensions(value) for value in inputs}
    symbols = list(dict.fromkeys(term for dims in dimensions.values() for dim in dims for term in _symbols(dim)))
    batches = _batches(symbols, list(dimensions.values()))
    bound = dict(sizes)
    if batches and "batch" in bound and "batch" not in symbols:
        bound = dict.fromkeys(batches, bound.pop("batch")) | bound
    check_sizes(bound, symbols, "the model")
    assumed = [name for name in batches if name not in bound]
    bound |= dict.fromkeys(assumed, 1)
    if missing := [name for name in symbols if name not in bound]:
        example = ",".join(f"{name}=128" for name in missing)
        raise UserError(f"the model leaves {', '.join(missing)} open. Give each a size, like --size {example}.")
    types = {
        value.name: helper.make_tensor_type_proto(
            value.type.tensor_type.elem_type, [size_of(dim, bound) for dim in dimensions[value.name]]
        )
        for value in inputs
    }
    return types, bound, [f"Assumed a batch of 1; --size {name}=N changes that." for name in assumed]


def size_of(dimension: int | str, sizes: Mapping[str, int]) -> int | None:
    """A dimension as a number, if its symbols are bound. Exporters write sums, such as `past + 1`."""
    if isinstance(dimension, int):
        return dimension
    if any(symbol not in sizes for symbol in _symbols(dimension)):
        return None
    return sum(int(term) if term.isdecimal() else sizes[term] for term in _terms(dimension))


def written(dimension: TensorShapeProto.Dimension, unnamed: str) -> int | str:
    """A dimension's number or name. Some exporters write -1 for one that is open."""
    if dimension.HasField("dim_value") and dimension.dim_value != -1:
        return int(dimension.dim_value)
    return unnamed if dimension.dim_param.strip() in ("", "?", "None", "-1") else str(dimension.dim_param)


def _terms(dimension: str) -> list[str]:
    return [term.strip() for term in dimension.split("+")]


def _symbols(dimension: int | str) -> list[str]:
    return [term for term in _terms(dimension) if not term.isdecimal()] if isinstance(dimension, str) else []


def _dimensions(value: ValueInfoProto) -> list[int | str]:
    if not value.type.tensor_type.HasField("shape"):
        raise UserError(f"the input {value.name} is no tensor with a shape. Export the model with its inputs' shapes.")
    dimensions = [written(dim, f"{value.name}.{axis}") for axis, dim in enumerate(value.type.tensor_type.shape.dim)]
    if any(isinstance(size, int) and size < 0 for size in dimensions):
        raise UserError(f"the input {value.name} has the shape {dimensions}. Give every dimension 1 or more.")
    return dimensions


def _batches(symbols: list[str], shapes: list[list[int | str]]) -> list[str]:
    """The symbols that are called a batch; failing those, the ones that only ever lead and have no other meaning."""
    if named := [name for name in symbols if "batch" in name.lower()]:
        return named
    inner = {name for shape in shapes for dim in shape[1:] for name in _symbols(dim)}
    leading = {shape[0] for shape in shapes if len(shape) > 1}
    return [name for name in symbols if name in leading - inner and _LEADING_BATCH.fullmatch(name)]


def input_dimensions(model: ModelProto) -> dict[str, list[int | str]]:
    """Each input's sizes, with names for those that are open."""
    constants = {x.name for x in model.graph.initializer} | {x.values.name for x in model.graph.sparse_initializer}
    return {value.name: _dimensions(value) for value in model.graph.input if value.name not in constants}
