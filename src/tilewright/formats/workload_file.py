"""Our own workload file: any network as YAML, and back."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PlainValidator

from tilewright.errors import UserError, located
from tilewright.formats.documents import Source, dump_yaml
from tilewright.formats.fields import FORMAT, Count, Format, Whole
from tilewright.formats.listed import in_layer, network_of_layers
from tilewright.formats.sizes import check_sizes
from tilewright.formats.validation import Document, parsed_by, validate
from tilewright.precision import Precision
from tilewright.units import parse_count
from tilewright.workload import (
    Expr,
    Layer,
    Network,
    Operand,
    Quantization,
    Role,
    Skipped,
    Statement,
    Tensor,
    parse_einsum,
)
from tilewright.workload.einsum import default_index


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


class _Layer(Document):
    name: str = ""
    op: str = "Einsum"
    einsum: str
    loops: dict[str, SizeOrName]
    extents: dict[Part, list[Count]] = Field(default_factory=dict)
    tensors: dict[Part, str] = Field(default_factory=dict)
    combine: Literal["mul"] | None = None
    bits: dict[Width, Bits] = Field(default_factory=dict)
    repeats: SizeOrName = 1
    fused: list[_Fused] = Field(default_factory=list)


class _Tensor(Document):
    shape: list[Whole]
    constant: bool = False
    bits: Bits | None = None
    signed: bool = True


class _Skipped(Document):
    name: str
    op: str
    inputs: list[str] = Field(default_factory=list)
    outputs: list[str] = Field(default_factory=list)


class WorkloadFile(Document):
    format: Format = FORMAT
    name: str = ""
    sizes: dict[str, Count] = Field(default_factory=dict)
    inputs: list[str] | None = None
    outputs: list[str] | None = None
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
                Role.WEIGHT if x.constant else Role.ACTIVATION,
                Quantization(x.bits, x.signed) if x.bits else None,
            )
            for name, x in file.tensors.items()
        }
        return network_of_layers(file.name or name, layers, tensors, skipped, file.inputs, file.outputs)


def network_yaml(network: Network) -> str:
    """The text of a file that loads as the same network."""
    document = {
        "format": FORMAT,
        "name": network.name,
        "inputs": list(network.inputs),
        "outputs": list(network.outputs),
        "layers": [_layer_entry(layer) for layer in network.layers],
        "not_modelled": [
            _given(name=x.name, op=x.op, inputs=list(x.inputs), outputs=list(x.outputs)) for x in network.not_modelled
        ],
        "tensors": {name: _tensor_entry(tensor) for name, tensor in network.tensors.items()},
    }
    return dump_yaml({key: value for key, value in document.items() if value or key != "not_modelled"})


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
    if entry.combine and not layer.is_product:
        raise UserError("`combine: mul` takes an einsum that multiplies. Remove it.")

    def named(operand: Operand) -> Operand:
        own = f"{name}/{operand.tensor}" if operand.tensor.upper() in ("W", "I", "O") else operand.tensor
        return operand._replace(tensor=entry.tensors.get(operand.name, own))

    return replace(
        layer,
        loops=tuple(loops.items()),
        inputs=tuple(map(named, layer.inputs)),
        output=named(layer.output),
        op=entry.op,
        body=Expr("mul", ("W", "I")) if entry.combine else layer.body,
        bits=Precision(**entry.bits),
        repeats=number(entry.repeats),
        epilogue=tuple(Statement.standing_in(x.name or name, x.op, x.parameters) for x in entry.fused),
    )


def _layer_entry(layer: Layer) -> dict[str, object]:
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
        tensors={part: operand.tensor for part, operand in layer.operands.items() if operand.tensor},
        combine="mul" if layer.body.function == "mul" else None,
        bits=_given(**layer.bits._asdict()),
        repeats=layer.repeats if layer.repeats > 1 else None,
        fused=[_given(op=x.op, name=x.name != layer.name and x.name, parameters=x.parameters) for x in layer.epilogue],
    )


def _tensor_entry(tensor: Tensor) -> dict[str, object]:
    quantization = tensor.quantization._asdict() if tensor.quantization else {}
    return {"shape": list(tensor.shape), **_given(constant=tensor.constant), **quantization}


def _given(**entries: object) -> dict[str, object]:
    return {key: value for key, value in entries.items() if value}
