"""Branch and bound through the arcs of a sweep, from the outermost cut inwards.

The sweep took the least of each lane on its own and forgot the room of earlier cuts. Here the cuts placed so
far are counted in full, shared memories and ports included, and the sweep's lanes bound those still to come.
"""

import math

from tilewright.cost.boundary import round_up
from tilewright.cost.timing import add_cut, total_cycles
from tilewright.search.compiler.jit import kernel
from tilewright.search.core.capacity import footprint
from tilewright.search.core.cuts import load_on
from tilewright.search.core.lattice import go_to, within
from tilewright.search.core.objective import added, beats, beats_incumbent, loaded, plain_rank, rank
from tilewright.search.mapper.labels import lanes_that_fit
from tilewright.search.mapper.nogoods import is_ruled_out, port_bit, remember
from tilewright.search.records.bounds import Rank
from tilewright.search.records.pools import Entry, Pools, PricedCut
from tilewright.search.records.progress import Frame, Lanes, State
from tilewright.search.records.search import Search

FRESH = -1  # a frame's cursor before its favourite is known


@kernel
def search_chains(search: Search, pools: Pools, points: int, wide: int) -> bool:
    """Try the chains that bring outputs home finished, or as partial sums. False if the work ran out."""
    if not _start(search, points, wide):
        return True
    depth = 0
    while depth >= 0:
        if (search.budget.work < search.budget.overdraft and search.incumbent.primary < math.inf) or (
            search.budget.halted and search.incumbent.found
        ):
            return False
        frame = search.frames[depth]
        choice = _next_choice(search, pools, depth)
        if choice < 0:
            depth -= 1
            if depth >= 0:
                remember(search, pools, frame)
                _pass_blame(frame, search.frames[depth])
            continue
        arc = pools.arcs[choice >> 1]
        entry, cut = pools.entries[arc.entry], pools.cuts[arc.cut]
        _place(search, frame, search.frames[depth + 1], entry, cut, choice & 1 == 0)
        search.frames[depth + 1].entry = arc.entry
        if entry.state == 0:
            _record(search, pools, depth + 1)
        elif search.space.even or not is_ruled_out(search, pools, search.frames[depth + 1]):
            depth += 1
        else:
            _pass_blame(search.frames[depth + 1], frame)
    return True


@kernel
def _pass_blame(inner: Frame, outer: Frame) -> None:
    outer.blamed_ports |= inner.blamed_ports
    outer.blamed_memories |= inner.blamed_memories


@kernel
def _start(search: Search, points: int, wide: int) -> bool:
    frame, output = search.frames[0], search.operands[2]
    frame.state, frame.point, frame.cursor = search.state_count - 2 + wide, points - 1, FRESH
    frame.packed, _ = go_to(search, points - 1)
    frame.energy = frame.felt = frame.time.via_weights = frame.time.via_inputs = 0.0
    frame.time.steady, frame.blamed_ports, frame.blamed_memories = search.candidate.steps, 0, 0
    for port in range(search.ports.count):
        frame.busy[port] = 0.0
    for memory in range(search.memories.count + 1):
        frame.used[memory] = 0.0
    home = output.levels[output.home].memory
    frame.used[home] = output.home_footprint * wide
    return frame.used[home] <= search.memories.free[home]


@kernel
def _next_choice(search: Search, pools: Pools, depth: int) -> int:
    """The frame's best-bounded choice first, for a low incumbent early; then others that beat it. -1 at the end."""
    frame = search.frames[depth]
    fresh = frame.cursor == FRESH
    if fresh:
        frame.cursor, frame.favourite = 2 * search.states[frame.state].first_arc, -1
    choice, best = frame.cursor, Rank(math.inf, math.inf)
    while choice >= 0:
        arc = pools.arcs[choice >> 1]
        cut = pools.cuts[arc.cut]
        following = 2 * arc.next if choice & 1 else choice + 1
        search.budget.work -= 8
        if not within(cut.packed_end, frame.packed):
            following = 2 * arc.next
        elif choice != frame.favourite:
            frame.cut, frame.double = arc.cut, choice & 1 == 0
            bound = _bound(search, pools, depth, pools.entries[arc.entry], cut)
            if (
                beats(bound, best)
                and beats_incumbent(search, bound)
                and (not search.space.even or _is_even(search, pools, depth))
            ):
                if not fresh:
                    frame.cursor = following
                    return choice
                if frame.favourite < 0:
                    frame.cursor = choice
                best, frame.favourite = bound, choice
        choice = following
    if not fresh or frame.favourite < 0:
        return -1
    frame.cut, frame.double = pools.arcs[frame.favourite >> 1].cut, frame.favourite & 1 == 0
    return frame.favourite


