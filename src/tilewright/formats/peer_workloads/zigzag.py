"""ZigZag's workload YAML: a list of layers, each an equation with relations between its dimensions."""

import re
from dataclasses import replace
from typing import Annotated, Literal, TypeVar

from pydantic import Field, RootModel

from tilewright.errors import UserError, located
from tilewright.formats.documents import Source
from tilewright.formats.fields import Count, Whole
from tilewright.formats.listed import in_layer, network_of_layers
from tilewright.formats.validation import Document, validate
from tilewright.precision import Precision
from tilewright.workload import COPY, Index, Layer, Network, Operand, parse_einsum
from tilewright.workload.einsum import default_index, index_terms
from tilewright.workload.graph import Names

T = TypeVar("T")
_Bits = Annotated[Whole, Field(le=1024)]


class _Precision(Document):
    W: _Bits | None = None
    I: _Bits | None = None  # noqa: E741
    O: _Bits  # noqa: E741
    O_final: _Bits


class _Layer(Document):
    id: Whole
    name: str | None = None
    operator_type: str
    equation: str
    dimension_relations: list[str] | None = None
    loop_dims: list[str]
    loop_sizes: list[Count]
    operand_precision: _Precision
    operand_source: dict[Literal["W", "I"], Whole] | None = None
    pr_loop_dims: list[str] | None = None
    pr_loop_sizes: list[Count] | None = None
    padding: list[tuple[Whole, Whole]] | None = None


def read_zigzag(data: object, source: Source, name: str) -> Network:
    entries = validate(RootModel[list[_Layer]], data, source).root
    with located(source):
        unique, names = Names(), dict[int, str]()
        for entry in entries:
            if entry.id in names:
                raise UserError(f"two layers have the id {entry.id}. Give each its own.")
            names[entry.id] = unique.take(entry.name or f"Layer{entry.id}")
        layers = []
        for entry in entries:
            with in_layer(names[entry.id]):
                layers.append(_layer(entry, names))
        return network_of_layers(name, layers)


def _layer(entry: _Layer, names: dict[int, str]) -> Layer:
    name = names[entry.id]
    sizes = _per_dimension(entry.loop_dims, entry.loop_sizes, "loop_dims", "loop_sizes")
    related = _related_indices(entry, sizes)
    tensors = {part: _tensor(entry, part, names) for part in "WIO"}
    # A related dimension is read as a loop of its own, and then gives way to its relation.
    named = {dimension.upper() for dimension in re.findall(r"\[\s*(\w+)\s*\]", entry.equation)}
    known = sizes | dict.fromkeys(related, 1)
    plain = parse_einsum(entry.equation, {x: known[x] for x in named & known.keys()}, name, sizes_key="loop_dims")

    def resolved(operand: Operand) -> Operand:
        indices = tuple(related.get("".join(index.loops), index) for index in operand.indices)
        return Operand(operand.name, indices, tensors[operand.name])

    # ZigZag has no layer of one input, so its files give pooling weights of no width.
    bits = entry.operand_precision
    pools = plain.is_product and (bits.W == 0 or bool(re.search("pool|^max$", entry.operator_type, re.I)))
    return replace(
        plain,
        loops=tuple(sizes.items()),
        inputs=tuple(resolved(operand) for operand in plain.inputs if not (pools and operand.name == "W")),
        output=resolved(plain.output),
        op=entry.operator_type,
        body=COPY if pools else plain.body,
        reduce="max" if pools and entry.operator_type.startswith("Max") else "sum",
        bits=Precision(0 if pools else bits.W or 0, bits.I or 0, bits.O_final, bits.O),
    )


def _related_indices(entry: _Layer, sizes: dict[str, int]) -> dict[str, Index]:
    """Each dimension that a relation such as `ix=2*ox+1*fx` defines."""
    padded = entry.pr_loop_dims or []
    padding = _per_dimension(padded, entry.padding, "pr_loop_dims", "padding") if entry.padding else {}
    extents = (
        _per_dimension(padded, entry.pr_loop_sizes, "pr_loop_dims", "pr_loop_sizes") if entry.pr_loop_sizes else {}
    )
    indices = {}
    for relation in entry.dimension_relations or ():
        dimension, _, expression = "".join(relation.upper().split()).partition("=")
        factors, offset = index_terms(expression) if expression else ({}, 0)
        if not factors or offset or not factors.keys() <= sizes.keys() or dimension in sizes:
            raise UserError(f'"{relation}" does not relate a new dimension to loop_dims. Write it like ix=2*ox+1*fx.')
        if dimension in indices:
            raise UserError(f"dimension_relations defines {dimension.lower()} twice. Keep one relation.")
        before, after = padding.get(dimension, (0, 0))
        index = default_index(factors, 0, sizes)
        indices[dimension] = index._replace(
            extent=extents.get(dimension, index.extent - before - after), offset=-before
        )
        if indices[dimension].extent < 1:
            raise UserError(f"{dimension} is all padding. Pad it less.")
    if unknown := [dimension for dimension in padded if dimension.upper() not in indices]:
        raise UserError(f"{unknown[0]} is in pr_loop_dims and has no relation. Add one to dimension_relations.")
    return indices


def _per_dimension(dimensions: list[str], values: list[T], keys: str, key: str) -> dict[str, T]:
    paired = dict(zip(map(str.upper, dimensions), values, strict=False))
    if not len(paired) == len(dimensions) == len(values):
        raise UserError(
            f"{keys} names {len(set(dimensions))} dimensions and {key} has {len(values)} entries. Give one each."
        )
    return paired


def _tensor(entry: _Layer, part: str, names: dict[int, str]) -> str:
    """An operand whose source is its own layer comes from outside the network."""
    source = next((layer for operand, layer in (entry.operand_source or {}).items() if operand == part), entry.id)
    if source not in names:
        raise UserError(f"{part} comes from the id {source}, which no layer has. Correct operand_source.")
    return f"{names[source]}/{part if source == entry.id else 'O'}"
