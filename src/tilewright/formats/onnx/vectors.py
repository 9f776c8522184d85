"""The operators without multiply-accumulates that have a scalar form."""

import math
from collections.abc import Callable
from functools import partial

from tilewright.formats.onnx.geometry import sliding_of
from tilewright.formats.onnx.quantization import dequantize_linear, quantize_linear
from tilewright.formats.onnx.reading import Reading
from tilewright.workload import attention, operators, vectors
from tilewright.workload.formulas import ACTIVATIONS
from tilewright.workload.graph import require

_FORMULAS = {"Add": "x + y", "Sub": "x - y", "Mul": "x * y", "Div": "x / y", "Pow": "pow(x, y)"}
_FORMULAS |= {"PRelu": "max(x, 0) + min(x, 0) * y", "Where": "where(x, y, z)"}
_CHAINS = {"Sum": "x + y", "Mean": "x + y", "Max": "max(x, y)", "Min": "min(x, y)"}
_COMPARISONS = {"Less": "less(x, y)", "Greater": "less(y, x)", "Equal": "equal(x, y)", "IsNaN": "1 - equal(x, x)"}
_COMPARISONS |= {"LessOrEqual": "less(x, y) + equal(x, y)", "GreaterOrEqual": "less(y, x) + equal(x, y)"}
_REDUCTIONS = {
    **dict.fromkeys(("ReduceMean", "GlobalAveragePool"), vectors.MEAN),
    **dict.fromkeys(("ReduceMax", "GlobalMaxPool"), "row_max(x)"),
    "ReduceMin": "-row_max(-x)",
    "ReduceSum": "row_sum(x)",
    "ReduceSumSquare": "row_sum(x * x)",
    "ReduceL1": "row_sum(abs(x))",
    "ReduceL2": "sqrt(row_sum(x * x))",
    "ReduceLogSum": "log(row_sum(x))",
}
# How a result's place gives its source's, and the roundings under which that repeats each element.
_REPEATING = {"asymmetric": ("floor",)} | dict.fromkeys(
    ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"), ("round_prefer_floor", "round_prefer_ceil")
)


def _activation(r: Reading) -> None:
    op = "FastGelu" if r.get("approximate") == "tanh" else r.node.op
    require(r.is_real(r.node.inputs[0]) or (op in ("Relu", "Clip") and r.is_numeric(r.node.inputs[0])))
    attributes = {name: r.get(name, default) for name, default in ACTIVATIONS[op][1].items()}
    if op == "Clip":
        bounds = (("low", 1, "min", -math.inf), ("high", 2, "max", math.inf))
        attributes = {name: r.input(at) if r.node.input(at) else r.get(old, far) for name, at, old, far in bounds}
    vectors.activation(r.graph, r.call(0), op, **attributes)


def _elementwise(r: Reading) -> None:
    node, call = r.node, r.call()
    require(r.is_real(node.inputs[0] if node.op in _COMPARISONS else node.outputs[0]))
    if node.opset < 7 and (r.get("axis") is not None or node.op == "PRelu"):  # the second lines up from an axis
        first, second = call.inputs
        after = len(first.dims) - r.get("axis", 1) - len(second.dims)
        call = call._replace(inputs=(first, second._replace(dims=(*second.dims, *[()] * after))))
    if node.op in _CHAINS:
        vectors.chain(r.graph, call, _CHAINS[node.op], f"(x + y) / {len(call.inputs)}" * (node.op == "Mean"))
        return
    # Truth values, and a scale that is only known at run time, are not worth storing.
    varying = {view.tensor for view in call.inputs if not r.graph.is_constant(view)}
    optional = node.op in _COMPARISONS or (node.op == "Mul" and varying <= r.graph.scales)
    vectors.pointwise(r.graph, call, (_FORMULAS | _COMPARISONS)[node.op], optional)


def _batch_normalization(r: Reading) -> None:
    require(not r.get("training_mode") and not any(r.node.outputs[1:]))
    source, *views = r.inputs()
    gain, shift, *statistics = (x._replace(dims=(*x.dims, *[()] * (len(source.dims) - 1 - len(x.dims)))) for x in views)
    vectors.batch_norm(r.graph, r.call()._replace(inputs=(source, *statistics)), gain, shift, r.get("epsilon", 1e-5))


def _pooling(r: Reading) -> None:
    require(not r.node.output(1) and r.is_numeric(r.node.inputs[0]) and len(r.output.dims) <= 5)
    call = r.call()
    sliding = sliding_of(r.node, call.inputs[0].shape, call.output.shape)
    if r.node.op == "MaxPool":
        operators.pooling(r.graph, call, sliding, "max")
        return
    rank, is_same = len(sliding.kernel), r.get("auto_pad", "").startswith("SAME")
    after = [2**62] * rank if is_same else (r.get("pads") or [0] * 2 * rank)[rank:]
    shares = operators.mean_shares(r.graph, call, sliding, after if r.get("count_include_pad") else None)
    operators.pooling(r.graph, call, sliding, "sum", shares)


