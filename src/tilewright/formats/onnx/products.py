"""The operators that multiply and accumulate, as layers."""

import math
from collections.abc import Callable

from tilewright.errors import UserError
from tilewright.formats.onnx.geometry import sliding_of
from tilewright.formats.onnx.nodes import Node
from tilewright.workload import operators
from tilewright.workload.graph import Graph
from tilewright.workload.operators import Call, Heads, Recurrence

# Where the input, the weights and the bias are among the other inputs.
_OPERANDS = {
    "DeformConv": (0, 1, 3),
    "QLinearConv": (0, 3, 8),
    "QLinearMatMul": (0, 3),
    "ConvInteger": (0, 1),
    "MatMulInteger": (0, 1),
}


def _call(node: Node) -> Call:
    inputs = tuple(filter(None, map(node.input, _OPERANDS.get(node.op, range(len(node.inputs))))))
    return Call(node.name, node.op, inputs, node.outputs[0])


def _convolution(graph: Graph, node: Node) -> None:
    call = _call(node)
    source, weights = map(graph.shape, call.inputs[:2])
    sliding = sliding_of(node, source, graph.shape(call.output), weights[2:])
    operators.convolution(graph, call, sliding, node.attributes.get("group", 1), node.op == "ConvTranspose")
    if node.op == "DeformConv":
        graph.skip(f"{node.name}/sampling", "GridSample", filter(None, map(node.input, (2, 4))))


def _matmul(graph: Graph, node: Node) -> None:
    operators.matmul(graph, _call(node), (bool(node.attributes.get("transA")), bool(node.attributes.get("transB"))))


def _einsum(graph: Graph, node: Node) -> None:
    operators.einsum(graph, _call(node), node.attributes["equation"])


def _attention(graph: Graph, node: Node) -> None:
    """Inputs are batch × heads × tokens × width, or batch × tokens × (heads · width) with the heads as attributes."""

    def by_head(position: int, attribute: str) -> tuple[int, ...]:
        shape = graph.shape(node.inputs[position])
        if len(shape) == 4:
            return shape
        return shape[0], node.attributes[attribute], shape[1], shape[2] // node.attributes[attribute]

    batch, heads, queries, key_width = by_head(0, "q_num_heads")
    _, shared, keys, _ = by_head(1, "kv_num_heads")
    value_width = by_head(2, "kv_num_heads")[3]
    cached = graph.shape(node.inputs[4])[2] if node.input(4) else 0
    operands = [node.inputs[0]]
    for part, position, width in (("key", 1, key_width), ("value", 2, value_width)):
        operand, past, present = node.inputs[position], node.input(position + 3), node.output(position)
        if past or present:
            joined = graph.declare(present or f"{node.name}/{part}s", (batch, shared, cached + keys, width))
            graph.skip(f"{node.name}/{part}_cache", "Concat", filter(None, (past, operand)), (joined,))
            operand = joined
        operands.append(operand)
    call = Call(node.name, node.op, (*operands, *filter(None, [node.input(3)])), node.outputs[0])
    operators.attention(graph, call, Heads(batch, heads, shared, queries, cached + keys, key_width, value_width))


def _recurrence(graph: Graph, node: Node) -> None:
    source, weights, recurrent = map(graph.shape, node.inputs[:3])
    steps, batch = source[1::-1] if node.attributes.get("layout") else source[:2]
    if len(weights) != 3 or len(recurrent) != 3 or weights[2] != source[2] or weights[:2] != recurrent[:2]:
        raise UserError(
            f"{node}: weights of shapes {list(weights)} and {list(recurrent)} do not fit an input of shape "
            f"{list(source)}. Check the input's shape."
        )
    directions, gates, features = weights
    biases = math.prod(graph.shape(node.inputs[3])[1:]) if node.input(3) else 0
    sizes = Recurrence(steps, batch, features, recurrent[2], gates, biases)
    names = [node.name, f"{node.name}/reverse"][:directions]
    for name in names:
        operators.recurrence(graph, Call(name, node.op, node.inputs[:2], f"{name}/gates"), sizes)
    states = [*(f"{name}/gates" for name in names), *filter(None, node.inputs[5:7])]
    graph.skip(f"{node.name}/cell", f"{node.op}Cell", states, filter(None, node.outputs))


PRODUCTS: dict[str, Callable[[Graph, Node], None]] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "DeformConv"), _convolution),
    **dict.fromkeys(("Gemm", "MatMul", "MatMulInteger", "QLinearMatMul"), _matmul),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _recurrence),
    "Einsum": _einsum,
    "Attention": _attention,
}
