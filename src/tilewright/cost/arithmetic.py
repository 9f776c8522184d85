"""The energy of the MACs and the length of a step, where zeros or an in-memory macro make them follow the unrolling.

Neither depends on the temporal loops, so the search treats both as constants of a candidate.
"""

import math
from typing import NamedTuple

from tilewright.cost.boundary import round_up
from tilewright.cost.traffic import Nest
from tilewright.hardware.macro import Draw, drawn_pj


class Skipped(NamedTuple):
    """An operand whose zeros take no cycle: its share of non-zeros, and the loops along which they are skipped."""

    share: float = 1.0
    loops: int = 0


class Skipping(NamedTuple):
    even_share: float = 1.0  # of the steps that are left where every unit has as many zeros
    pattern: Skipped = Skipped()  # its loops are those of the reduction, which it shortens
    weights: Skipped = Skipped()  # this and the next are for zeros that lie at random
    inputs: Skipped = Skipped()
    lookahead: int = 1
    compacts: int = 0


class Arithmetic(NamedTuple):
    """For one repeat of a layer."""

    varies: bool  # if not, the next two hold for every unrolling
    least_energy_pj: float
    least_step_cycles: float
    step_cycles: float  # when nothing is skipped
    skipping: Skipping = Skipping()
    rows: int = -1  # this and the next: a macro's axes
    columns: int = -1
    draw: Draw = Draw()


def mac_energy_pj(nest: Nest, arithmetic: Arithmetic) -> float:
    if arithmetic.rows < 0:
        return arithmetic.least_energy_pj
    return macro_energy_pj(nest, arithmetic, arithmetic.draw)


def macro_energy_pj(nest: Nest, arithmetic: Arithmetic, draw: Draw) -> float:
    """A macro pays in each cycle for the rows and columns in use. Where a tile is short, those are their means."""
    rows = columns = points = 1.0
    for d in range(nest.dim_count):
        dim, down, across = nest.dims[d], nest.unrolled[d][arithmetic.rows], nest.unrolled[d][arithmetic.columns]
        filled = dim.size / (dim.steps * dim.starters)
        rows *= max(1.0, down * filled)
        columns *= max(1.0, across * filled)
        points *= dim.size
    return points / (rows * columns) * arithmetic.step_cycles * drawn_pj(draw, rows, columns)


def step_cycles(nest: Nest, arithmetic: Arithmetic) -> float:
    """The cycles that a step takes on average, with the wait for the unit that has the fewest zeros."""
    skipping = arithmetic.skipping
    cycles, weights, inputs = arithmetic.step_cycles * skipping.even_share, skipping.weights, skipping.inputs
    if skipping.pattern.loops:
        steps = 1.0
        for d in range(nest.dim_count):
            steps *= nest.dims[d].steps if skipping.pattern.loops >> d & 1 else 1
        cycles *= round_up(steps * skipping.pattern.share) / steps
    if skipping.compacts:
        cycles *= kept_steps(nest, skipping, weights.share, weights.loops)
        return cycles * kept_steps(nest, skipping, inputs.share, inputs.loops)
    return cycles * kept_steps(nest, skipping, weights.share * inputs.share, weights.loops | inputs.loops)


def kept_steps(nest: Nest, skipping: Skipping, share: float, loops: int) -> float:
    """The share of the steps that remain. Units differ, and steps do, only along the given loops."""
    if share >= 1:
        return 1.0
    units = steps = 1.0
    for d in range(nest.dim_count):
        if loops >> d & 1:
            units, steps = units * nest.dims[d].starters, steps * nest.dims[d].steps
    if not skipping.compacts:
        window = int(min(steps, skipping.lookahead))
        return max(share, rounds(window, share, 1, units) / window)
    window = int(max(1.0, min(steps, skipping.compacts // units)))
    if window == 1:
        return max(share, rounds(1, share, 1, units))
    return max(share, rounds(window * int(units), share, int(units), 1.0) / window)


def rounds(elements: int, share: float, at_once: int, rivals: float) -> float:
    """The expected rounds of the slowest of some rivals, each of which takes its own non-zeros so many at once.

    That is the sum, over the rounds, of the chance that anyone has more non-zeros than the rounds before took.
    """
    odds, chance, scale = share / (1 - share), 1.0, elements * math.log1p(-share)
    unit, at_most, total = math.exp(scale), 0.0, 0.0
    for count in range(elements):
        at_most += chance * unit
        if count % at_once == 0:
            total += 1 - min(at_most, 1.0) ** rivals
        chance *= odds * (elements - count) / (count + 1)
        if chance > 1e100:  # kept apart from its scale, which may be too small for a float
            scale, chance = scale + math.log(chance), 1.0
            unit = math.exp(scale)
    return total
