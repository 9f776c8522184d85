"""The sums of products that the array makes, a block at a time."""

import numba
import numpy as np

from tilewright.tpu.numbers import Values

# Less its zero point a byte lies within ±255, so float32, and with it BLAS, sums this many products exactly.
_EXACT_DEPTH = 2**24 // 255**2


def add_integer_product(sums: Values, inputs: Values, weights: Values) -> None:
    """Integer sums are the same in any order, wrapping included."""
    for first in range(0, len(weights), _EXACT_DEPTH):
        sums += (inputs[:, first : first + _EXACT_DEPTH] @ weights[first : first + _EXACT_DEPTH]).astype(sums.dtype)


def add_float_product(sums: Values, inputs: Values, weights: Values, chains: Values) -> None:
    """Rounded sums depend on their order, so this keeps the array's: a chain's terms in turn, then its total."""
    total, real = np.ascontiguousarray(sums), chains >= 0
    ends = np.cumsum(real.sum(axis=1))
    _add_in_order(total, np.ascontiguousarray(inputs), np.ascontiguousarray(weights), chains[real], ends)
    sums[...] = total


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _add_in_order(sums: Values, inputs: Values, weights: Values, terms: Values, ends: Values) -> None:
    partial = np.empty(weights.shape[1], np.float32)
    first = 0
    for last in ends:
        grouped = last - (last - first) % 4
        for row in range(len(inputs)):
            x = inputs[row]
            partial[:] = 0
            # Four terms a pass, added from the left, spare three quarters of the loads and stores.
            for place in range(first, grouped, 4):
                i, j, k, m = terms[place], terms[place + 1], terms[place + 2], terms[place + 3]
                a, b, c, d, p, q, r, s = x[i], x[j], x[k], x[m], weights[i], weights[j], weights[k], weights[m]
                for lane in range(len(partial)):
                    partial[lane] = partial[lane] + a * p[lane] + b * q[lane] + c * r[lane] + d * s[lane]
            for term in terms[grouped:last]:
                for lane in range(len(partial)):
                    partial[lane] += x[term] * weights[term, lane]
            for lane in range(len(partial)):
                sums[row, lane] += partial[lane]
        first = last
