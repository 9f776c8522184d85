"""ONNX's convolutions and matrix products on the array. Each function returns None to leave a node to the host."""

import numpy as np

from tilewright.formats.onnx.geometry import sliding_of
from tilewright.formats.onnx.nodes import Node
from tilewright.tpu.frontend.context import Context, Value
from tilewright.tpu.graph import View
from tilewright.tpu.isa import Operator
from tilewright.tpu.lowering import Quantized, labelled
from tilewright.tpu.numbers import Type
from tilewright.workload import Layer
from tilewright.workload.equations import Labels, labels_of, matmul_equation
from tilewright.workload.operators import convolution_layer


def convolution(context: Context, node: Node) -> View | None:
    source, kernel = (context.shapes.known_shape(name, node) for name in node.inputs[:2])
    result, groups, transposed = context.shape(node), node.attributes.get("group", 1), node.op == "ConvTranspose"
    sliding = sliding_of(node, source, result, kernel[2:])
    layer = convolution_layer(node.name, (source, kernel, result), sliding, groups, transposed)
    weights = context[node.inputs[1]]
    if transposed:
        by_group = groups, source[1] // groups, result[1] // groups, int(np.prod(kernel[2:]))
        if isinstance(weights, View):
            weights = context.builder.reshape(weights, by_group).transposed((0, 2, 1, 3))
        else:
            weights = np.asarray(context.constant(node.inputs[1])).reshape(by_group).swapaxes(1, 2)
    made = _multiply(context, node, layer, (context[node.inputs[0]], weights), (-1, *[1] * (len(kernel) - 1)))
    if made is None:
        return None
    made = context.builder.reshape(made, result)
    if node.op == "ConvInteger" or not node.input(2):
        return made
    return _add(context, made, node.inputs[2], (result[1], *[1] * (len(result) - 2)))


def matrix_product(context: Context, node: Node) -> View | None:
    ranks, swapped = _ranks(context, node), (node.attributes.get("transA"), node.attributes.get("transB"))
    made = _contract(context, node, *labels_of(matmul_equation(ranks, swapped), ranks))
    if made is None or node.op != "Gemm":
        return made
    context.builder.fold_affine(made, node.attributes.get("alpha", 1.0), 0.0)
    return _add(context, made, node.inputs[2], gain=node.attributes.get("beta", 1.0)) if node.input(2) else made


def einsum(context: Context, node: Node) -> View | None:
    if len(node.inputs) != 2 or not np.issubdtype(context.dtype(node.outputs[0]), np.floating):
        return None
    terms, result = labels_of(node.attributes["equation"], _ranks(context, node))
    return _contract(context, node, terms, result) if all(len(set(x)) == len(x) for x in (*terms, result)) else None


def _ranks(context: Context, node: Node) -> list[int]:
    return [len(context.shapes.known_shape(name, node)) for name in node.inputs[:2]]


def _contract(context: Context, node: Node, terms: list[Labels], result: Labels) -> View | None:
    """A constant is the weights, on whichever side it stands."""
    names = list(node.inputs[:2])
    if not context.is_variable(names[0]) and node.op != "MatMulInteger":
        names, terms = names[::-1], terms[::-1]
    tensors = [(labels, context.shapes.known_shape(name, node)) for labels, name in zip(terms, names, strict=True)]
    layer = labelled(node.name, tensors, result, "mac")
    return _multiply(context, node, layer, (context[names[0]], context[names[1]]))


def _multiply(
    context: Context, node: Node, layer: Layer, operands: tuple[Value, Value], zero_shape: tuple[int, ...] | None = None
) -> View | None:
    source, weights = operands
    if not isinstance(source, View):
        source = View.of(source.real if isinstance(source, Quantized) else source)
    if "Integer" in node.op:
        return _integer_product(context, node, layer, source, weights, zero_shape)
    # A quantized model that leaves a product in float means it to be exact.
    in_bytes = isinstance(weights, Quantized) or any(isinstance(x, View) and x.scale for x in (source, weights))
    if not np.issubdtype(context.dtype(node.outputs[0]), np.floating) or (context.quantized and not in_bytes):
        return None
    return context.builder.product(layer, source, weights)


def _integer_product(
    context: Context, node: Node, layer: Layer, source: View, weights: Value, zero_shape: tuple[int, ...] | None
) -> View | None:
    """The array takes one zero point for each variable operand, and one for each filter of a constant."""
    views = [source, weights]
    at_run_time: list[View | None] = [None, None]
    for place, view in enumerate(views):
        name = node.input(2 + place)
        zero = context[name] if name else np.zeros((), np.int8)
        assert not isinstance(zero, Quantized) and not isinstance(view, Quantized)
        if not isinstance(view, View) and not isinstance(zero, View):
            views[place] = Quantized(view, np.ones(()), zero.reshape(zero_shape) if zero_shape else zero)
        elif zero.size > 1:
            return None
        elif isinstance(zero, View):
            views[place], at_run_time[place] = view if isinstance(view, View) else View.of(view), zero
        else:
            assert isinstance(view, View)
            views[place] = view._replace(zero=zero.item())
    assert isinstance(views[0], View)
    made = context.builder.product(layer, views[0], views[1], zeros=at_run_time)
    made.storage.dtype = Type.INT32.dtype
    return made


def _add(context: Context, made: View, name: str, shape: tuple[int, ...] | None = None, gain: float = 1.0) -> View:
    builder = context.builder
    if (constant := context.constant(name)) is not None:
        return builder.add_constant(made, gain * constant.reshape(shape or constant.shape))
    bias = builder.reshape(context.view(name), shape) if shape else context.view(name)
    if gain != 1:
        bias = builder.elementwise(Operator.MULTIPLY, bias, View.of(np.array(gain, np.float32)))
    return builder.elementwise(Operator.ADD, made, bias)
