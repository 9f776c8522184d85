"""Timeloop's problem files: one layer, as a shape of data spaces and an instance that gives its sizes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from pydantic import ConfigDict, Field, RootModel

from tilewright.errors import UserError, located, note, suggestion
from tilewright.formats.documents import Source
from tilewright.formats.fields import Count
from tilewright.formats.listed import network_of_layers
from tilewright.formats.timeloop.architecture import Scope
from tilewright.formats.timeloop.design import operand_named
from tilewright.formats.timeloop.files import Specification
from tilewright.formats.timeloop.sparse import read_densities
from tilewright.formats.validation import Document, validate
from tilewright.workload import Layer, Network, parse_einsum
from tilewright.workload.graph import Names


class _Shape(NamedTuple):
    """An einsum with a `{field}` for each coefficient. A size or coefficient without a default must be given."""

    einsum: str
    dimensions: tuple[str, ...]
    defaults: dict[str, int]
    spaces: Mapping[str, str] = {}  # by operand


_STEPS = dict.fromkeys(("WSTRIDE", "HSTRIDE", "WDILATION", "HDILATION"), 1)
_WINDOWS = "{HSTRIDE}*q+{HDILATION}*s,{WSTRIDE}*p+{WDILATION}*r"
_NAMED_SHAPES = {
    "cnn-layer": _Shape(f"O[n,k,q,p]+=W[k,c,s,r]*I[n,c,{_WINDOWS}]", tuple("NKCQPSR"), _STEPS),
    "gemm-abz": _Shape("O[m,n]+=W[k,n]*I[m,k]", tuple("MNK"), {}),
    "problem-base": _Shape(
        f"O[n,g,m,q,p]+=W[g,m,c,s,r]*I[n,g,c,{_WINDOWS}]", tuple("NGMCQPSR"), _STEPS | dict.fromkeys("NGMCQPSR", 1)
    ),
}
_DENSITIES = {"DENSITIES", "COMMONDENSITY"}
_INPUT_GEOMETRY = {"H", "W", "HPAD", "WPAD"}  # written by converters; Timeloop counts padding as input
_LABELS = {"version", "name", "dnn_name", "notes", "histograms"}


class _Coefficient(Document):
    name: str
    default: Count = 1


class _DataSpace(Document):
    model_config = ConfigDict(populate_by_name=True)

    name: str
    projection: list[str | list[list[str]]]
    read_write: bool = Field(default=False, alias="read-write")


class _WrittenShape(Document):
    model_config = ConfigDict(populate_by_name=True)

    name: str = ""
    dimensions: list[str]
    coefficients: list[_Coefficient] | None = None
    data_spaces: list[_DataSpace] = Field(alias="data-spaces")


def read_problems(specification: Specification) -> Network:
    """A layer for each problem. Those of a folder are not connected, as in Timeloop."""
    if not (sections := specification.all("problem")):
        raise UserError(
            f"{specification.name} has no `problem`. If it is an architecture or a mapping of Timeloop's, "
            "give it to --arch or --mapping. A language model's folder needs its config.json."
        )
    names, layers = Names(), []
    for content, source in sections:
        label = source.stem if len(sections) > 1 else specification.name
        layer, spaces = _layer(content, source, label, Scope(specification.variables()))
        name = names.take(layer.name)
        *inputs, output = (
            x._replace(tensor=f"{name}/{spaces.get(x.name, x.name)}") for x in (*layer.inputs, layer.output)
        )
        layers.append(replace(layer, name=name, inputs=tuple(inputs), output=output))
    with located(specification.name):
        return network_of_layers(specification.name, layers)


def _layer(problem: object, source: Source, name: str, variables: Scope) -> tuple[Layer, Mapping[str, str]]:
    """With the name of each operand's data space."""
    place = f"{source}, in problem"
    entries = validate(RootModel[dict[str, object]], problem, place).root
    written = entries.get("shape", "cnn-layer")
    shape = _named_shape(written, place) if isinstance(written, str) else _written_shape(written, f"{place} > shape")
    # The sizes stand under `instance`, or in old files beside `shape`.
    given = {key: value for key, value in entries.items() if key not in (*_LABELS, "shape", "instance")}
    given |= validate(RootModel[dict[str, object]], entries.get("instance", {}), f"{place} > instance").root
    with located(place):
        scope = Scope(given, variables)
        given |= {key: scope[key] for key, value in given.items() if isinstance(value, str) and key.isidentifier()}
    values = _values(given, shape, place)
    with located(source):
        sizes = {dimension: values[dimension] for dimension in shape.dimensions}
        label = str(entries.get("name") or name)
        layer = parse_einsum(shape.einsum.format_map(values), sizes, label, sizes_key="dimensions")
    operand = partial(operand_named, {space: part for part, space in shape.spaces.items()})
    layer = replace(layer, sparsity=read_densities(given, list(layer.operands), operand, place))
    return replace(layer, loops=tuple(sizes.items()), op="Conv" if layer.windows("I") else layer.op), shape.spaces


