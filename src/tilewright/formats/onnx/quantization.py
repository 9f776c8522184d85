"""A quantized model's scales and zero points. They are arithmetic that products and their epilogues take in."""

import math
from contextlib import suppress

from tilewright.errors import UserError
from tilewright.formats.onnx.reading import Reading
from tilewright.workload import View, vectors
from tilewright.workload.body import Argument
from tilewright.workload.graph import require
from tilewright.workload.vectors import Call

_LARGEST_FLOATS = {"float8_e4m3fn": 448.0, "float8_e4m3fnuz": 240.0, "float4_e2m1fn": 6.0}
_LARGEST_E5M2 = 57344.0


def spread(r: Reading, position: int, shape: tuple[int, ...], axis: int, default: float) -> Argument:
    """An input with a value for the whole tensor, for each place along `axis`, or for each of several axes."""
    if not r.node.input(position):
        return default
    view = r.input(position)
    if view.elements == 1:
        view = view._replace(dims=())
    elif (tensor := r.graph.stored(view)).constant and tensor.dtype and tensor.values:
        with suppress(UserError):  # zero points are mostly all the same
            if (values := tensor.values()).min() == values.max():
                return float(values.min())
    if len(view.dims) == 1:
        view = view._replace(dims=(*view.dims, *[()] * (len(shape) - 1 - axis % len(shape))))
    return r.graph.argument(view, shape)


def dequantized(r: Reading, codes: View, scale: Argument, zero: Argument) -> View:
    """An operand of a quantized product, as real numbers."""
    if (scale, zero) == (1, 0):
        return codes
    real = r.graph.temporary(f"{codes.tensor}/real", codes.shape)
    vectors.dequantization(r.graph, Call(f"{r.node.name}/real", "", (codes,), real), scale, zero)
    return real


def quantize(r: Reading, call: Call, position: int, axis: int) -> None:
    """Store the call's input with the scale at `position` and the zero point after it."""
    tensor, shape = r.graph.stored(call.output), call.output.shape
    scale, zero = spread(r, position, shape, axis, 1.0), spread(r, position + 1, shape, axis, 0.0)
    if tensor.dtype.startswith("float"):
        most = _LARGEST_FLOATS.get(tensor.dtype, _LARGEST_E5M2)
        vectors.pointwise(r.graph, call, "min(max(x / scale, -most), most)", scale=scale, most=most)
        return
    bits, signed = tensor.quantization or (32, True)
    low, high = -math.ldexp(signed, bits - 1) + 0.0, math.ldexp(1, bits - signed) - 1
    vectors.pointwise(r.graph, call, "quantize(x, y, z, low, high)", y=scale, z=zero, low=low, high=high)


def quantize_linear(r: Reading) -> None:
    require(not r.get("block_size"))
    quantize(r, r.call(0), 1, r.get("axis", 1))


def dequantize_linear(r: Reading) -> None:
    require(not r.get("block_size"))
    shape, axis = r.output.shape, r.get("axis", 1)
    vectors.dequantization(r.graph, r.call(0), spread(r, 1, shape, axis, 1.0), spread(r, 2, shape, axis, 0.0))
