"""One sweep up the lattice, which finds the least cost of reaching each state at each point.

A state says where each operand's next cut is. It climbs while those cuts still fit, and a cut takes it to a
later state. Whatever cannot beat the incumbent, even with the floors of the cuts to come, is dropped, so most
candidates die among the first few points. What is left is a graph of arcs for chains.py to search.
"""

import math

from numba.cpython.unsafe.numbers import trailing_zeros

from tilewright.search.bounds.cost_to_go import has_future, look_around, may_cut, start_cost_to_go, with_waits
from tilewright.search.compiler.jit import kernel
from tilewright.search.core.capacity import fits, footprint, set_least_footprints
from tilewright.search.core.cuts import price_edge, price_shorter
from tilewright.search.core.lattice import NO_LINK, go_to
from tilewright.search.core.objective import beats_incumbent, loaded, lower, rank, store, with_cut
from tilewright.search.mapper.labels import extend_labels, inherit_labels, keep_fitting_labels, start_labels
from tilewright.search.records.limits import MAX_LABELS, MAX_TILES
from tilewright.search.records.pools import Entry, Pools, PricedCut
from tilewright.search.records.problem import OperandState
from tilewright.search.records.progress import Lanes, State
from tilewright.search.records.search import Search


@kernel
def sweep(search: Search, pools: Pools, points: int) -> bool:
    """False if the pools are too small, or if time or an optional search's work is up."""
    if points > pools.most_points:
        return False
    _reset(search, pools, points)
    floors = search.floors
    lanes = Lanes(floors.fixed_energy, floors.steady, 0.0, floors.peak, 0.0, floors.cycles, floors.fixed_energy)
    _merge(search, 0, lanes)
    if search.sweep.tracked_count:
        start_labels(search, pools, lanes)
    for word in range(points // 32 + 1):
        passed = 0
        while pools.wanted[word] & ~passed:
            bit = trailing_zeros(pools.wanted[word] & ~passed)
            passed |= 1 << bit
            stops = search.budget.halted or (search.budget.optional and search.budget.work < 0)
            if (stops and search.incumbent.found) or not _visit(search, pools, 32 * word + bit):
                return False
    return True


@kernel
def _visit(search: Search, pools: Pools, point: int) -> bool:
    """Take up the states that reach a point, in rising order, since a cut adds later ones."""
    packed, running = go_to(search, point)
    _gather(search, pools, point)
    here, looked = pools.points[point], False
    here.first_entry = search.sweep.entry_count
    for word in range(search.state_count // 32 + 1):
        while search.sweep.live[word]:
            s = 32 * word + trailing_zeros(search.sweep.live[word])
            search.sweep.live[word] &= search.sweep.live[word] - 1
            state = search.states[s]
            labels, state.label_count = state.label_count, 0
            if state.done or running & state.frozen or search.lattice.ragged & state.dividing:
                continue
            if not fits(search, state, point):
                continue
            if search.sweep.tracked_count:
                labels = keep_fitting_labels(search, pools, s, labels)
                if labels == 0:
                    continue
            if not looked:
                look_around(search)
                looked = True
            lanes = with_waits(search, state, loaded(state.lanes))
            if has_future(search, state, lanes):
                if not _branch(search, pools, s, point, packed, lanes, labels):
                    return False
                _climb(search, pools, state, point)
    here.end_entry = search.sweep.entry_count
    search.budget.work -= 180 + 110 * (here.end_entry - here.first_entry)
    return True


@kernel
def _climb(search: Search, pools: Pools, state: State, point: int) -> None:
    """Want the points just above, but for those where one of the state's next cuts cannot fit."""
    closed = state.frozen | state.stuck
    weights, inputs, outputs = search.operands[0], search.operands[1], search.operands[2]
    for_weights, for_inputs = _headroom(weights, state.levels[0]), _headroom(inputs, state.levels[1])
    for_outputs = _headroom(outputs, state.levels[2])
    for d in range(search.dim_count):
        most = for_weights if weights.spanning >> d & 1 else math.inf
        most = min(most, for_inputs) if inputs.spanning >> d & 1 else most
        most = min(most, for_outputs) if outputs.spanning >> d & 1 else most
        up = NO_LINK if closed >> d & 1 else search.lattice.tiles[search.dims[d].at].first_up
        while up != NO_LINK:
            link = search.lattice.links[up]
            if not link.factor > most:
                _want(pools, point + link.distance)
            up = link.next_up


@kernel
def _headroom(operand: OperandState, level: int) -> float:
    return (
        operand.spare / (operand.levels[level].contender.unit * operand.span) if 0 < level < operand.home else math.inf
    )


@kernel
def _want(pools: Pools, point: int) -> None:
    if not _is_wanted(pools, point):
        pools.wanted[point >> 5] |= 1 << (point & 31)
        pools.points[point].jumps = -1


@kernel
def _is_wanted(pools: Pools, point: int) -> bool:
    return pools.wanted[point >> 5] >> (point & 31) & 1 == 1


@kernel
def _reset(search: Search, pools: Pools, points: int) -> None:
    search.sweep.entry_count = search.sweep.cut_count = search.sweep.arc_count = search.sweep.nogood_count = 0
    search.sweep.label_count = 0
    search.sweep.bound = search.sweep.least_energy = math.inf
    search.budget.work -= 5000 + points / 8
    for word in range(points // 32 + 1):
        pools.wanted[word] = 0
    for e in range(search.edge_count):
        search.edges[e].priced_at = -1
    go_to(search, 0)
    if set_least_footprints(search):
        _want(pools, 0)
    windowed = search.operands[search.space.windowed]
    for number in range(1, windowed.home + 1):
        level = windowed.levels[number]
        side, level.dividing = search.sides[level.side], 0
        for d in range(search.dim_count):
            level.dividing |= (side.shares[d].copies > 1) << d & side.in_windows
    for s in range(search.state_count):
        state = search.states[s]
        state.dividing = windowed.levels[state.levels[search.space.windowed]].dividing
        search.sweep.live[s >> 5], state.first_arc, state.last_nogood = 0, -1, -1
        state.left[0] = -1.0  # not yet known
    start_cost_to_go(search)


@kernel
def _merge(search: Search, s: int, lanes: Lanes) -> None:
    if search.sweep.live[s >> 5] >> (s & 31) & 1:
        lower(search.states[s].lanes, lanes)
    else:
        search.sweep.live[s >> 5] |= 1 << (s & 31)
        store(search.states[s].lanes, lanes)


@kernel
def _gather(search: Search, pools: Pools, point: int) -> None:
    """Take over the states of the points just below, and those that sliding windows carry here."""
    for d in range(search.dim_count):
        down = search.lattice.tiles[search.dims[d].at].first_down
        while down != NO_LINK:
            link = search.lattice.links[down]
            down, below = link.next_down, pools.points[point - link.distance]
            if _is_wanted(pools, point - link.distance):
                for k in range(below.first_entry, below.end_entry):
                    entry = pools.entries[k]
                    if not search.states[entry.state].stuck >> d & 1:
                        _merge(search, entry.state, loaded(entry.lanes))
                        inherit_labels(search, pools, entry)
    jump = pools.points[point].jumps
    while jump >= 0:
        entry, cut = pools.entries[pools.arcs[jump].entry], pools.cuts[pools.arcs[jump].cut]
        _merge(
            search,
            _after(search, entry.state, cut),
            _extend(search, pools, entry, cut, pools.arcs[jump].buffered, True),
        )
        jump = pools.arcs[jump].next_jump


@kernel
def _after(search: Search, s: int, cut: PricedCut) -> int:
    """The state that a cut leads to. Its lowest bit says whether outputs arrive as partial sums."""
    edge = search.edges[cut.edge]
    s += (edge.target - edge.source) * search.operands[edge.operand].state_stride
    return s & ~1 | (not cut.finished) if edge.operand == 2 else s


@kernel
def _best_buffered(search: Search, state: State, cut: PricedCut, spare: float) -> int:
    """0 for one buffer and 1 for more: the faster of those that fit, or -1. It is no slower by any lane's measure."""
    single = cut.buffered[0].exposed if footprint(search, cut, state, False) <= spare else math.inf
    if cut.buffered[1].exposed < single and footprint(search, cut, state, True) <= spare:
        return 1
    return 0 if single < math.inf else -1


@kernel
def _extend(search: Search, pools: Pools, entry: Entry, cut: PricedCut, buffered: int, arrives: bool) -> Lanes:
    if search.sweep.tracked_count:
        return extend_labels(search, pools, entry, cut, _after(search, entry.state, cut), arrives)
    return with_cut(search, loaded(entry.lanes), cut, buffered)


@kernel
def _branch(search: Search, pools: Pools, s: int, point: int, packed: int, lanes: Lanes, labels: int) -> bool:
    """Record the state at this point, and make every cut from it that may still beat the incumbent."""
    state = search.states[s]
    if search.sweep.entry_count == len(pools.entries) or search.sweep.label_count + 2 * MAX_LABELS > len(pools.labels):
        return False
    entry = pools.entries[search.sweep.entry_count]
    entry.state, entry.last_nogood = s, -1
    store(entry.lanes, loaded(state.lanes))
    entry.first_label, entry.end_label = search.sweep.label_count, search.sweep.label_count + labels
    search.sweep.label_count += labels
    for x in range(3):
        level = search.operands[x].levels[state.levels[x]]
        for e in range(level.first_edge, level.end_edge):
            if search.sweep.cut_count + MAX_TILES > len(pools.cuts) or search.sweep.arc_count + MAX_TILES > len(
                pools.arcs
            ):
                return False
            edge = search.edges[e]
            if edge.priced_at != point:
                after = search.states[s + (edge.target - edge.source) * search.operands[x].state_stride]
                if not may_cut(search, edge, lanes, after.remaining):
                    continue
                price_edge(search, pools.cuts, e, point, packed, True)
            for c in range(edge.first_cut, edge.end_cut):
                if _try_arc(search, pools, entry, c):
                    price_shorter(search, pools.cuts, pools.cuts[c])
                    for shorter in range(pools.cuts[c].first_shorter, pools.cuts[c].end_shorter):
                        _try_arc(search, pools, entry, shorter)
    search.sweep.entry_count += 1
    return True


@kernel
def _try_arc(search: Search, pools: Pools, entry: Entry, c: int) -> bool:
    """False if the cut does not fit, or cannot beat the incumbent."""
    number, cut = search.sweep.arc_count, pools.cuts[c]
    buffered = _best_buffered(
        search, search.states[entry.state], cut, search.operands[search.edges[cut.edge].operand].spare
    )
    if buffered < 0:
        return False
    lanes, target = _extend(search, pools, entry, cut, buffered, cut.run == 1), _after(search, entry.state, cut)
    state = search.states[target]
    bound = rank(search, with_waits(search, state, lanes), state.remaining)
    if lanes.energy == math.inf or not beats_incumbent(search, bound):
        return False
    if state.done:
        search.sweep.bound = min(search.sweep.bound, bound.primary)
        search.sweep.least_energy = min(search.sweep.least_energy, lanes.energy)
    arc = pools.arcs[number]
    arc.entry, arc.cut, arc.buffered, arc.next, state.first_arc = (
        search.sweep.entry_count,
        c,
        buffered,
        state.first_arc,
        number,
    )
    search.sweep.arc_count += 1
    if cut.run == 1:
        _merge(search, target, lanes)
    else:
        _want(pools, cut.end)
        end = pools.points[cut.end]
        arc.next_jump, end.jumps = end.jumps, number
    return True
