"""How close a run's values are to the model's own, in terms that a constant offset cannot flatter."""

from typing import NamedTuple

import numpy as np

from tilewright.tpu.numbers import Values

SAMPLED_ELEMENTS = 2**14


class Agreement(NamedTuple):
    """Of one output. If it has `rows` of scores along its last axis, `same_top` of them keep their largest."""

    error: float | None
    rows: int = 0
    same_top: int = 0


def sample(values: Values) -> Values:
    """Evenly spaced elements. An odd spacing does not keep landing on the same channels."""
    return np.asarray(values.flat[:: values.size // SAMPLED_ELEMENTS | 1], np.float64)


def error_of(got: Values, expected: Values, axis: int | None = None) -> float | None:
    """The root-mean-square error, as a share of how far the expected values lie from their mean along `axis`."""
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    finite = np.isfinite(expected)
    wanted = np.where(finite, expected, 0)
    spread = np.where(finite, wanted - wanted.sum(axis, keepdims=True) / finite.sum(axis, keepdims=True).clip(1), 0)
    size = np.linalg.norm(spread) or np.linalg.norm(wanted) or 1.0
    error = float(np.linalg.norm(np.where(finite, got, 0) - wanted) / size)
    return error if np.isfinite(error) else None


def agreement(got: Values, expected: Values) -> Agreement:
    """Scores are taken to be real numbers with at most three axes, the last of which runs over the classes."""
    shape = list(expected.shape)
    while len(shape) > 2 and shape[-1] == 1:
        shape.pop()
    if expected.dtype.kind in "iub" or not 1 <= len(shape) <= 3 or shape[-1] < 2 or not expected.size:
        return Agreement(error_of(got, expected))
    got, expected = (np.asarray(x, np.float64).reshape(-1, shape[-1]) for x in (got, expected))
    return Agreement(error_of(got, expected, 1), len(got), int((got.argmax(1) == expected.argmax(1)).sum()))
