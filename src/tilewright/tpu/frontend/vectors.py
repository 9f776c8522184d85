"""ONNX's operators that the activation unit does. Each function returns None to leave a node to the host."""

import math

import numpy as np

from tilewright.formats.onnx.geometry import sliding_of
from tilewright.formats.onnx.nodes import Node
from tilewright.tpu.builder import BYTES
from tilewright.tpu.frontend.context import Context, Value
from tilewright.tpu.graph import View
from tilewright.tpu.isa import Function, Operator, Reduction
from tilewright.tpu.lowering import Quantized, labelled
from tilewright.tpu.numbers import Values
from tilewright.workload import builders
from tilewright.workload.builders import Shape
from tilewright.workload.operators import Sliding

OPERATORS = {
    "Add": Operator.ADD,
    "Sum": Operator.ADD,
    "Sub": Operator.SUBTRACT,
    "Mul": Operator.MULTIPLY,
    "Div": Operator.MULTIPLY,
}
# Attention masks add numbers from this size up, which would leave no code for anything else.
_MASK = 1e4


def _is_real(context: Context, name: str) -> bool:
    return bool(np.issubdtype(context.dtype(name), np.floating))


def _belongs_on_chip(context: Context, name: str) -> bool:
    """What the host has just made stays with it: a trip to the chip would only cost time and precision."""
    view = context.view(name)
    is_input = any(view.storage is x.storage for x in context.builder.model.inputs.values())
    return _is_real(context, name) and (context.on_chip(view) or (is_input and not context.quantized))


def function(context: Context, node: Node) -> View | None:
    if not _belongs_on_chip(context, node.inputs[0]) or context.is_variable(*node.inputs[1:]):
        return None
    view = context.view(node.inputs[0])
    if node.op != "Clip":
        return context.builder.activate(view, Function(node.op.lower()))
    bounds = [
        float(
            np.asarray(context.constant(node.input(place))).item()
            if node.input(place)
            else node.attributes.get(name, default)
        )
        for place, name, default in ((1, "min", -math.inf), (2, "max", math.inf))
    ]
    return context.builder.activate(view, Function.NONE, *bounds)


def binary(context: Context, node: Node) -> View | None:
    variables = [name for name in node.inputs if context.is_variable(name)]
    if len(node.inputs) != 2 or not any(_belongs_on_chip(context, name) for name in variables):
        return None
    if len(variables) == 1:
        return _with_constant(context, node, variables[0])
    views = [context.view(name) for name in variables]
    from_host = [view for name, view in zip(variables, views, strict=True) if not _belongs_on_chip(context, name)]
    statistics = any(context.quantized or view.shape != context.shape(node) for view in from_host)
    masks = node.op == "Add" and node.outputs[0] in context.scores
    return None if node.op == "Div" or statistics or masks else context.builder.elementwise(OPERATORS[node.op], *views)


def _with_constant(context: Context, node: Node, variable: str) -> View | None:
    leads = variable == node.inputs[0]
    constant: Values = np.asarray(context.constant(node.inputs[leads]), np.float32)
    if node.op == "Div":
        if not leads or not constant.all():
            return None
        constant = 1 / constant
    if not np.abs(constant).max() < _MASK:
        return None
    builder, view, operator = context.builder, context.view(variable), OPERATORS[node.op]
    affine: dict[Operator, tuple[Values | float, Values | float]] = {
        Operator.ADD: (1.0, constant),
        Operator.SUBTRACT: (1.0, -constant) if leads else (-1.0, constant),
        Operator.MULTIPLY: (constant, 0.0),
    }
    if builder.fold_affine(view, *affine[operator]):
        return view
    return builder.elementwise(operator, *(view, View.of(constant))[:: 1 if leads else -1])


def batch_normalization(context: Context, node: Node) -> View | None:
    unusual = node.output(1) or node.attributes.get("training_mode") or context.is_variable(*node.inputs[1:])
    if unusual or not _belongs_on_chip(context, node.inputs[0]):
        return None
    builder, view = context.builder, context.view(node.inputs[0])
    shape = (-1, *[1] * (len(view.shape) - 2))
    scale, shift, mean, variance = (np.asarray(context.constant(x), np.float32).reshape(shape) for x in node.inputs[1:])
    gain = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    if builder.fold_affine(view, gain, shift - mean * gain):
        return view
    return builder.add_constant(builder.elementwise(Operator.MULTIPLY, view, View.of(gain)), shift - mean * gain)


