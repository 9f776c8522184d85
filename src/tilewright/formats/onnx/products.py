"""The operators that multiply and accumulate, as layers."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tilewright.errors import UserError
from tilewright.formats.onnx.geometry import sliding_of
from tilewright.formats.onnx.quantization import dequantized, quantize, spread
from tilewright.formats.onnx.reading import Reading
from tilewright.precision import MAX_BITS, Precision
from tilewright.workload import Opaque, Role, Tensor, View, attention, operators, recurrence, vectors
from tilewright.workload.formulas import applied
from tilewright.workload.graph import require
from tilewright.workload.vectors import Call

_GATES = {"LSTM": "iofg", "GRU": "zrn", "RNN": "h"}
_ACTIVATIONS = {"LSTM": [b"Sigmoid", b"Tanh", b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "RNN": [b"Tanh"]}


def _multiply(r: Reading, call: Call) -> None:
    weights, values, sums = (r.get(name, 0) for name in ("weight_size", "act_size", "output_size"))
    if weights or values or sums:  # ZigZag's attributes
        if not all(isinstance(bits, int) and 0 <= bits <= MAX_BITS for bits in (weights, values, sums)):
            raise UserError(f"{r.node} has a weight_size, act_size or output_size out of range. Give 1 to {MAX_BITS}.")
        weights = weights if any(map(r.graph.is_constant, call.inputs[:2])) else values
        call = call._replace(bits=Precision(weights, values, values, sums or min(2 * values, MAX_BITS)))
    if "Conv" in r.node.op:
        sliding = sliding_of(r.node, call.inputs[0].shape, call.output.shape, call.inputs[1].shape[2:])
        operators.convolution(r.graph, call, sliding, r.get("group", 1), r.node.op == "ConvTranspose")
    else:
        operators.matmul(r.graph, call, (r.get("transA"), r.get("transB")), (r.get("alpha", 1), r.get("beta", 1)))


def _real_product(r: Reading) -> None:
    require(not r.exact or r.is_real(r.node.outputs[0]))
    if r.node.op == "Einsum":
        operators.einsum(r.graph, r.call(), r.get("equation"))
    else:
        _multiply(r, r.call())


def _axes(r: Reading) -> tuple[int, int]:
    """The axes along which the input and the weights may have a scale and a zero point for each place."""
    return (1, 0) if "Conv" in r.node.op else (-2, -1)


def _integer_product(r: Reading) -> None:
    views = [r.input(0), r.input(1)]
    inputs = [dequantized(r, x, 1.0, spread(r, 2 + at, x.shape, _axes(r)[at], 0.0)) for at, x in enumerate(views)]
    _multiply(r, r.call()._replace(inputs=tuple(inputs)))
    r.graph.sums.add(r.node.outputs[0])


def _quantized_product(r: Reading) -> None:
    inputs = []
    for at, axis in zip((0, 3), _axes(r), strict=True):
        shape = r.input(at).shape
        inputs.append(dequantized(r, r.input(at), spread(r, at + 1, shape, axis, 1), spread(r, at + 2, shape, axis, 0)))
    if r.node.input(8):
        scale = applied("mul", *(spread(r, at, r.input(8).shape, 0, 1.0) for at in (1, 4)))
        inputs.append(dequantized(r, r.input(8), scale, 0.0))
    real = r.graph.temporary(f"{r.node.outputs[0]}/real", r.output.shape)
    _multiply(r, Call(r.node.name, r.node.op, tuple(inputs), real))
    quantize(r, Call(f"{r.node.name}/QuantizeLinear", "QuantizeLinear", (real,), r.output), 6, -2)


def _deformed_convolution(r: Reading) -> None:
    require(not r.exact)
    sampled = r.graph.temporary(f"{r.node.name}/sampled", r.input().shape)
    r.graph.opaque(f"{r.node.name}/sampling", "GridSample", Opaque(r.inputs(0, 2, 4), (sampled,)))
    _multiply(r, r.call()._replace(inputs=(sampled, *r.inputs(1, 3))))


def _attention(r: Reading) -> None:
    graph, node = r.graph, r.node
    queries = attention.by_head(graph, r.input(0), r.get("q_num_heads"))
    pair = [attention.by_head(graph, r.input(at), r.get("kv_num_heads")) for at in (1, 2)]
    cached = r.input(4).shape[2] if node.input(4) else 0
    keys = cached + pair[0].shape[2]
    masks = [mask for mask in r.inputs(3) if mask.shape[-1:] in ((keys,), ())]
    require(not r.exact or not (node.input(6) or len(masks) < len(r.inputs(3))))
    for at, (part, new) in enumerate(zip(("key", "value"), tuple(pair), strict=True)):
        if cached or node.output(1 + at):
            name = f"{node.name}/{part}_cache"
            shape = (*new.shape[:2], keys, new.shape[3])
            joined = graph.view(node.output(1 + at)) if node.output(1 + at) else graph.temporary(name, shape)
            pair[at] = attention.cached(graph, Call(name, "Concat", (*r.inputs(4 + at), new), joined))
    left, right = (size if (size := r.get(f"{x}_window_size", -1)) >= 0 else math.inf for x in ("left", "right"))
    band = attention.Band(
        keys - queries.shape[2] if node.input(6) else cached, 0 if r.get("is_causal") else -right, left
    )
    output = attention.by_head(graph, r.output, queries.shape[1])
    attention.attention(
        graph, Call(node.name, node.op, (queries, *pair, *masks), output), r.get("scale"), band, r.get("softcap")
    )
    if node.output(3) in graph.read:
        r.opaque(f"{node.name}/scores_output", only=[node.outputs[3]])


def _cells(r: Reading) -> list[recurrence.Cell]:
    source, weights, recurrent = (r.input(at).shape for at in range(3))
    if len(weights) != 3 or len(recurrent) != 3 or weights[2] != source[2] or weights[:2] != recurrent[:2]:
        raise UserError(
            f"{r.node}: weights of shapes {list(weights)} and {list(recurrent)} do not fit an input of shape "
            f"{list(source)}. Check the input's shape."
        )
    cells = []
    for way, name in enumerate([r.node.name, f"{r.node.name}/reverse"][: weights[0]]):
        own = [r.graph.picked(view, way) for view in r.inputs(1, 2, 3)]
        biases = [r.graph.picked(r.graph.reshaped(x, (2, weights[1])), half) for x in own[2:] for half in (0, 1)]
        cell = recurrence.Cell(name, r.node.op, _GATES[r.node.op], own[0], own[1], tuple(biases))
        backwards = bool(way) or r.get("direction") == "reverse"
        cells.append(cell._replace(reverse=backwards, resets_late=bool(r.get("linear_before_reset"))))
    return cells


def _recurrence(r: Reading) -> None:
    def time_first(view: View) -> View:
        return view.transposed((1, 0, 2)) if r.get("layout") else view

    graph, node, cells, source = r.graph, r.node, _cells(r), time_first(r.input())
    if not r.exact:
        gates = [recurrence.repeated(graph, cell, source) for cell in cells]
        r.opaque(f"{node.name}/cell", f"{node.op}Cell", (*gates, *r.inputs(5, 6)))
        return
    (steps, batch, _), width, usual = source.shape, cells[0].recurrent.shape[1], _ACTIVATIONS[node.op]
    if node.op == "RNN" and set(r.get("activations", ())) == {b"Relu"}:
        cells = [cell._replace(function="max(x + y, 0)") for cell in cells]
    else:
        require(r.get("activations", usual) in (usual, 2 * usual))
    require(not (node.input(7) or r.get("clip") or r.get("input_forget")) and set(r.numbers(4) or [steps]) == {steps})
    shape = (len(cells), batch, width)
    zeros = graph.temporary(f"{node.name}/zeros", shape, Tensor((), Role.WEIGHT, values=partial(np.zeros, shape, "f")))
    starts = [time_first(r.input(at)) if node.input(at) else zeros for at in (5, 6)[: 1 + (node.op == "LSTM")]]
    states = graph.temporary(f"{node.name}/states", (len(cells), steps, batch, width))
    ends = [
        recurrence.unrolled(graph, cell, source, tuple(graph.picked(x, way) for x in starts), graph.picked(states, way))
        for way, cell in enumerate(cells)
    ]
    if node.output(0):
        r.alias(states.transposed((2, 1, 0, 3) if r.get("layout") else (1, 0, 2, 3)))
    for name, views in zip(node.outputs[1:], zip(*ends, strict=True), strict=False):
        if name:
            parts = tuple(time_first(view.broadcast((1, batch, width))) for view in views)
            vectors.concatenation(
                graph, Call(f"{node.name}/last", "Concat", parts, graph.view(name)), r.get("layout", 0)
            )


PRODUCTS: dict[str, Callable[[Reading], None]] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum"), _real_product),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), _integer_product),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), _quantized_product),
    **dict.fromkeys(_GATES, _recurrence),
    "DeformConv": _deformed_convolution,
    "Attention": _attention,
}
