"""Pricing an edge at the current point of the lattice."""

import math

from tilewright.cost.boundary import overlap, price, round_up
from tilewright.cost.traffic import held, moved
from tilewright.search.mapper.floors import loads, port_floor
from tilewright.search.mapper.jit import kernel
from tilewright.search.mapper.lattice import follows_order, within
from tilewright.search.mapper.records import Level, PricedCut, Search, State


@kernel
def held_at(search: Search, level: Level, point: int) -> float:
    if level.held_at != point:
        level.held_at, level.held = point, held(search, search.sides[level.side])
    return level.held


@kernel
def has_room(search: Search, state: State, point: int) -> bool:
    """Whether the state's next cuts fit together if they are all made here. Higher points need no less.

    Sets each operand's `spare`: the most room that the others leave to its next cut.
    """
    if state.left[0] == -1:
        _set_left(search, state)
    for x in range(3):
        operand, wide = search.operands[x], x == 2 and state.wide
        level = operand.levels[state.levels[x]]
        operand.memory, operand.room = level.memory, 0.0
        if state.levels[x] == operand.home:
            operand.room = operand.home_room if wide else 0.0
        elif state.levels[x]:
            bits = operand.partial_bits if wide and not search.packs_sums else operand.bits
            operand.room = held_at(search, level, point) * bits * max(level.buffers, 1)
    for x in range(3):
        operand = search.operands[x]
        operand.spare = state.left[x]
        for y in range(3):
            operand.spare -= search.operands[y].room if y != x and search.operands[y].memory == operand.memory else 0.0
        if operand.room > operand.spare:
            return False
    return True


@kernel
def _set_left(search: Search, state: State) -> None:
    """The room in each operand's next memory, less the smallest tiles of the cuts that were made there before."""
    for x in range(3):
        memory = search.operands[x].levels[state.levels[x]].memory
        state.left[x] = search.free[memory]
        for y in range(3):
            for number in range(1, state.levels[y]):
                level = search.operands[y].levels[number]
                state.left[x] -= level.least_room if level.memory == memory else 0.0


@kernel
def set_waits(search: Search) -> None:
    """Bound what each operand's outermost cut exposes: one mean tile, which only grows up the lattice."""
    periods, grows = 1.0, True
    for d in range(search.dim_count):
        dim = search.dims[d]
        periods, grows = periods * dim.positions, grows and dim.length == dim.steps
    for x in range(3):
        operand = search.operands[x]
        operand.wait = operand.felt_wait = 0.0
        if operand.last_edge >= 0 and grows:
            ideal = search.edges[operand.last_edge].ideal
            traffic = moved(search, search.sides[ideal.parent])
            cycles = traffic.elements * ideal.bits * ideal.parent_link.access_cycles / traffic.instances
            operand.wait = max(0.0, cycles / periods - 1)
            operand.felt_wait = min(operand.wait, ideal.tail_share * search.step_count / periods)


@kernel
def price_edge(search: Search, cuts: list[PricedCut], e: int, point: int, packed: int) -> None:
    """Add the edge's cuts at this point to the pool: the plain one, and one for each way its window can slide."""
    edge = search.edges[e]
    edge.priced_at, edge.first_cut = point, search.cut_count
    if search.order_count == 0 or follows_order(search, -1, 1):
        if edge.holds or point == 0:
            _add_cut(search, cuts, e, point, packed, -1, 0)
        for d in range(search.dim_count if search.operands[edge.operand].levels[edge.source].slides else 0):
            dim = search.dims[d]
            if dim.slides and dim.positions > 1:
                for end in range(dim.at + 1, dim.first_tile + dim.tile_count):
                    if within(search, search.tiles[dim.at].packed, search.tiles[end].packed):
                        _add_cut(search, cuts, e, point, packed, d, end)
    edge.end_cut = search.cut_count


@kernel
def _add_cut(search: Search, cuts: list[PricedCut], e: int, point: int, packed: int, along: int, end: int) -> None:
    edge, cut = search.edges[e], cuts[search.cut_count]
    cut.edge, cut.along, cut.run = e, along, 1
    cut.start, cut.end, cut.packed_start, cut.packed_end = point, point, packed, packed
    if along >= 0:
        dim = search.dims[along]
        cut.run = search.tiles[end].size // search.tiles[dim.at].size
        cut.end += (end - dim.at) * dim.stride
        cut.packed_end = packed & ~dim.fields | search.tiles[end].packed
        if search.order_count and not follows_order(search, along, cut.run):
            return
    priced = price(search, edge.boundary, along, cut.run)
    operand = search.operands[edge.operand]
    level = operand.levels[edge.source]
    cut.finished = priced.finished
    cut.energy = priced.child.energy_pj + priced.parent.energy_pj + priced.hop_energy_pj
    cut.single = priced.single_cycles + priced.fill_cycles if level.buffers <= 1 else math.inf
    cut.double = priced.double_cycles + priced.fill_cycles if level.buffers != 1 and edge.source else math.inf
    cut.tail = priced.tail_cycles + priced.fill_cycles
    cut.held = held_at(search, level, point) if edge.source else 0.0
    ports, cycles = edge.ports, loads(edge.boundary, priced)
    cut.inner = cut.peak = 0.0
    for k in range(4):
        cut.loads[k], port = cycles[k], ports[k]
        if cycles[k]:
            load = port_floor(search, port) - operand.levels[operand.home].port_floors[port] + level.port_floors[port]
            for other in range(4):
                load += cycles[other] if ports[other] == port else 0.0
            load = round_up(load * (1 - 1e-12))
            cut.inner, cut.peak = max(cut.inner, 0.0 if search.home_ports[port] else load), max(cut.peak, load)
    search.cut_count += 1
    search.priced += 1
    search.work -= 150


@kernel
def overlap_of(search: Search, cut: PricedCut, double: bool) -> float:
    """What to take off the load on the cut's third port, the parent's on the main way."""
    return overlap(search.edges[cut.edge].boundary, cut.loads[2], (cut.double if double else cut.single) - cut.tail)


@kernel
def room_of(search: Search, cut: PricedCut, state: State, double: bool) -> float:
    """The bits that a cut takes when it is made from a state."""
    edge = search.edges[cut.edge]
    operand = search.operands[edge.operand]
    wide = state.wide and not (search.packs_sums and cut.finished)
    buffers = max(operand.levels[edge.source].buffers, 2) if double else 1
    return cut.held * (operand.partial_bits if wide else operand.bits) * buffers