@kernel
def _bound(search: Search, pools: Pools, depth: int, entry: Entry, cut: PricedCut) -> Rank:
    """The best that the chain can become with this cut next. Infinite if the cut cannot come next."""
    frame, edge, state = search.frames[depth], search.edges[cut.edge], search.states[entry.state]
    single, double = cut.buffered[0].exposed, cut.buffered[1].exposed
    memory = search.operands[edge.operand].levels[edge.source].memory
    allowed = double < single if frame.double else single < math.inf
    if not frame.double and double < single and not _open_memories(search, state) >> memory & 1:
        # No later cut wants this memory, so a second buffer that fits is free.
        allowed = allowed and frame.used[memory] + footprint(search, cut, state, True) > search.memories.free[memory]
    if search.space.even and depth and cut.run == 1 and cut.start == frame.point:
        # Cuts at one point are the same in any order, so only the order of the operands is tried.
        outer = pools.cuts[search.frames[depth - 1].cut]
        allowed = allowed and (outer.run > 1 or edge.operand <= search.edges[outer.edge].operand)
    if not allowed:
        return Rank(math.inf, math.inf)
    search.budget.work -= 45
    energy, room = frame.energy + cut.energy, footprint(search, cut, state, frame.double)
    bound = rank(search, _with_outer_cuts(search, frame, state, loaded(entry.lanes), cut), energy)
    if frame.used[memory] + room > state.left[edge.operand]:
        frame.blamed_memories |= beats_incumbent(search, bound) << memory
        return Rank(math.inf, math.inf)
    if search.sweep.tracked_count and beats_incumbent(search, bound):
        lanes, missed = lanes_that_fit(search, pools, entry, frame, memory, room)
        if lanes.energy == math.inf:
            bound = Rank(math.inf, math.inf)
        elif missed:
            bound = rank(search, _with_outer_cuts(search, frame, state, lanes, cut), energy)
        frame.blamed_memories |= 0 if beats_incumbent(search, bound) else missed
    return bound


@kernel
def _with_outer_cuts(search: Search, frame: Frame, state: State, swept: Lanes, cut: PricedCut) -> Lanes:
    """An entry's lanes with the time of this cut and of those placed.

    Each bound on the cycles rises with the frame's waits, as nogoods assume. The swept `busiest` would not.
    """
    ports = search.edges[cut.edge].ports
    own = cut.buffered[1 if frame.double else 0]
    via_weights, via_inputs = frame.time.via_weights + own.via_weights, frame.time.via_inputs + own.via_inputs
    steady, hot, busiest = max(frame.time.steady, own.pace), 0.0, 0.0
    for k in range(4):
        port = ports[k]
        if port >= 0:
            load = frame.busy[port] + load_on(port, ports, own.loads)
            steady = max(steady, round_up(load))
            for x in range(3):
                load += search.operands[x].levels[state.levels[x]].port_floors[port]
            frame.blamed_ports |= port_bit(port) * (load > frame.time.steady)
            hot, busiest = max(hot, round_up(load) if search.ports.hot[port] else 0.0), max(busiest, round_up(load))
    waits, felt = min(via_weights, via_inputs), frame.felt + own.felt
    peak = max(swept.peak, max(steady, hot) + waits - felt) if search.floors.homes_are_hot else swept.peak
    busiest = max(busiest + waits, steady + via_inputs)
    lanes = Lanes(swept.energy, max(swept.steady, steady), swept.exposed, peak, swept.felt, busiest, swept.mixed)
    return added(search, lanes, 0.0, via_weights, felt)


