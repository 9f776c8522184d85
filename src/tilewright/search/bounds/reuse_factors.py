"""How far each operand's reuse has come at the current tile, and the factors by which it can still grow."""

import numpy as np

from tilewright.search.compiler.jit import MIXER, kernel
from tilewright.search.core.lattice import least_prime
from tilewright.search.records.limits import DIVISOR_LISTS, MAX_DIVISORS
from tilewright.search.records.problem import OperandState
from tilewright.search.records.search import Search


@kernel
def set_reuse_factors(search: Search) -> None:
    """Measure the tile from the loops' `positions`. The factors count as `listed` unless they are too many."""
    for x in range(3):
        operand = search.operands[x]
        operand.taps_left = operand.span = operand.reuse_steps = operand.unused = 1.0
        operand.ragged = False
    for d in range(search.dim_count):
        dim = search.dims[d]
        mean = dim.steps / dim.positions
        for x in range(3):
            search.operands[x].span *= mean if search.operands[x].spanning >> d & 1 else 1.0
        if dim.reuses >= 0:
            operand = search.operands[dim.reuses]
            operand.reuse_steps *= dim.steps
            operand.unused *= dim.positions
            operand.taps_left *= dim.positions if dim.is_taps else 1
            operand.ragged |= dim.positions > 2 and (dim.extra > 1 or dim.length > dim.steps)
    search.conflicts.listed = True
    for x in range(3):
        operand, factors = search.operands[x], search.operands[x].factors
        if not operand.ragged and factors.number != operand.unused:
            known = operand.lists[int(operand.unused) * MIXER >> 40 & DIVISOR_LISTS - 1]
            if known.number != operand.unused:
                count = _list_divisors(search, operand, x)
                known.number, known.first, known.count = operand.unused, operand.divisor_count, count
                operand.divisor_count += count
            factors.number, factors.first, factors.count = known.number, known.first, known.count
        search.conflicts.listed &= operand.unused < 2.0**52 if operand.ragged else factors.count > 0


@kernel
def largest_factor(operand: OperandState, most: float, place: int) -> tuple[float, int]:
    """The largest factor up to `most` by which the reuse can grow, or 0, and its place. It is listed before `place`."""
    if most < 1:
        return 0.0, place
    if operand.ragged:
        return np.ceil(operand.unused / np.ceil(operand.unused / np.floor(min(most, operand.unused)))), place
    while operand.divisors[operand.factors.first + place - 1] > most:
        place -= 1
    return operand.divisors[operand.factors.first + place - 1], place


@kernel
def _list_divisors(search: Search, operand: OperandState, x: int) -> int:
    """Write the divisors of what is left of the operand's reuse, rising, and return how many. 0 if too many."""
    if operand.unused > 2.0**52:
        return 0
    if operand.divisor_count + MAX_DIVISORS > len(operand.divisors):
        operand.divisor_count = 0
        for slot in range(DIVISOR_LISTS):
            operand.lists[slot].number = 0.0
    divisors, first = operand.divisors, operand.divisor_count
    divisors[first], count = 1.0, 1
    for d in range(search.dim_count):
        left = search.dims[d].positions if search.dims[d].reuses == x else 1
        while left > 1:
            prime = least_prime(left)
            left //= prime
            if 2 * count > MAX_DIVISORS:
                return 0
            # Merge the list with its multiples from the top down, then close the gap that duplicates leave.
            old, scaled, free = count - 1, count - 1, 2 * count
            while old >= 0 or scaled >= 0:
                kept = divisors[first + old] if old >= 0 else 0.0
                multiple = divisors[first + scaled] * prime if scaled >= 0 else 0.0
                free -= 1
                divisors[first + free] = max(kept, multiple)
                old, scaled = old - (kept >= multiple), scaled - (multiple >= kept)
            count = 2 * count - free
            for k in range(first, first + count):
                divisors[k] = divisors[free + k]
    return count
