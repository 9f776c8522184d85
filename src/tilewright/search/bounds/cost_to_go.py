"""The cost-to-go bound: what the cuts that a state has still to make must cost, at the current point or above."""

import math

from tilewright.search.bounds.contenders import contenders_of, describe_departures, surplus
from tilewright.search.bounds.reuse_conflict import close_orders, conflict_bound, extra
from tilewright.search.bounds.reuse_factors import set_reuse_factors
from tilewright.search.compiler.jit import kernel
from tilewright.search.core.objective import added, allowance, beats_incumbent, busier, least_cycles, rank
from tilewright.search.records.bounds import Contender, Excess, Rank
from tilewright.search.records.problem import Edge
from tilewright.search.records.progress import Lanes, State
from tilewright.search.records.search import Search


@kernel
def start_cost_to_go(search: Search) -> None:
    """Work out what holds at every point of a candidate."""
    for x in range(3):
        operand = search.operands[x]
        describe_departures(search, x)
        operand.home_load, operand.delays_weights, operand.is_felt = math.inf if operand.home else 0.0, True, True
        for e in range(operand.levels[0].first_edge, operand.levels[operand.home].first_edge):
            edge = search.edges[e]
            if edge.target == operand.home:
                operand.home_load = min(operand.home_load, edge.floor_loads[2] if edge.source else 0.0)
                hot = search.ports.hot[edge.ports[0]] or search.ports.hot[edge.ports[2]]
                operand.delays_weights = edge.ideal.delays_weights
                operand.is_felt &= edge.ideal.delays_weights and edge.ideal.delays_inputs and not hot
    for s in range(search.state_count):
        state, floors = search.states[s], 0.0
        for x in range(3):
            floors += search.operands[x].levels[state.levels[x]].remaining
        state.floors, state.remaining = floors, floors + surplus(search, state.pending_groups)
        state.orders.open = -1
    group, incumbent = search.conflicts.groups[0], Rank(search.incumbent.primary, search.incumbent.secondary)
    if group.surplus:
        allowed = allowance(search, incumbent, search.floors.energy + surplus(search, ~1), search.floors.cycles)
        search.conflicts.outer_allowed[0], search.conflicts.outer_allowed[1], group.orders.open = (
            allowed.energy,
            allowed.load,
            -1,
        )
        set_reuse_factors(search)
        close_orders(search, contenders_of(group), allowed, group.orders)


@kernel
def look_around(search: Search) -> None:
    """Measure the current point as each operand sees it. Its outermost cut exposes one mean tile, or more."""
    set_reuse_factors(search)
    for x in range(3):
        operand, tiles = search.operands[x], 1.0
        for d in range(search.dim_count):
            tiles *= search.dims[d].positions if operand.relevant >> d & 1 else 1
        operand.wait = max(0.0, operand.home_load / tiles - 1)
    search.conflicts.outer_surplus = -1.0


@kernel
def with_waits(search: Search, state: State, lanes: Lanes) -> Lanes:
    wait = felt = 0.0
    for x in range(3):
        operand = search.operands[x]
        if state.levels[x] < operand.home:
            wait, felt = wait + operand.wait * operand.delays_weights, felt + operand.wait * operand.is_felt
    return added(search, lanes, 0.0, wait, felt)


@kernel
def has_future(search: Search, state: State, lanes: Lanes) -> bool:
    """Whether the state can still beat the incumbent, given the conflicts of its outermost and its next cuts."""
    if not beats_incumbent(search, rank(search, lanes, state.remaining)):
        return False
    if not search.conflicts.listed:
        return True
    later = surplus(search, state.later_groups)
    if state.pending_groups & 1 and search.conflicts.groups[0].surplus:
        outer = _outer_excess(search)
        lanes, later = (
            busier(lanes, outer.load, search.floors.homes_are_hot),
            max(later, outer.energy if state.later_groups & 1 else 0.0),
        )
        if outer.energy == math.inf:
            search.incumbent.pruned = True
            return False
        if not beats_incumbent(search, rank(search, lanes, _lowered(state.floors + outer.energy))):
            return False
    return _next_cuts_may_clear(search, state, lanes, state.floors + later)


@kernel
def _outer_excess(search: Search) -> Excess:
    """Of the cuts under the homes. It is the same for all states at a point."""
    if search.conflicts.outer_surplus < 0:
        group, allowed = (
            search.conflicts.groups[0],
            Excess(search.conflicts.outer_allowed[0], search.conflicts.outer_allowed[1]),
        )
        search.conflicts.outer_surplus, search.conflicts.outer_load = conflict_bound(
            search, contenders_of(group), allowed, group.orders, False
        )
    return Excess(search.conflicts.outer_surplus, search.conflicts.outer_load)


@kernel
def _next_cuts_may_clear(search: Search, state: State, lanes: Lanes, remaining: float) -> bool:
    contenders = _next_contender(search, state, 0), _next_contender(search, state, 1), _next_contender(search, state, 2)
    incumbent = Rank(search.incumbent.primary, search.incumbent.secondary)
    allowed = allowance(search, incumbent, lanes.energy + remaining, least_cycles(lanes))
    may = conflict_bound(search, contenders, allowed, state.orders, True).energy < math.inf
    search.incumbent.pruned |= not may
    return may


@kernel
def _next_contender(search: Search, state: State, x: int) -> Contender:
    return search.operands[x].levels[state.levels[x]].contender


@kernel
def may_cut(search: Search, edge: Edge, lanes: Lanes, remaining: float) -> bool:
    """Whether a cut at this point can beat the incumbent by its refetches alone. That spares most their pricing."""
    operand = search.operands[edge.operand]
    contender = operand.levels[edge.source].contender
    if edge.source:
        load = contender.port_floor + extra(contender.cycles, contender, operand, 1.0)
        lanes = busier(lanes, load, search.ports.hot[contender.port] != 0)
        remaining += extra(edge.energy, contender, operand, 1.0)
    return beats_incumbent(search, rank(search, lanes, _lowered(remaining + edge.floor)))


@kernel
def _lowered(energy: float) -> float:
    """Clear of any rounding in the sum."""
    return energy * (1 - 1e-13)
