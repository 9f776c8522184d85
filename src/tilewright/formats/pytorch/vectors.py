"""The operators without multiply-accumulates that have a scalar form. Layers get ONNX's names for their kinds."""

import math
from functools import partial
from typing import Any, Literal

from tilewright.formats.pytorch.reading import Reading, Rule
from tilewright.workload import View, operators, vectors
from tilewright.workload.formulas import ACTIVATIONS
from tilewright.workload.graph import require
from tilewright.workload.operators import Sliding

# Formulas of the arguments, by their names in ATen's schemas.
_FORMULAS = {
    **{op.lower(): text.replace("(x", "(self") for op, (text, _) in ACTIVATIONS.items() if text == f"{op.lower()}(x)"},
    "add": "self + other * alpha",
    "sub": "self - other * alpha",
    "rsub": "other - self * alpha",
    "mul": "self * other",
    "div": "self / other",
    "pow": "pow(self, exponent)",
    "square": "self * self",
    "reciprocal": "1 / self",
    "rsqrt": "1 / sqrt(self)",
    "log1p": "log(1 + self)",
    "expm1": "exp(self) - 1",
    "maximum": "max(self, other)",
    "minimum": "min(self, other)",
    "clamp": "min(max(self, min), max)",
    "clamp_min": "max(self, min)",
    "clamp_max": "min(self, max)",
    "hardtanh": "min(max(self, min_val), max_val)",
    "where": "where(condition, self, other)",
    "masked_fill": "where(mask, value, self)",
    "addcmul": "self + tensor1 * tensor2 * value",
    "lerp": "self + weight * (end - self)",
    "leaky_relu": "max(self, 0) + min(self, 0) * negative_slope",
    "elu": "scale * (max(self, 0) + alpha * (exp(min(self, 0) * input_scale) - 1))",
    "softplus": "softplus(self * beta) / beta",
    "log_sigmoid": "-softplus(-self)",
    "threshold": "where(less(threshold, self), self, value)",
    "hardsigmoid": "min(max(self / 6 + 0.5, 0), 1)",
    "quantize_per_tensor": "quantize(input, scale, zero_point, quant_min, quant_max)",
}
_COMPARISONS = {"lt": "less(self, other)", "gt": "less(other, self)", "eq": "equal(self, other)"}
_COMPARISONS |= {"le": "1 - less(other, self)", "ge": "1 - less(self, other)", "isnan": "1 - equal(self, self)"}
_ACTIVATIONS = {"relu": "Relu", "relu6": "Clip", "hardswish": "HardSwish", "selu": "Selu", "celu": "Celu"}
_ACTIVATIONS |= {"gelu": "Gelu", "silu": "Swish", "mish": "Mish"}
_REDUCTIONS = {"sum": "row_sum(x)", "mean": vectors.MEAN, "amax": "row_max(x)", "amin": "-row_max(-x)"}


def each(value: Any, rank: int) -> list[int]:
    """PyTorch lets one number stand for all spatial dimensions."""
    values = [value] if isinstance(value, int) else list(value)
    return values * rank if len(values) == 1 else values


def _elementwise(r: Reading) -> None:
    compares = r.op in _COMPARISONS
    reads = [r.graph.stored(name) for name in r.inputs]
    require(not any(x.dtype for x in reads) if compares else r.is_real or r.op == "quantize_per_tensor")
    require(not r.given.get("rounding_mode") and not r.given.get("decimals") and (r.op != "where" or "self" in r.given))
    numbers = [name for name, value in r.given.items() if isinstance(value, View | int | float)]
    given = {"min": -math.inf, "max": math.inf, "alpha": 1.0} | r.arguments(*numbers)
    vectors.pointwise(r.graph, r.call(), (_FORMULAS | _COMPARISONS)[r.op], compares, **given)


def _activation(r: Reading) -> None:
    require(r.is_real)
    op = "FastGelu" if r.given.get("approximate") == "tanh" else _ACTIVATIONS[r.op]
    vectors.activation(r.graph, r.call(r.source), op, **r.arguments("alpha"))


def _by_channel(r: Reading, name: str, axis: int = 1) -> View | None:
    view: View | None = r.given[name]
    return view and view._replace(dims=(*view.dims, *[()] * (len(r.source.dims) - 1 - axis)))


def _prelu(r: Reading) -> None:
    vectors.pointwise(r.graph, r.call(r.source, _by_channel(r, "weight")), "max(x, 0) + min(x, 0) * y")


def _quantization(r: Reading) -> None:
    given = r.arguments("scale", "zero_point", "quant_min", "quant_max")
    if "axis" in r.given:
        scale, zero = (_by_channel(r, x, r.given["axis"] % len(r.source.dims)) for x in ("scales", "zero_points"))
        given |= {"scale": scale or 1.0, "zero_point": zero or 0.0}
    if r.op.startswith("quantize"):
        vectors.pointwise(r.graph, r.call(), _FORMULAS["quantize_per_tensor"], input=r.source, **given)
    else:
        vectors.dequantization(r.graph, r.call(r.source), given["scale"], given["zero_point"])


def _batch_norm(r: Reading) -> None:
    gain, shift, mean, variance = (_by_channel(r, x) for x in ("weight", "bias", "running_mean", "running_var"))
    require(mean and not (r.exact and r.given.get("training")))
    call = r.call(r.source, mean, variance, op="BatchNormalization")
    vectors.batch_norm(r.graph, call, gain or 1.0, shift or 0.0, r.given["eps"])


def _softmax(r: Reading) -> None:
    op, text = ("LogSoftmax", vectors.LOG_SOFTMAX) if "log" in r.op else ("Softmax", vectors.SOFTMAX)
    require(r.source.dims)
    vectors.on_rows(r.graph, r.call(r.source, op=op), [r.given["dim"]], text)


