"""What the activation unit computes."""

import numpy as np

from tilewright.tpu.isa import Function, Operator, Reduction
from tilewright.tpu.numbers import Values

OPERATORS = {Operator.ADD: np.add, Operator.SUBTRACT: np.subtract, Operator.MULTIPLY: np.multiply}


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


def pooled(reduction: Reduction, taps: Values, real: Values) -> Values:
    """One column, with a value for each row of taps. Padding is passed over."""
    if reduction is Reduction.MAX:
        return np.asarray(np.where(real, taps.astype(np.float32), -np.inf).max(axis=1, keepdims=True))
    count = np.maximum(real.sum(axis=1, keepdims=True), 1) if reduction is Reduction.MEAN else 1
    return np.asarray(taps.astype(np.float32).sum(axis=1, keepdims=True) / count, np.float32)
