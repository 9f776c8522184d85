"""One sweep up the lattice, which finds the least cost of reaching each state at each point.

A state says where each operand's next cut is. It climbs while those cuts still fit, and a cut takes it to a
later state. Whatever cannot clear the bar, even with the floors of the cuts to come, is dropped, so most
candidates die among the first few points. What is left is a graph of arcs for chains.py to search.
"""

import math

from numba.cpython.unsafe.numbers import trailing_zeros

from tilewright.search.mapper.cuts import has_room, held_at, price_edge, room_of, set_waits
from tilewright.search.mapper.jit import kernel
from tilewright.search.mapper.lattice import go_to
from tilewright.search.mapper.ranking import added, clears_bar, loaded, rank
from tilewright.search.mapper.records import MAX_TILES, Entry, Lanes, Pools, PricedCut, Rank, Search, State, StoredLanes
from tilewright.search.mapper.rivalry import surplus


@kernel
def sweep(search: Search, pools: Pools, points: int) -> bool:
    """False if the pools are too small, or if time is up."""
    if points > len(pools.points):
        return False
    _reset(search, pools, points)
    _merge(
        search, 0, Lanes(search.fixed_energy, search.inner_floor, 0.0, search.floor_cycles, 0.0, search.fixed_energy)
    )
    for point in range(points):
        here = pools.points[point]
        if not here.wanted:
            continue
        if search.halted and search.found:
            return False
        packed, running = go_to(search, point)
        _gather(search, pools, point, packed)
        set_waits(search)
        here.first_entry, climbing = search.entry_count, 0
        for word in range(search.state_count // 32 + 1):
            while search.live[word]:
                s = 32 * word + trailing_zeros(search.live[word])
                search.live[word] &= search.live[word] - 1
                state = search.states[s]
                lanes = loaded(state.lanes, 0.0, 0.0)
                if state.done or running & state.frozen or not clears_bar(search, _prospect(search, state, lanes)):
                    continue
                if has_room(search, state, point):
                    if not _branch(search, pools, s, point, packed):
                        return False
                    climbing |= ~(state.frozen | state.stuck)
        here.end_entry = search.entry_count
        for a in range(search.lattice_count):
            axis = search.lattice[a]
            if climbing >> axis.dim & 1 and packed >> axis.shift & axis.mask < axis.top:
                pools.points[point + axis.stride].wanted = True
        search.work -= 100 + 60 * (here.end_entry - here.first_entry)
    return True


@kernel
def _reset(search: Search, pools: Pools, points: int) -> None:
    search.entry_count = search.cut_count = search.arc_count = 0
    search.swept_bound = math.inf
    search.work -= 3000 + 2 * points
    for point in range(points):
        here = pools.points[point]
        here.first_entry, here.end_entry, here.jumps, here.wanted = 0, 0, -1, point == 0
    for e in range(search.edge_count):
        search.edges[e].priced_at = -1
    go_to(search, 0)
    for x in range(3):
        operand = search.operands[x]
        for number in range(1, operand.home):
            level = operand.levels[number]
            level.held_at = -1
            level.least_room = (
                0.0 if level.optional else held_at(search, level, 0) * operand.bits * max(level.buffers, 1)
            )
    for s in range(search.state_count):
        state = search.states[s]
        search.live[s >> 5], state.first_arc, state.visits = 0, -1, 0
        state.left[0] = -1.0  # not yet known
        state.remaining = surplus(search, state.pending_groups)
        for x in range(3):
            state.remaining += search.operands[x].levels[state.levels[x]].remaining


@kernel
def _prospect(search: Search, state: State, lanes: Lanes) -> Rank:
    """The best that can come of reaching a state at this cost, at the current point or above."""
    wait = felt = 0.0
    for x in range(3):
        if state.levels[x] < search.operands[x].home:
            wait, felt = wait + search.operands[x].wait, felt + search.operands[x].felt_wait
    return rank(search, added(search, lanes, 0.0, wait, felt), state.remaining)


@kernel
def _store(record: StoredLanes, lanes: Lanes) -> None:
    record.energy, record.inner, record.exposed, record.peak, record.felt, record.mixed = lanes


@kernel
def _merge(search: Search, s: int, lanes: Lanes) -> None:
    old = search.states[s].lanes
    if search.live[s >> 5] >> (s & 31) & 1:
        old.energy, old.mixed = min(old.energy, lanes.energy), min(old.mixed, lanes.mixed)
        old.inner, old.exposed = min(old.inner, lanes.inner), min(old.exposed, lanes.exposed)
        old.peak, old.felt = min(old.peak, lanes.peak), min(old.felt, lanes.felt)
    else:
        search.live[s >> 5] |= 1 << (s & 31)
        _store(old, lanes)


@kernel
def _gather(search: Search, pools: Pools, point: int, packed: int) -> None:
    """Take over the states of the points just below, and those that sliding windows carry here."""
    for a in range(search.lattice_count):
        axis = search.lattice[a]
        if packed >> axis.shift & axis.mask:
            below = pools.points[point - axis.stride]
            for k in range(below.first_entry, below.end_entry):
                entry = pools.entries[k]
                if not search.states[entry.state].stuck >> axis.dim & 1:
                    _merge(search, entry.state, loaded(entry.lanes, 0.0, 0.0))
    jump = pools.points[point].jumps
    while jump >= 0:
        entry, cut = pools.entries[pools.arcs[jump].entry], pools.cuts[pools.arcs[jump].cut]
        _merge(search, _after(search, entry.state, cut), _extend(search, entry, cut, pools.arcs[jump].exposed))
        jump = pools.arcs[jump].next_jump


@kernel
def _after(search: Search, s: int, cut: PricedCut) -> int:
    """The state that a cut leads to. Its lowest bit says whether outputs arrive as partial sums."""
    edge = search.edges[cut.edge]
    s += (edge.target - edge.source) * search.operands[edge.operand].state_stride
    return s & ~1 | (not cut.finished) if edge.operand == 2 else s


@kernel
def _least_exposed(search: Search, state: State, cut: PricedCut, spare: float) -> float:
    """The cut's exposed cycles with the better number of buffers that fits; infinite if none does."""
    exposed = cut.single if room_of(search, cut, state, False) <= spare else math.inf
    return cut.double if cut.double < exposed and room_of(search, cut, state, True) <= spare else exposed


@kernel
def _extend(search: Search, entry: Entry, cut: PricedCut, exposed: float) -> Lanes:
    felt = cut.tail if search.edges[cut.edge].boundary.tail_share else exposed
    return added(search, loaded(entry.lanes, cut.inner, cut.peak), cut.energy, exposed, felt)


@kernel
def _branch(search: Search, pools: Pools, s: int, point: int, packed: int) -> bool:
    """Record the state at this point, and make every cut from it that may still clear the bar."""
    state = search.states[s]
    if search.entry_count == len(pools.entries):
        return False
    entry = pools.entries[search.entry_count]
    entry.state = s
    _store(entry.lanes, loaded(state.lanes, 0.0, 0.0))
    for x in range(3):
        level = search.operands[x].levels[state.levels[x]]
        for e in range(level.first_edge, level.end_edge):
            if search.cut_count + MAX_TILES > len(pools.cuts) or search.arc_count + MAX_TILES > len(pools.arcs):
                return False
            if search.edges[e].priced_at != point:
                price_edge(search, pools.cuts, e, point, packed)
            for c in range(search.edges[e].first_cut, search.edges[e].end_cut):
                exposed = _least_exposed(search, state, pools.cuts[c], search.operands[x].spare)
                if exposed < math.inf:
                    _try_arc(search, pools, entry, c, exposed)
    search.entry_count += 1
    return True


@kernel
def _try_arc(search: Search, pools: Pools, entry: Entry, c: int, exposed: float) -> None:
    number, cut = search.arc_count, pools.cuts[c]
    lanes, target = _extend(search, entry, cut, exposed), _after(search, entry.state, cut)
    state = search.states[target]
    bound = _prospect(search, state, lanes)
    if not clears_bar(search, bound):
        return
    if state.done:
        search.swept_bound = min(search.swept_bound, bound.primary)
    arc = pools.arcs[number]
    arc.entry, arc.cut, arc.exposed, arc.next, state.first_arc = search.entry_count, c, exposed, state.first_arc, number
    search.arc_count += 1
    if cut.run == 1:
        _merge(search, target, lanes)
    else:
        end = pools.points[cut.end]
        arc.next_jump, end.jumps, end.wanted = end.jumps, number, True
