"""What the cuts that a state has still to make must cost, at the current point or above."""

import math

from tilewright.search.mapper.growths import set_growths
from tilewright.search.mapper.jit import kernel
from tilewright.search.mapper.ranking import added, allowance, busier, clears_bar, rank
from tilewright.search.mapper.records import Edge, Excess, Lanes, Rank, Rival, Search, State
from tilewright.search.mapper.rivalry import close_orders, contest, extra
from tilewright.search.mapper.rivals import describe_departures, rivals_of, surplus


@kernel
def start_outlook(search: Search) -> None:
    """Work out what holds at every point of a candidate."""
    for x in range(3):
        operand = search.operands[x]
        describe_departures(search, x)
        operand.home_load = math.inf if operand.home else 0.0
        for e in range(operand.levels[0].first_edge, operand.levels[operand.home].first_edge):
            edge = search.edges[e]
            if edge.target == operand.home:
                operand.home_load = min(operand.home_load, edge.floor_loads[2] if edge.source else 0.0)
                operand.tail_share = edge.ideal.tail_share
    for s in range(search.state_count):
        state, floors = search.states[s], 0.0
        for x in range(3):
            floors += search.operands[x].levels[state.levels[x]].remaining
        state.floors, state.remaining = floors, floors + surplus(search, state.pending_groups)
        state.orders.open = -1
    group, bar = search.groups[0], Rank(search.bar_primary, search.bar_secondary)
    if group.surplus:
        allowed = allowance(search, bar, search.floor_energy + surplus(search, ~1), search.floor_cycles, 0.0)
        search.outer_allowed[0], search.outer_allowed[1], group.orders.open = allowed.energy, allowed.load, -1
        set_growths(search)
        close_orders(search, rivals_of(group), allowed, group.orders)


@kernel
def look_around(search: Search) -> None:
    """Measure the current point as each operand sees it. Its outermost cut exposes one mean tile, or more."""
    set_growths(search)
    for x in range(3):
        operand, tiles, periods = search.operands[x], 1.0, 1.0
        for d in range(search.dim_count):
            tiles *= search.dims[d].positions if operand.relevant >> d & 1 else 1
            periods *= search.dims[d].positions
        operand.wait = max(0.0, operand.home_load / tiles - 1)
        operand.felt_wait = min(operand.wait, operand.tail_share * search.step_count / periods)
    search.outer_surplus = -1.0


@kernel
def with_waits(search: Search, state: State, lanes: Lanes) -> Lanes:
    wait = felt = 0.0
    for x in range(3):
        if state.levels[x] < search.operands[x].home:
            wait, felt = wait + search.operands[x].wait, felt + search.operands[x].felt_wait
    return added(search, lanes, 0.0, wait, felt)


@kernel
def has_future(search: Search, state: State, lanes: Lanes) -> bool:
    """Whether the state can still clear the bar, given the contests of its outermost cuts and of its next ones."""
    if not clears_bar(search, rank(search, lanes, state.remaining)):
        return False
    if not search.listed:
        return True
    later = surplus(search, state.later_groups)
    if state.pending_groups & 1 and search.groups[0].surplus:
        outer = _outer_excess(search)
        lanes, later = busier(lanes, outer.load, True), max(later, outer.energy if state.later_groups & 1 else 0.0)
        if outer.energy == math.inf:
            search.pruned = True
            return False
        if not clears_bar(search, rank(search, lanes, _lowered(state.floors + outer.energy))):
            return False
    return _next_cuts_may_clear(search, state, lanes, state.floors + later)


@kernel
def _outer_excess(search: Search) -> Excess:
    """Of the cuts under the homes. It is the same for all states at a point."""
    if search.outer_surplus < 0:
        group, allowed = search.groups[0], Excess(search.outer_allowed[0], search.outer_allowed[1])
        search.outer_surplus, search.outer_load = contest(search, rivals_of(group), allowed, group.orders, False)
    return Excess(search.outer_surplus, search.outer_load)


@kernel
def _next_cuts_may_clear(search: Search, state: State, lanes: Lanes, remaining: float) -> bool:
    rivals = _next_rival(search, state, 0), _next_rival(search, state, 1), _next_rival(search, state, 2)
    cycles = max(lanes.inner + lanes.exposed, lanes.peak + lanes.felt)
    felt = lanes.felt if state.nears_home else lanes.exposed
    allowed = allowance(search, Rank(search.bar_primary, search.bar_secondary), lanes.energy + remaining, cycles, felt)
    may = contest(search, rivals, allowed, state.orders, True).energy < math.inf
    search.pruned |= not may
    return may


@kernel
def _next_rival(search: Search, state: State, x: int) -> Rival:
    return search.operands[x].levels[state.levels[x]].rival


@kernel
def may_cut(search: Search, edge: Edge, lanes: Lanes, remaining: float) -> bool:
    """Whether a cut at this point can clear the bar, going by its refetches alone. That spares most their pricing."""
    operand = search.operands[edge.operand]
    rival = operand.levels[edge.source].rival
    if edge.source:
        load = rival.port_floor + extra(rival.cycles, rival, operand, 1.0)
        lanes = busier(lanes, load, search.home_ports[rival.port] != 0)
        remaining += extra(edge.energy, rival, operand, 1.0)
    return clears_bar(search, rank(search, lanes, _lowered(remaining + edge.floor)))


@kernel
def _lowered(energy: float) -> float:
    """Clear of any rounding in the sum."""
    return energy * (1 - 1e-13)
