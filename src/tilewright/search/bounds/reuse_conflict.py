"""The reuse-conflict bound.

A loop that lets one operand stay put makes the tiles of the other two grow. Of three cuts, one for each
operand, the outermost can have all its reuse, but only if its tile holds the loops that the inner two reuse.
Trying the six orders bounds what the three cost together above their floors. The bound holds for cuts at the
current point or above, and rises with the point: each loop already placed has taken room.
"""

import math

import numpy as np

from tilewright.search.bounds.reuse_factors import largest_factor
from tilewright.search.compiler.jit import kernel
from tilewright.search.records.bounds import Contender, Curve, Excess, Orders
from tilewright.search.records.problem import OperandState
from tilewright.search.records.search import Search

Contenders = tuple[Contender, Contender, Contender]


@kernel
def conflict_bound(
    search: Search, contenders: Contenders, allowed: Excess, orders: Orders, any_will_do: bool
) -> Excess:
    """The least excess of the ways that stay within the allowed one. Infinite if none does."""
    # A load without a limit could only break ties, which is not worth looking further for.
    least = Excess(math.inf, 0.0 if allowed.energy < allowed.load == math.inf else math.inf)
    likeliest = orders.likeliest
    for k in range(6):
        order = likeliest + k - 6 * (likeliest + k > 5)
        if orders.open >> order & 1:
            found = _in_order(search, contenders, order, allowed, least, any_will_do)
            least, orders.likeliest = found, order if found.energy < least.energy else orders.likeliest
            if least.energy + least.load == 0 or (any_will_do and least.energy < math.inf):
                break
    return least


@kernel
def close_orders(search: Search, contenders: Contenders, allowed: Excess, orders: Orders) -> None:
    """Rule out the orders that cannot stay within the allowed excess, here and so at every point above."""
    for order in range(6):
        if _in_order(search, contenders, order, allowed, Excess(math.inf, math.inf), True).energy == math.inf:
            orders.open &= ~(1 << order)


@kernel
def extra(curve: Curve, contender: Contender, operand: OperandState, growth: float) -> float:
    """What a cut costs above its floor once the loops that reuse its tile have grown by a factor."""
    if growth >= operand.unused:
        return 0.0
    passes = np.ceil(operand.unused / growth) * contender.reuse / operand.reuse_steps
    return float(curve.jump + curve.slope * max(0.0, passes - 1))


@kernel
def _in_order(
    search: Search, contenders: Contenders, order: int, allowed: Excess, least: Excess, any_will_do: bool
) -> Excess:
    """Lower `least` to what is possible in one order, trying the first cut's factors from the largest down."""
    x = order >> 1
    y = x + 1 + (order & 1) - 3 * (x + (order & 1) > 1)
    first, second, third = search.operands[x], search.operands[y], search.operands[3 - x - y]
    one, two, three = contenders[x], contenders[y], contenders[3 - x - y]
    # A window's tile grows with its longer loop at least in proportion, but hardly with its taps.
    free_two, free_three = first.taps_left if two.windowed else 1.0, first.taps_left if three.windowed else 1.0
    unit_three = three.unit * third.span
    most = min(free_two * two.capacity / (two.unit * second.span), free_three * three.capacity / unit_three)
    energy, load = least
    growth, place = largest_factor(first, most, first.factors.count)
    while growth:
        search.budget.work -= 25
        own = _excess(one, first, growth)
        own_load = _busiest(one, own.load, two, 0.0)
        if own.energy > allowed.energy or own_load > allowed.load or (own.energy >= energy and own_load >= load):
            break
        room = (one.wide_unit if growth < first.unused else one.unit) * first.span
        span_two, room_three = second.span * max(1.0, growth / free_two), unit_three * max(1.0, growth / free_three)
        if room <= one.capacity:
            taps = second.taps_left if three.windowed else 1.0
            left = (
                two.capacity - room * (one.memory == two.memory),
                three.capacity - room * (one.memory == three.memory),
            )
            more = _second_growth(second, two, span_two, left, two.memory == three.memory, room_three, taps)
            if more:
                other = _excess(two, second, more)
                both = Excess(own.energy + other.energy, _busiest(one, own.load, two, other.load))
                if both.energy <= allowed.energy and both.load <= allowed.load:
                    energy, load = min(energy, both.energy), min(load, both.load)
                    if any_will_do:
                        break
        growth, place = largest_factor(first, growth - 1, place)
    return Excess(energy, load)


@kernel
def _second_growth(
    operand: OperandState,
    contender: Contender,
    span: float,
    left: tuple[float, float],
    shared: bool,
    third: float,
    taps: float,
) -> float:
    """The most reuse for which the third cut has room, given what is left in both memories. 0 if they do not fit."""
    # Finished outputs are narrower, so a whole loop may fit where part of it does not.
    headroom = (left[1] - span * contender.unit * shared) / third
    if span * contender.unit <= left[0] and headroom >= 1 and headroom * taps >= operand.unused:
        return operand.unused
    headroom = (left[1] - span * contender.wide_unit * shared) / third
    if span * contender.wide_unit > left[0] or headroom < 1:
        return 0.0
    return largest_factor(operand, headroom * taps, operand.factors.count)[0]


@kernel
def _excess(contender: Contender, operand: OperandState, growth: float) -> Excess:
    return Excess(
        extra(contender.energy, contender, operand, growth), extra(contender.cycles, contender, operand, growth)
    )


@kernel
def _busiest(one: Contender, first: float, two: Contender, second: float) -> float:
    """The greater load on the two cuts' ports, given what each adds to its floor. 0 if neither adds anything."""
    if one.port == two.port:
        first = second = first + second
    return max(one.port_floor + first if first else 0.0, two.port_floor + second if second else 0.0)
