"""An ONNX model with its values. What the chip can do becomes its steps, and the rest is left to the host."""

import os
from collections.abc import Callable, Mapping, Set
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import ModelProto

from tilewright.errors import UserError
from tilewright.formats.onnx import kinds
from tilewright.formats.onnx.file import read_structure
from tilewright.formats.onnx.nodes import Node, malformed
from tilewright.formats.onnx.symbols import written
from tilewright.formats.onnx.trace import trace
from tilewright.tpu.builder import Builder
from tilewright.tpu.frontend import attention, products, recurrent, vectors, views
from tilewright.tpu.frontend.context import Context, Value
from tilewright.tpu.frontend.qlinear import expand_quantized
from tilewright.tpu.graph import Elementwise, HostStep, Model, Product, Storage, View
from tilewright.tpu.machine import Machine
from tilewright.tpu.numbers import FLOAT32

_NORMALISING = {"LayerNormalization", "RMSNormalization", "ReduceMean", "Pow"}  # the last two open them, written out
_Rule = Callable[[Context, Node], Value | list[View] | None]
# These also apply to constants, which then stay quantized.
_FOR_ANY: dict[str, _Rule] = {
    **dict.fromkeys(kinds.RESHAPES, views.reshape),
    **dict.fromkeys(("Identity", "Dropout", "Cast"), views.alias),
    "Transpose": views.transpose,
    "DequantizeLinear": vectors.dequantize,
}
_FOR_VARIABLES: dict[str, _Rule] = {
    **_FOR_ANY,
    **dict.fromkeys(("Conv", "ConvInteger", "ConvTranspose"), products.convolution),
    **dict.fromkeys(("Gemm", "MatMul", "MatMulInteger"), products.matrix_product),
    "Attention": attention.attention,
    "Einsum": products.einsum,
    **dict.fromkeys(("LSTM", "GRU", "RNN"), recurrent.recurrence),
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Clip"), vectors.function),
    **dict.fromkeys(vectors.OPERATORS, vectors.binary),
    **dict.fromkeys(("MaxPool", "AveragePool"), vectors.pooling),
    **dict.fromkeys(("GlobalMaxPool", "GlobalAveragePool", "ReduceMax", "ReduceMean"), vectors.global_pooling),
    "BatchNormalization": vectors.batch_normalization,
    "Concat": vectors.concatenation,
    "QuantizeLinear": vectors.quantize,
    "Expand": views.expand,
    "Slice": views.take_slice,
    "Split": views.split,
    "Gather": views.gather,
}


def read_with_values(path: Path) -> ModelProto:
    """onnx refuses external data that lies outside the model's folder."""
    try:
        return onnx.load(path, format="protobuf")
    except (OSError, DecodeError, ValueError, onnx.checker.ValidationError) as error:
        reason = error.strerror if isinstance(error, OSError) else str(error).strip().partition("\n")[0][:300]
        raise UserError(
            f"cannot read the model and its weights ({reason}). Check that it is whole, with any data files beside it."
        ) from error


def lacks_weights(path: Path) -> bool:
    """Whether a model names a data file that is not there, as those do that are passed round for their shapes."""
    tensors = read_structure(path).graph.initializer
    files = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return not all(os.path.lexists(path.parent / name) for name in files)


def input_dimensions(model: ModelProto) -> dict[str, list[int | str]]:
    """Each input's sizes, with names for those that are open."""
    constants = {x.name for x in model.graph.initializer}
    return {
        x.name: [written(dim, f"{x.name}.{axis}") for axis, dim in enumerate(x.type.tensor_type.shape.dim)]
        for x in model.graph.input
        if x.name not in constants
    }


def lower_model(proto: ModelProto, name: str, machine: Machine, sizes: Mapping[str, int]) -> Model:
    proto = expand_quantized(proto)
    traced, builder = trace(proto, sizes, keep_contrib=True), Builder(name, machine)
    context, model = Context(traced, builder), builder.model
    model.notes += traced.notes
    for tensor in traced.inputs:
        context[tensor] = model.inputs[tensor] = View.dense(traced.shapes.shape(tensor) or (), context.dtype(tensor))
    for node in traced.nodes:
        builder.name, builder.op = node.name, node.op
        _lower(context, node)
    for tensor in traced.outputs:
        view = context.view(tensor)
        model.outputs[tensor] = builder.converted(view, View.dense(view.shape, context.dtype(tensor)))
    if context.quantized:
        _keep_floats(builder, builder.producers.keys())
    elif machine.number.integer:
        _keep_floats(builder, _residual_stream(model))
    return model


def _lower(context: Context, node: Node) -> None:
    if node.outputs[0] in context.shapes.initializers:
        return
    if node.op in ("Shape", "Size") and (value := context.shapes.value(node.outputs[0])) is not None:
        context[node.outputs[0]] = value
        return
    rule = None if node.domain else (_FOR_VARIABLES if context.is_variable(*node.reads) else _FOR_ANY).get(node.op)
    outputs = node.outputs[:1] if node.op == "Dropout" else node.outputs  # old versions give its mask no shape
    shapes = (context.shapes.shape(name) for name in (*node.reads, *filter(None, outputs)))
    with malformed(node):
        made = rule(context, node) if rule and all(shape is not None and 0 not in shape for shape in shapes) else None
    if made is None:
        context.run_on_host(node)
        return
    for name, result in zip(node.outputs, made if isinstance(made, list) else [made], strict=False):
        if name:
            context[name] = result


def _residual_stream(model: Model) -> set[Storage]:
    """The sums that the host normalises, and their terms. A transformer's have outliers that one scale cannot span."""
    stream: set[Storage] = set()
    for step in reversed(model.steps):
        normalises = isinstance(step, HostStep) and step.op in _NORMALISING
        if normalises or (isinstance(step, Elementwise) and step.output.storage in stream):
            stream.update(view.storage for view in step.reads)
    return stream


def _keep_floats(builder: Builder, wanted: Set[Storage]) -> None:
    """Those of these tensors that the chip makes stay in float32, unless the array has to take them."""
    multiplied = {x.storage for step in builder.model.steps if isinstance(step, Product) for x in step.reads}
    for storage in (builder.producers.keys() & wanted) - multiplied:
        if storage.dtype is None:
            storage.dtype = FLOAT32.dtype