def _values(given: Mapping[str, object], shape: _Shape, place: str) -> dict[str, int]:
    known = dict.fromkeys((*shape.dimensions, *shape.defaults))
    for key in given:
        if key.upper() not in (*known, *_DENSITIES, *_INPUT_GEOMETRY):
            raise UserError(f"{place}: the key {key} is unknown. {suggestion(key, [*known, 'shape', 'instance'])}")
    numbers = validate(RootModel[dict[str, Count]], {x: given[x] for x in given if x.upper() in known}, place).root
    for key in [key for key in numbers if key.upper() in shape.defaults.keys() - set(shape.dimensions)]:
        # The example layers write HStride over their base's Hstride of 1.
        if numbers[key] == 1 and (other := next((x for x in numbers if x != key and x.upper() == key.upper()), None)):
            note(f"{other} is taken for {key}, though Timeloop goes by the exact spelling.")
            del numbers[key]
    if twice := [key for key, count in Counter(map(str.upper, numbers)).items() if count > 1]:
        raise UserError(f"{place}: {twice[0]} is given twice, in different cases. Keep one.")
    values = shape.defaults | {key.upper(): value for key, value in numbers.items()}
    if missing := [dimension for dimension in shape.dimensions if dimension not in values]:
        raise UserError(f"{place}: {', '.join(missing)} has no size. Add it under instance.")
    return values


def _named_shape(name: str, place: str) -> _Shape:
    key = name.lower().removesuffix(".yaml").replace("_", "-")
    if key not in _NAMED_SHAPES:
        raise UserError(f"{place}: the shape {name} is unknown. Name cnn-layer or gemm-ABZ, or write the shape out.")
    return _NAMED_SHAPES[key]


def _written_shape(data: object, place: str) -> _Shape:
    shape = validate(_WrittenShape, data, place)
    dimensions = tuple(map(str.upper, shape.dimensions))
    defaults = {coefficient.name.upper(): coefficient.default for coefficient in shape.coefficients or ()}
    names = [*dimensions, *defaults]
    if len(set(names)) < len(names) or not all(map(str.isidentifier, names)):
        raise UserError(f"{place}: {', '.join(names)} are not distinct names, whatever their case. Rename them.")

    def term(factors: list[str]) -> str:
        dimension, *coefficient = [factor.upper() for factor in factors] or [""]
        if dimension not in dimensions or len(coefficient) > 1 or not defaults.keys() >= set(coefficient):
            raise UserError(f"{place}: {factors} is no term. Give one of the dimensions, and perhaps a coefficient.")
        return "".join(f"{{{name}}}*" for name in coefficient) + dimension

    def tensor(part: str, space: _DataSpace) -> str:
        indices = ([[index]] if isinstance(index, str) else index for index in space.projection)
        return f"{part}[{','.join('+'.join(map(term, index)) for index in indices)}]"

    outputs = [space for space in shape.data_spaces if space.read_write]
    inputs = sorted((space for space in shape.data_spaces if not space.read_write), key=_likeness_to_weights)
    if len(outputs) != 1 or len(inputs) not in (1, 2):
        raise UserError(
            f"{place}: it has {len(inputs)} data spaces to read and {len(outputs)} to write. "
            "Give one or two to read, and one with `read-write: True`."
        )
    spaces = {part: space.name for part, space in zip("OIW", (*outputs, *inputs), strict=False)}
    return _Shape(f"{tensor('O', outputs[0])}+={'*'.join(map(tensor, 'IW', inputs))}", dimensions, defaults, spaces)


def _likeness_to_weights(space: _DataSpace) -> tuple[bool, bool, bool]:
    """By name first; then the operand with a window is the input; otherwise the first is."""
    name = space.name.lower()
    windowed = any(not isinstance(index, str) and len(index) > 1 for index in space.projection)
    return name.startswith(("w", "filter", "kernel")), not name.startswith("i"), not windowed