def _reduction(r: Reading) -> None:
    rank = len(r.input().dims)
    axes = range(2, rank) if r.node.op.startswith("Global") else r.numbers(1, "axes")
    require(r.is_real(r.node.inputs[0]) and rank and (axes or not r.get("noop_with_empty_axes")))
    vectors.reduction(r.graph, r.call(0), axes or range(rank), _REDUCTIONS[r.node.op])


def _softmax(text: str, r: Reading) -> None:
    rank = len(r.output.dims)
    axes = [r.get("axis", -1)] if r.node.opset >= 13 else range(r.get("axis", 1) % rank, rank)
    vectors.on_rows(r.graph, r.call(), axes, text)


def _layer_normalization(text: str, r: Reading) -> None:
    rank = len(r.output.dims)
    axes = range(r.get("axis", -1) % rank, rank)
    vectors.on_rows(r.graph, r.call(), axes, text, epsilon=r.get("epsilon", 1e-5), z=0.0)
    if statistics := [name for name in r.node.outputs[1:] if name in r.graph.read]:
        r.opaque(f"{r.node.name}/statistics", only=statistics)


def _group_normalization(r: Reading) -> None:
    vectors.group_norm(r.graph, r.call(), r.get("num_groups") or r.output.shape[1], r.get("epsilon", 1e-5))


def _lp_normalization(r: Reading) -> None:
    text = "x / row_sum(abs(x))" if r.get("p", 2) == 1 else "x / sqrt(row_sum(x * x))"
    vectors.on_rows(r.graph, r.call(), [r.get("axis", -1)], text)


def _rotary_embedding(r: Reading) -> None:
    graph, call, tables = r.graph, r.call(0), [r.input(1), r.input(2)]
    if r.node.input(3):
        positions = r.input(3)
        tables = [vectors.rows_of(graph, f"{r.node.name}/angles", table, positions) for table in tables]
    source, output = (attention.by_head(graph, view, r.get("num_heads")) for view in (r.input(), r.output))
    half = (r.get("rotary_embedding_dim") or source.shape[3]) // 2
    tables = [graph.sliced(view._replace(dims=(view.dims[0], (), *view.dims[1:])), 3, range(half)) for view in tables]
    vectors.rotation(graph, call._replace(inputs=(source, *tables), output=output), bool(r.get("interleaved")))


def _concat(r: Reading) -> None:
    require(r.is_numeric(r.node.outputs[0]))
    vectors.concatenation(r.graph, r.call(), r.get("axis"))


def _pad(r: Reading) -> None:
    rank, pads = len(r.output.dims), r.numbers(1, "pads", r.get("paddings"))
    require(r.get("mode", "constant") == "constant" and r.is_numeric(r.node.inputs[0]))
    require(r.numbers(2, "value", 0) in (0, [0], []))
    before = dict(zip((axis % rank for axis in r.numbers(3) or range(rank)), pads, strict=False))
    vectors.padding(r.graph, r.call(0), [before.get(axis, 0) for axis in range(rank)])


def _resize(r: Reading) -> None:
    """Repeating each element has a scalar form."""
    source, is_old = r.input(), r.node.op == "Upsample" or r.node.opset < 11
    roundings = _REPEATING.get(r.get("coordinate_transformation_mode", "half_pixel"), ())
    require(r.get("mode", "nearest") == "nearest" and r.is_numeric(r.node.inputs[0]))
    require(is_old or r.get("nearest_mode", "round_prefer_floor") in roundings)
    factors = [whole / part for whole, part in zip(r.output.shape, source.shape, strict=True)]
    require(all(float(x).is_integer() for x in (*factors, *r.numbers(1 if is_old else 2, "scales", ()))))
    repeats = vectors.repeated(source, list(map(int, factors)), each=True)
    vectors.pointwise(r.graph, r.call(0)._replace(inputs=(repeats,)), "x")


def _dynamic_quantize_linear(r: Reading) -> None:
    """The scale depends on the whole tensor, so this cannot run on a producer's results as they come."""
    r.opaque()
    r.graph.scales.add(r.node.outputs[1])


VECTORS: dict[str, Callable[[Reading], None]] = {
    **dict.fromkeys(ACTIVATIONS, _activation),
    **dict.fromkeys((*_FORMULAS, *_CHAINS, *_COMPARISONS), _elementwise),
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pooling),
    **dict.fromkeys(("InstanceNormalization", "GroupNormalization"), _group_normalization),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    "BatchNormalization": _batch_normalization,
    "Softmax": partial(_softmax, vectors.SOFTMAX),
    "LogSoftmax": partial(_softmax, vectors.LOG_SOFTMAX),
    "LayerNormalization": partial(_layer_normalization, vectors.LAYER_NORM),
    "RMSNormalization": partial(_layer_normalization, vectors.RMS_NORM),
    "LpNormalization": _lp_normalization,
    "RotaryEmbedding": _rotary_embedding,
    "Concat": _concat,
    "Pad": _pad,
    "QuantizeLinear": quantize_linear,
    "DequantizeLinear": dequantize_linear,
    "DynamicQuantizeLinear": _dynamic_quantize_linear,
}