def pooling(context: Context, node: Node) -> View | None:
    builder, view, result = context.builder, context.view(node.inputs[0]), context.shape(node)
    counts_padding, dtype = node.attributes.get("count_include_pad"), context.dtype(node.inputs[0])
    rounds_up = counts_padding and node.attributes.get("ceil_mode")  # onnx's evaluator gets such a mean wrong
    real = _is_real(context, node.inputs[0]) and (context.on_chip(view) or not context.quantized or rounds_up)
    if node.output(1) or len(result) > 5 or not (real or dtype in BYTES):
        return None
    sliding = sliding_of(node, view.shape, result)
    layer = builders.pooling(
        node.name, sliding.windows(view.shape[2:], result[2:]), batch=result[0], channels=result[1]
    )
    reduction = Reduction.MAX if node.op == "MaxPool" else Reduction.SUM if counts_padding else Reduction.MEAN
    made = builder.vector(layer, [view], reduction)
    if reduction is Reduction.SUM:
        builder.producers[made.storage][0].scale = 1 / math.prod(sliding.kernel)
    made.storage.dtype = None if real else dtype
    made = builder.reshape(made, result)
    if rounds_up and (shares := _shares_within_padding(node, sliding, view.shape[2:], result[2:])).min() < 1:
        return builder.elementwise(Operator.MULTIPLY, made, View.of(1 / shares))
    return made


def _shares_within_padding(node: Node, sliding: Sliding, source: Shape, result: Shape) -> Values:
    """For each output, the share of its taps that a mean counts: a last window may reach past the padding."""
    pads, rank = node.attributes.get("pads") or (), len(source)
    shares = np.ones((), np.float32)
    if node.attributes.get("auto_pad", "").startswith("SAME"):
        return shares
    for axis, (size, count) in enumerate(zip(source, result, strict=True)):
        starts = np.arange(count)[:, None] * sliding.strides[axis]
        taps = starts + np.arange(sliding.kernel[axis]) * sliding.dilations[axis]
        shares = np.multiply.outer(shares, (taps < size + sum(pads[axis::rank])).mean(axis=1, dtype=np.float32))
    return shares


def global_pooling(context: Context, node: Node) -> View | None:
    """Of the Reduce operators only those over an image, which exporters write for global pooling."""
    view = context.view(node.inputs[0])
    rank = len(view.shape)
    axes = context.constant(node.input(1)) if node.input(1) else node.attributes.get("axes")
    over_image = "Global" in node.op or (
        rank > 3 and axes is not None and {x % rank for x in axes} == {*range(2, rank)}
    )
    if not over_image or not _belongs_on_chip(context, node.inputs[0]):
        return None
    layer = labelled(node.name, [(range(rank), view.shape)], range(2), "copy")
    made = context.builder.vector(layer, [view], Reduction.MAX if "Max" in node.op else Reduction.MEAN)
    return context.builder.reshape(made, context.shape(node))


def concatenation(context: Context, node: Node) -> View | None:
    views, dtype = [context.view(name) for name in node.inputs], context.dtype(node.outputs[0])
    variables = [name for name in node.inputs if context.is_variable(name)]
    if dtype in BYTES and any(map(context.on_chip, views)):
        return context.builder.concatenate(views, node.attributes["axis"] % len(views[0].shape), dtype)
    if all(_belongs_on_chip(context, name) for name in variables):
        return context.builder.concatenate(views, node.attributes["axis"] % len(views[0].shape), None)
    return None


def _single_scale(context: Context, node: Node, integers: str) -> tuple[float, int] | None:
    scale, zero = context.constant(node.inputs[1]), context.constant(node.input(2))
    if context.is_variable(*node.inputs[1:]) or scale is None or scale.size > 1 or context.dtype(integers) not in BYTES:
        return None
    return (float(scale.item()), 0 if zero is None else int(zero.item())) if 0 < scale.item() < math.inf else None


def quantize(context: Context, node: Node) -> View | None:
    view, encoding = context.view(node.inputs[0]), _single_scale(context, node, node.outputs[0])
    if encoding is None or not context.is_variable(node.inputs[0]) or not context.on_chip(view):
        return None
    return context.builder.quantize(view, context.dtype(node.outputs[0]), *encoding)


def dequantize(context: Context, node: Node) -> Value | None:
    stored = context[node.inputs[0]]
    if isinstance(stored, View):
        encoding = _single_scale(context, node, node.inputs[0])
        return encoding and stored._replace(scale=encoding[0], zero=encoding[1])
    if context.is_variable(*node.inputs) or node.attributes.get("block_size") or isinstance(stored, Quantized):
        return None
    shape = [1] * stored.ndim
    scales, zeros = np.asarray(context.constant(node.inputs[1]), np.float32), context.constant(node.input(2))
    if scales.size > 1:
        shape[node.attributes.get("axis", 1)] = -1
    return Quantized(stored, scales.reshape(shape), np.zeros(()) if zeros is None else zeros.reshape(shape))