@kernel
def _place(search: Search, frame: Frame, inner: Frame, entry: Entry, cut: PricedCut, double: bool) -> None:
    edge = search.edges[cut.edge]
    inner.state, inner.point, inner.packed, inner.cursor = entry.state, cut.start, cut.packed_start, FRESH
    inner.energy, inner.blamed_ports, inner.blamed_memories = frame.energy + cut.energy, 0, 0
    for memory in range(search.memories.count + 1):
        inner.used[memory] = frame.used[memory]
    memory = search.operands[edge.operand].levels[edge.source].memory
    inner.used[memory] += footprint(search, cut, search.states[entry.state], double)
    for port in range(search.ports.count):
        inner.busy[port] = frame.busy[port]
    own = cut.buffered[1 if double else 0]
    inner.time, inner.felt = frame.time, frame.felt + own.felt
    add_cut(inner.time, inner.busy, edge.ports, own)  # type: ignore[arg-type]


@kernel
def _open_memories(search: Search, state: State) -> int:
    memories = 0
    for x in range(3):
        memories |= search.operands[x].levels[state.levels[x]].open_memories
    return memories


@kernel
def _is_even(search: Search, pools: Pools, depth: int) -> bool:
    """Whether each tier's cuts, down to this frame's, can all have slid from one place."""
    for k in range(depth + 1):
        search.frames[k].level_with = k
    moved = True
    while moved:
        moved = False
        for k in range(depth + 1):
            for other in range(depth + 1):
                frame, lower = search.frames[k], search.frames[other].level_with
                if lower > frame.level_with and _cannot_be_above(search, pools, k, other):
                    frame.level_with, moved = lower, True
    for k in range(depth + 1):
        cut = pools.cuts[search.frames[k].cut]
        place, x = (
            pools.cuts[search.frames[search.frames[k].level_with].cut].packed_start,
            search.edges[cut.edge].operand,
        )
        if (place ^ cut.packed_start) & (search.operands[x].fields if cut.run == 1 else -1):
            return False
        for outer in range(k if cut.run > 1 else 0):
            above = search.frames[outer]
            same = search.edges[pools.cuts[above.cut].edge].operand == x
            if same and pools.cuts[search.frames[above.level_with].cut].start < cut.end:
                return False
    return True


@kernel
def _cannot_be_above(search: Search, pools: Pools, k: int, other: int) -> bool:
    """Whether frame k's cut must be written no higher than the other's: in its tier, or under it in its operand."""
    edge = search.edges[pools.cuts[search.frames[k].cut].edge]
    second = search.edges[pools.cuts[search.frames[other].cut].edge]
    if edge.source == 0 or second.source == 0:
        return False
    tier = search.operands[second.operand].levels[second.source].tier
    return search.operands[edge.operand].levels[edge.source].tier == tier or (
        edge.operand == second.operand and k > other
    )


@kernel
def _record(search: Search, pools: Pools, count: int) -> None:
    """Make the finished chain the best one, if it is."""
    last = search.frames[count]
    cost = plain_rank(search, search.floors.fixed_energy + last.energy, total_cycles(last.time))
    if not beats_incumbent(search, cost):
        return
    if search.space.even:
        _is_even(search, pools, count - 1)
    search.incumbent.found, search.incumbent.value, search.incumbent.count = True, cost.primary, count
    search.incumbent.tie_breaker = cost.secondary
    search.incumbent.primary = cost.primary / (1 + search.goal.tolerance)
    search.incumbent.secondary = 0.0 if search.goal.tolerance else cost.secondary
    for axis in range(search.axis_count):
        for d in range(search.dim_count):
            search.incumbent.unrolled[d][axis] = search.unrolled[d][axis]
    for k in range(count):
        frame, placed = search.frames[k], search.incumbent.cuts[k]
        cut = pools.cuts[frame.cut]
        placed.edge, placed.double, placed.along, placed.run = cut.edge, frame.double, cut.along, cut.run
        placed.level_with = frame.level_with if search.space.even else k
        go_to(search, cut.start)
        for d in range(search.dim_count):
            placed.tile[d], search.incumbent.lengths[d] = (
                search.lattice.tiles[search.dims[d].at].size,
                search.dims[d].length,
            )
