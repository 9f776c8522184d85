"""The least that a layer's operands must move across one boundary each, given the capacity under those boundaries.

An operand is fetched anew for every tile of the loops that are irrelevant to it, and those loops are relevant to the
other two. The three tiles nest, in some order. If the innermost spans `a` steps of its irrelevant loops and the middle
one `b` of its own, the middle tile holds at least `a` elements and the outermost `a × b`. So one number and the order
decide the best that any mapping can do. Every whole tile size is allowed, so this holds for any mapper.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

CHILD, PARENT = 0, 1
ENERGY, CYCLES = 0, 1

# One operand at one boundary. Pairs are for the child and the parent; 2 × 2 tables add energy and busy cycles.
LEG = np.dtype(
    [
        ("reuse", "f8"),  # steps of the loops that are irrelevant to this operand alone
        ("most", "f8"),  # the most of them that its tile may span
        ("capacity_bits", "f8"),
        ("element_bits", "f8"),
        ("holder", "i8"),  # legs with the same holder share their room
        ("gain", "f8"),  # overlapping windows let an element stand for this many points of two kinds of loop
        ("squeeze", "f8"),  # and padding for this many of one kind
        ("read_pj", "f8"),  # of one pass from an input's register to the MACs, where this boundary is the array's edge
        ("port", "i8", 2),  # legs with the same port add their busy cycles
        ("shared_by", "f8", 2),  # units that are served by one transfer
        ("starters", "f8", 2),  # passes that need no partial sums to start from
        ("once", "f8", (2, 2)),  # the cost of the only pass over the operand
        ("each", "f8", (2, 2)),  # of one pass of several
        ("back", "f8", (2, 2)),  # of bringing partial sums back for a pass
    ]
)
Legs = NDArray[np.void]
Floats = NDArray[np.float64]

_ORDERS = ((0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0))
_EXACT_SPANS = 32  # longer spans are tried in cells, each with the capacity of its start and the reuse of its end
_HAIR = 1 + 1e-12


def least_traffic(legs: Legs) -> tuple[Floats, Floats]:
    """For legs in threes along the last axis: the least energy, and the least busy cycles by side and operand.

    A shared port's cycles go to the first of its operands. Both are infinite where not even single elements fit.
    """
    shape = legs.shape[:-1]
    energy_pj, busy = np.full(shape, np.inf), np.full((*shape, 2, 3), np.inf)
    _minimise(legs.reshape(-1, 3), energy_pj.reshape(-1), busy.reshape(-1, 2, 3))
    return energy_pj, busy


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _minimise(legs: Any, energy_pj: Floats, busy: Floats) -> None:
    spans, loads = np.ones(3), np.zeros((2, 3))
    for row in range(len(legs)):
        three = legs[row]
        for a, b, c in _ORDERS:
            # A longer span can cut short an input's stay under the MACs, so no span at all is tried too.
            spans[a], spans[b], spans[c] = 1.0, 1.0, three[c].most
            if _middle_span(three[a], three[b], three[c], 1.0) >= 1:
                energy_pj[row] = min(energy_pj[row], _price(three, spans, loads))
            start = 1.0
            while start <= three[a].most:
                end = _cell_end(three[a], start)
                spans[a], spans[b], spans[c] = end, _middle_span(three[a], three[b], three[c], start), three[c].most
                if spans[b] < 1:
                    break
                energy_pj[row] = min(energy_pj[row], _price(three, spans, loads))
                for side in range(2):
                    for x in range(3):
                        busy[row, side, x] = min(busy[row, side, x], loads[side, x])
                start = max(end + 1, np.floor(end * _HAIR))  # past 2^53, adding 1 changes nothing


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _cell_end(leg: Any, start: float) -> float:
    """Longer spans that save no pass only take more capacity, so they join the cell."""
    passes = np.ceil(leg.reuse / start)
    alike = np.ceil(leg.reuse / (passes - 1)) - 1 if passes > 1 else leg.most
    return float(min(max(start + np.floor(start / _EXACT_SPANS), alike), leg.most))


@njit(cache=True, nogil=True, inline="always")  # type: ignore[untyped-decorator]
def _price(three: Any, spans: Floats, loads: Floats) -> float:
    """The energy of the three tiles. Their busy cycles are left in `loads`."""
    energy_pj = _reads_pj(three, spans)
    for side in range(2):
        for x in range(3):
            leg = three[x]
            passes = np.ceil(leg.reuse / (spans[x] * leg.shared_by[side] * _HAIR))
            energy_pj += _cost(leg, side, ENERGY, passes)
            first = 0 if three[0].port[side] == leg.port[side] else 1 if three[1].port[side] == leg.port[side] else 2
            loads[side, x] = 0
            loads[side, first] += _cost(leg, side, CYCLES, passes)
    return float(energy_pj)


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _reads_pj(three: Any, spans: Floats) -> float:
    """One input may stay put under the MACs, but those steps lie within every other tile that has any reuse."""
    every_step_pj, saved_pj = 0.0, 0.0
    for x in range(2):
        if three[x].read_pj:
            stay = spans[x]
            for other in range(3):
                if other != x and spans[other] > 1 and three[other].element_bits:
                    elements = np.floor(three[other].capacity_bits / three[other].element_bits * _HAIR)
                    stay = min(stay, elements * three[other].squeeze)
            every_step_pj += three[x].read_pj * three[x].reuse
            saved_pj = max(saved_pj, three[x].read_pj * (three[x].reuse - np.ceil(three[x].reuse / stay / _HAIR)))
    return float(every_step_pj - saved_pj)


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _middle_span(inner: Any, middle: Any, outer: Any, inner_span: float) -> float:
    """The most steps of its irrelevant loops that the middle tile can span; under 1 if nothing fits."""
    middle_bits = middle.element_bits * max(1.0, inner_span / middle.squeeze / _HAIR)
    left_bits = outer.capacity_bits - (inner.element_bits if inner.holder == outer.holder else 0)
    left_bits -= middle_bits if middle.holder == outer.holder else 0
    middle_bits += inner.element_bits if inner.holder == middle.holder else 0
    if inner.element_bits > inner.capacity_bits or middle_bits > middle.capacity_bits:
        return 0.0
    if outer.element_bits == 0:
        return float(middle.most)
    elements = np.floor(left_bits / outer.element_bits * _HAIR)
    longest = elements * outer.squeeze * _HAIR
    if inner_span > longest:
        return 0.0
    return float(min(middle.most, np.floor(min(longest, elements * outer.gain * _HAIR / inner_span))))


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _cost(leg: Any, side: int, measure: int, passes: float) -> float:
    if passes <= 1:
        return float(leg.once[side, measure])
    return float(passes * leg.each[side, measure] + max(0.0, passes - leg.starters[side]) * leg.back[side, measure])
