"""Our own workload file: any network as YAML, and back."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PlainValidator

from tilewright.errors import UserError, located
from tilewright.formats.documents import Source, dump_yaml
from tilewright.formats.fields import Count, Format2, Whole
from tilewright.formats.hardware_zeros import WrittenDensity
from tilewright.formats.layer_text import Writer, check_rows, read_view, statement_of, view_text
from tilewright.formats.listed import check_within, in_layer, network_of_layers
from tilewright.formats.sizes import check_sizes
from tilewright.formats.validation import Document, parsed_by, validate
from tilewright.precision import Precision
from tilewright.sparsity import Sparsity
from tilewright.units import parse_count
from tilewright.workload import (
    COPY,
    PRODUCT,
    Expr,
    Layer,
    Network,
    Opaque,
    Operand,
    Quantization,
    Role,
    Skipped,
    Tensor,
    View,
    parse_einsum,
)
from tilewright.workload.body import steps_of
from tilewright.workload.einsum import default_index
from tilewright.workload.formulas import read_formula

FORMAT = 2


def _key_of(*known: str) -> AfterValidator:
    def check(key: str) -> str:
        if key not in known:
            raise ValueError(f"the key {key} is unknown. Choose from {', '.join(known)}.")
        return key

    return AfterValidator(check)


Part = Annotated[str, _key_of("W", "I", "O")]
Width = Annotated[str, _key_of(*Precision._fields)]
Bits = Annotated[Count, Field(le=1024)]
SizeOrName = Annotated[
    int | str, PlainValidator(parsed_by(lambda x: x if str(x).isidentifier() else parse_count(x)), int | str)
]


class _Fused(Document):
    op: str
    name: str = ""
    parameters: Whole = 0
    value: str = ""


class _Layer(Document):
    name: str = ""
    op: str = "Einsum"
    einsum: str
    loops: dict[str, SizeOrName]
    extents: dict[Part, list[Count]] = Field(default_factory=dict)
    tensors: dict[Part, str] = Field(default_factory=dict)
    combine: Literal["mul"] | None = None
    bits: dict[Width, Bits] = Field(default_factory=dict)
    sparsity: dict[Part, WrittenDensity] = Field(default_factory=dict)
    repeats: SizeOrName = 1
    body: str = ""
    row: str = ""
    fused: list[_Fused] = Field(default_factory=list)
    views: dict[str, str] = Field(default_factory=dict)
    reads: list[str] = Field(default_factory=list)
    writes: list[str] = Field(default_factory=list)


class _Tensor(Document):
    shape: list[Whole]
    constant: bool = False
    cache: bool = False
    type: Annotated[str, Field(pattern=r"^(|bool|u?int(8|16|32|64)|float\w+|complex\d+|object)$")] = ""
    bits: Bits | None = None
    signed: bool = True


class _Skipped(Document):
    name: str
    op: str
    inputs: list[str] = Field(default_factory=list)
    outputs: list[str] = Field(default_factory=list)


class WorkloadFile(Document):
    format: Format2 = FORMAT
    name: str = ""
    sizes: dict[str, Count] = Field(default_factory=dict)
    inputs: list[str] | None = None
    outputs: list[str] | None = None
    feeds: dict[str, str] = Field(default_factory=dict)
    results: dict[str, str] = Field(default_factory=dict)
    layers: Annotated[list[_Layer], Field(min_length=1)]
    not_modelled: list[_Skipped] = Field(default_factory=list)
    tensors: dict[str, _Tensor] = Field(default_factory=dict)


def read_workload(data: object, source: Source, name: str, sizes: Mapping[str, int]) -> Network:
    file = validate(WorkloadFile, data, source)
    check_sizes(sizes, file.sizes, str(source))
    with located(source):
        layers = []
        for number, entry in enumerate(file.layers, start=1):
            with in_layer(label := entry.name or f"layer{number}"):
                layers.append(_layer(entry, label, {**file.sizes, **sizes}))
        skipped = [Skipped(x.name, x.op, tuple(x.inputs), tuple(x.outputs)) for x in file.not_modelled]
        tensors = {
            name: Tensor(
                tuple(x.shape),
                Role.WEIGHT if x.constant else Role.CACHE if x.cache else Role.ACTIVATION,
                Quantization(x.bits, x.signed) if x.bits else None,
                x.type,
            )
            for name, x in file.tensors.items()
        }
        network = network_of_layers(file.name or name, layers, tensors, skipped, file.inputs, file.outputs)
        feeds, results = (
            {x: read_view(text, layers[0]) for x, text in ends.items()} for ends in (file.feeds, file.results)
        )
        for view in (*feeds.values(), *results.values()):
            check_within(view, network.tensors)
        return replace(network, feeds=feeds, results=results)


def network_yaml(network: Network) -> str:
    """The text of a file that loads as the same network."""
    document = {
        "format": FORMAT,
        "name": network.name,
        "inputs": list(network.inputs),
        "outputs": list(network.outputs),
        "feeds": {name: view_text(view) for name, view in network.feeds.items()},
        "results": {name: view_text(view) for name, view in network.results.items()},
        "layers": [_layer_entry(layer) for layer in network.layers],
        "not_modelled": [
            _given(name=x.name, op=x.op, inputs=list(x.inputs), outputs=list(x.outputs)) for x in network.not_modelled
        ],
        "tensors": {name: _tensor_entry(tensor) for name, tensor in network.tensors.items()},
    }
    return dump_yaml(
        {key: value for key, value in document.items() if value or key not in ("feeds", "results", "not_modelled")}
    )


def _layer(entry: _Layer, name: str, sizes: Mapping[str, int]) -> Layer:
    def number(size: int | str) -> int:
        if isinstance(size, str) and size not in sizes:
            raise UserError(f"{size} is no number and is not under `sizes`. Add it there.")
        return sizes[size] if isinstance(size, str) else size

    loops = {loop.upper(): number(size) for loop, size in entry.loops.items()}
    if len(loops) < len(entry.loops):
        raise UserError("a loop is given twice, in upper and in lower case. Keep one.")
    layer = parse_einsum(entry.einsum, loops, name, entry.extents, sizes_key="loops")
    if unknown := [part for part in entry.tensors if part not in layer.operands]:
        raise UserError(f"its einsum has no operand {unknown[0]}. Remove it from `tensors`.")
    if unknown := [part for part in entry.sparsity if part not in layer.operands]:
        raise UserError(f"its einsum has no operand {unknown[0]}. Remove it from `sparsity`.")
    if entry.combine and not layer.is_product:
        raise UserError("`combine: mul` takes an einsum that multiplies. Remove it.")

    def named(operand: Operand) -> Operand:
        own = f"{name}/{operand.tensor}" if operand.tensor.upper() in ("W", "I", "O") else operand.tensor
        return operand._replace(tensor=entry.tensors.get(operand.name, own))

    layer = replace(
        layer,
        loops=tuple(loops.items()),
        inputs=tuple(map(named, layer.inputs)),
        output=named(layer.output),
        op=entry.op,
        body=Expr("mul", ("W", "I")) if entry.combine else layer.body,
        bits=Precision(**entry.bits),
        sparsity=Sparsity(**entry.sparsity).over(Sparsity()),
        repeats=number(entry.repeats),
    )
    return _with_formulas(layer, entry)


def _with_formulas(layer: Layer, entry: _Layer) -> Layer:
    views = {name: read_view(text, layer) for name, text in entry.views.items()}

    def viewed(operand: Operand) -> Operand:
        view = views.pop(operand.name, None)
        return operand.through(_shaped(operand.name, view, operand.extents)) if view else operand

    layer = replace(layer, inputs=tuple(map(viewed, layer.inputs)), output=viewed(layer.output), row=entry.row.upper())
    if layer.row and (layer.row,) not in (index.loops for index in layer.output.indices):
        raise UserError(f"its row, {entry.row}, is no index of its output. Name one that is.")
    if entry.body:
        layer = replace(layer, body=read_formula(entry.body, {**views, **{x.name: x.name for x in layer.inputs}}))
        check_rows(layer.body, layer.row)
        if layer.is_product and "W" not in layer.operands:
            raise UserError("its body is a mac, and its einsum has one input. Give it two.")
    for x in entry.fused:
        name = x.name or layer.name
        statement = statement_of(layer, "O'" if name == "O" else name, x.op, x.value, x.parameters, views)
        layer = replace(layer, epilogue=(*layer.epilogue, statement))
    if entry.writes:
        reads, writes = (tuple(read_view(text, layer) for text in texts) for texts in (entry.reads, entry.writes))
        return replace(layer, opaque=Opaque(reads, writes))
    if entry.reads or layer.body.function == "opaque":
        raise UserError("it is opaque, and does not say what it writes. List those views under `writes`.")
    for step in steps_of([layer.body, *(statement.value for statement in layer.epilogue)]):
        for name, view in views.items():
            if step.function != "unknown" and view in step.arguments:
                _shaped(name, view, layer.output.extents)
    return layer


def _shaped(name: str, view: View, shape: tuple[int, ...]) -> View:
    if view.shape != shape:
        raise UserError(
            f"the view {name} has the shape {list(view.shape)}, where its loops give {list(shape)}. Change one."
        )
    return view


def _layer_entry(layer: Layer) -> dict[str, object]:
    writer = Writer(layer)
    usual = {PRODUCT, Expr("add", ("W", "I"))} if layer.inputs[1:] else {COPY}
    return _given(
        name=layer.name,
        op=layer.op,
        einsum=str(layer),
        loops={loop.lower(): size for loop, size in layer.loops},
        extents={
            part: [index.extent for index in operand.indices]
            for part, operand in layer.operands.items()
            if any(index != default_index(dict(index.terms), index.offset, layer.sizes) for index in operand.indices)
        },
        tensors={
            part: operand.tensor
            for part, operand in layer.operands.items()
            if operand.tensor and part not in writer.views
        },
        bits=_given(**layer.bits._asdict()),
        sparsity=layer.sparsity.written(),
        repeats=layer.repeats if layer.repeats > 1 else None,
        body=layer.body not in usual and writer.formula(layer.body, {}),
        row=layer.row.lower(),
        fused=[_given(op=x.op, name=x.name != layer.name and x.name, value=text) for x, text in writer.statements()],
        views=writer.views,
        reads=layer.opaque and list(map(view_text, layer.reads)),
        writes=layer.opaque and list(map(view_text, layer.writes)),
    )


def _tensor_entry(tensor: Tensor) -> dict[str, object]:
    quantization = tensor.quantization._asdict() if tensor.quantization else {}
    kinds = _given(constant=tensor.constant, cache=tensor.role is Role.CACHE, type=tensor.dtype)
    return {"shape": list(tensor.shape), **kinds, **quantization}


def _given(**entries: object) -> dict[str, object]:
    return {key: value for key, value in entries.items() if value}
