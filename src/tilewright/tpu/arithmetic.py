"""What the matrix unit, the activation unit and the host compute."""

import numba
import numpy as np

from tilewright.tpu.isa import Function, Operator, Reduction
from tilewright.tpu.numbers import Values
from tilewright.tpu.patterns import Box, Pattern, is_real

# Less its zero point a byte lies within ±255, so float32, and with it BLAS, sums this many products exactly.
_EXACT_DEPTH = 2**24 // 255**2
_OPERATORS = {Operator.ADD: np.add, Operator.SUBTRACT: np.subtract, Operator.MULTIPLY: np.multiply}


def centred(stored: Values, zero: int | Values) -> Values:
    """What enters the array: stored values less their zero point, which float32 holds exactly."""
    values = stored.astype(np.float32)
    if np.any(zero):
        values -= np.asarray(zero, np.float32)
    return values


def add_integer_product(sums: Values, inputs: Values, weights: Values) -> None:
    """Integer sums are the same in any order, wrapping included."""
    for first in range(0, len(weights), _EXACT_DEPTH):
        sums += (inputs[:, first : first + _EXACT_DEPTH] @ weights[first : first + _EXACT_DEPTH]).astype(np.int32)


def add_float_product(sums: Values, inputs: Values, weights: Values, depth: int) -> None:
    """Rounded sums depend on their order, so this keeps the array's: `depth` products in turn, then the total."""
    total = np.ascontiguousarray(sums)
    _add_in_order(total, np.ascontiguousarray(inputs), np.ascontiguousarray(weights), depth)
    sums[...] = total


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _add_in_order(sums: Values, inputs: Values, weights: Values, depth: int) -> None:
    partial = np.empty(weights.shape[1], np.float32)
    for first in range(0, len(weights), depth):
        last = min(first + depth, len(weights))
        grouped = last - (last - first) % 4
        for row in range(len(inputs)):
            x = inputs[row]
            partial[:] = 0
            # Four terms a pass, added from the left, spare three quarters of the loads and stores.
            for term in range(first, grouped, 4):
                a, b, c, d = x[term], x[term + 1], x[term + 2], x[term + 3]
                p, q, r, s = weights[term], weights[term + 1], weights[term + 2], weights[term + 3]
                for lane in range(len(partial)):
                    partial[lane] = partial[lane] + a * p[lane] + b * q[lane] + c * r[lane] + d * s[lane]
            for term in range(grouped, last):
                for lane in range(len(partial)):
                    partial[lane] += x[term] * weights[term, lane]
            for lane in range(len(partial)):
                sums[row, lane] += partial[lane]


def activated(values: Values, scale: float, function: Function, low: float, high: float) -> Values:
    """Values to which nothing is done keep their type, so that 32-bit sums come out exactly."""
    if scale != 1:
        values = np.multiply(values, np.float32(scale), dtype=np.float32)
    if function is Function.RELU:
        values = np.maximum(values, 0)
    elif function is Function.TANH:
        values = np.tanh(values, dtype=np.float32)
    elif function is Function.SIGMOID:
        values = 0.5 + 0.5 * np.tanh(0.5 * values.astype(np.float32))  # this form cannot overflow
    if low > -np.inf or high < np.inf:
        values = np.clip(values.astype(np.float32), np.float32(low), np.float32(high))
    return values


def combined(operator: Operator, first: Values, second: Values) -> Values:
    result: Values = _OPERATORS[operator](first, second, dtype=np.float32)
    return result


def pooled(reduction: Reduction, taps: Values, pattern: Pattern, box: Box) -> Values:
    """One column, with a value for each row of taps, which are a box of the pattern. Padding is passed over."""
    by_tap = taps.T.astype(np.float32, order="C")  # NumPy is slow to reduce short rows
    real = np.ascontiguousarray(is_real(pattern, box).T) if pattern.windows else np.ones((len(by_tap), 1), bool)
    if reduction is Reduction.MAX:
        return np.asarray(np.where(real, by_tap, -np.inf).max(axis=0))[:, None]
    total = by_tap.sum(axis=0)
    if reduction is Reduction.MEAN:
        total /= np.maximum(real.sum(axis=0), 1)
    return np.asarray(total)[:, None]


def softmax(scores: Values) -> Values:
    """Along the last axis, on the host. A row that is masked out entirely gives zeros."""
    largest = scores.max(axis=-1, keepdims=True)
    powers = np.exp(scores - np.where(np.isfinite(largest), largest, 0))
    return np.asarray(powers / np.maximum(powers.sum(axis=-1, keepdims=True), 1))