def _layer_norm(r: Reading) -> None:
    require(r.has_one_result)
    op, text = ("RMSNormalization", vectors.RMS_NORM) if "rms" in r.op else ("LayerNormalization", vectors.LAYER_NORM)
    given = {"y": r.given["weight"] or 1.0, "z": r.given.get("bias") or 0.0}
    axes = range(-len(r.given["normalized_shape"]), 0)
    epsilon = 2.0**-23 if r.given["eps"] is None else r.given["eps"]
    vectors.on_rows(r.graph, r.call(r.source, op=op), axes, text, epsilon=epsilon, **given)


def _group_norm(r: Reading) -> None:
    require(r.has_one_result and r.given.get("use_input_stats", True) and (r.given["weight"] or not r.given["bias"]))
    groups = r.given.get("num_groups") or r.given.get("group")
    op = "GroupNormalization" if groups else "InstanceNormalization"
    call = r.call(r.source, r.given["weight"], r.given["bias"], op=op)
    vectors.group_norm(r.graph, call, groups or r.source.shape[1], r.given["eps"])


def _reduction(r: Reading) -> None:
    require(r.is_real and r.source.dims and not r.graph.stored(r.source).dtype)
    call = r.call(r.source, op=f"Reduce{r.op.removeprefix('a').title()}")
    vectors.reduction(r.graph, call, r.given.get("dim") or range(len(r.source.dims)), _REDUCTIONS[r.op])


def _pooling(rank: int, reduce: Literal["sum", "max"], r: Reading) -> None:
    require(r.has_one_result)
    call, given = r.call(r.source, op="MaxPool" if reduce == "max" else "AveragePool"), r.given
    if "kernel_size" in given:
        steps = (given["kernel_size"], given["stride"] or given["kernel_size"], given.get("dilation", 1))
        sliding = Sliding(*(each(value, rank) for value in (*steps, given["padding"])))
    else:
        pairs = list(zip(r.source.shape[-rank:], r.output.shape[-rank:], strict=True))
        require(not any(size % count for size, count in pairs))  # windows of unequal sizes have no affine index
        kernel = [size // count for size, count in pairs]
        sliding = Sliding(kernel, kernel, [1] * rank, [0] * rank)
        if math.prod(kernel) == 1:
            return r.alias(r.source)
        if all(count == 1 for _, count in pairs):
            text = "row_max(x)" if reduce == "max" else vectors.MEAN
            return vectors.reduction(r.graph, call._replace(op=f"Global{call.op}"), range(-rank, 0), text)
    if reduce == "max" or given.get("divisor_override"):
        return operators.pooling(r.graph, call, sliding, reduce, 1 / (given.get("divisor_override") or 1))
    shares = operators.mean_shares(r.graph, call, sliding, sliding.padding if given.get("count_include_pad") else None)
    return operators.pooling(r.graph, call, sliding, reduce, shares)


def _concatenation(r: Reading) -> None:
    kind, axis = r.graph.tensors[r.results[0]].dtype, r.given["dim"] % len(r.output.dims)
    require(kind in ("", "int8", "uint8") and all(r.graph.tensors[name].dtype == kind for name in r.inputs))
    parts = [view for view in r.given["tensors"] if 0 not in view.shape]
    if r.op == "stack":
        parts = [view._replace(dims=(*view.dims[:axis], (), *view.dims[axis:])) for view in parts]
    vectors.concatenation(r.graph, r.call(*parts, op="Concat"), axis)


def _pad(r: Reading) -> None:
    require(r.is_real and r.given.get("mode", "constant") == "constant" and not r.given["value"])
    before = r.given["pad"][::2][::-1]
    vectors.padding(r.graph, r.call(r.source, op="Pad"), [0] * (len(r.source.dims) - len(before)) + list(before))


def _nearest(r: Reading) -> None:
    factors = [whole / part for whole, part in zip(r.output.shape, r.source.shape, strict=True)]
    require(r.is_real and all(float(x).is_integer() for x in (*factors, *(r.given.get("scale_factors") or ()))))
    repeats = vectors.repeated(r.source, list(map(int, factors)), each=True)
    vectors.pointwise(r.graph, r.call(repeats, op="Resize"), "x")


VECTORS: dict[str, Rule] = {
    **dict.fromkeys((*_FORMULAS, *_COMPARISONS), _elementwise),
    **dict.fromkeys(_ACTIVATIONS, _activation),
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(("quantize_per_channel", "dequantize_per_tensor", "dequantize_per_channel"), _quantization),
    **dict.fromkeys(
        ("batch_norm", "_native_batch_norm_legit_no_training", "_native_batch_norm_legit_functional"), _batch_norm
    ),
    **dict.fromkeys(("softmax", "_softmax", "_safe_softmax", "log_softmax", "_log_softmax"), _softmax),
    **dict.fromkeys(("layer_norm", "native_layer_norm", "rms_norm"), _layer_norm),
    **dict.fromkeys(("group_norm", "native_group_norm", "instance_norm"), _group_norm),
    **dict.fromkeys(("cat", "concat", "stack"), _concatenation),
    **dict.fromkeys(("pad", "constant_pad_nd"), _pad),
    **{f"upsample_nearest{rank}d": _nearest for rank in (1, 2, 3)},
    **{f"{x}avg_pool{n}d": partial(_pooling, n, "sum") for n in (1, 2, 3) for x in ("", "adaptive_", "_adaptive_")},
    **{f"{x}max_pool{n}d": partial(_pooling, n, "max") for n in (1, 2, 3) for x in ("", "adaptive_")},
    **{f"max_pool{n}d_with_indices": partial(_pooling, n, "max") for n in (1, 2, 3)},
    "prelu": _prelu,
}
