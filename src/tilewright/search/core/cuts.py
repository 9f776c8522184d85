"""Pricing an edge at the current point of the lattice."""

import math
from collections.abc import Sequence

from tilewright.cost.boundary import Price, price, round_up
from tilewright.cost.timing import loads_of, timed
from tilewright.search.compiler.jit import kernel
from tilewright.search.core.capacity import room_at
from tilewright.search.core.lattice import follows_order, within
from tilewright.search.records.pools import Buffered, PricedCut
from tilewright.search.records.problem import Edge
from tilewright.search.records.search import Search


@kernel
def fed_floor(search: Search, x: int, port: int) -> float:
    """The least that an operand's cut at the MAC units puts on a port. All of that is in the steady state."""
    operand = search.operands[x]
    return operand.levels[1].port_floors[port] if operand.home and not operand.levels[1].optional else 0.0


@kernel
def port_floor(search: Search, port: int) -> float:
    total = 0.0
    for x in range(3):
        total += search.operands[x].levels[search.operands[x].home].port_floors[port]
    return total


@kernel
def price_edge(search: Search, cuts: list[PricedCut], e: int, point: int, packed: int, lazily: bool) -> None:
    """Add the edge's cuts at this point to the pool: the plain one, and one for each way its window can slide.

    Lazily, a window only slides all the way. No shorter run costs less, so those can wait for `price_shorter`.
    """
    edge = search.edges[e]
    edge.priced_at, edge.first_cut = point, search.sweep.cut_count
    if search.space.order_count == 0 or follows_order(search, -1, -1):
        if edge.holds or point == 0:
            _add_cut(search, cuts, e, point, packed, -1, 0)
        for d in range(search.dim_count if search.operands[edge.operand].levels[edge.source].slides else 0):
            dim = search.dims[d]
            if dim.slides and dim.positions > 1 and dim.at + 1 < dim.first_tile + dim.tile_count:
                waits = lazily and search.space.order_count == 0 and edge.boundary.group == edge.boundary.child
                if not waits:
                    _add_shorter(search, cuts, e, point, packed, d)
                _add_cut(search, cuts, e, point, packed, d, dim.first_tile + dim.tile_count - 1)
                if waits:
                    cuts[search.sweep.cut_count - 1].first_shorter = -1
    edge.end_cut = search.sweep.cut_count


@kernel
def price_shorter(search: Search, cuts: list[PricedCut], longest: PricedCut) -> None:
    if longest.first_shorter < 0:
        longest.first_shorter = search.sweep.cut_count
        _add_shorter(search, cuts, longest.edge, longest.start, longest.packed_start, longest.along)
        longest.end_shorter = search.sweep.cut_count


@kernel
def _add_shorter(search: Search, cuts: list[PricedCut], e: int, point: int, packed: int, along: int) -> None:
    dim = search.dims[along]
    for end in range(dim.at + 1, dim.first_tile + dim.tile_count - 1):
        if within(search.lattice.tiles[dim.at].packed, search.lattice.tiles[end].packed):
            _add_cut(search, cuts, e, point, packed, along, end)


@kernel
def _add_cut(search: Search, cuts: list[PricedCut], e: int, point: int, packed: int, along: int, end: int) -> None:
    edge, cut = search.edges[e], cuts[search.sweep.cut_count]
    cut.edge, cut.along, cut.run, cut.first_shorter, cut.end_shorter = e, along, 1, 0, 0
    cut.start, cut.end, cut.packed_start, cut.packed_end = point, point, packed, packed
    if along >= 0:
        dim = search.dims[along]
        cut.run = -(-search.lattice.tiles[end].size // search.lattice.tiles[dim.at].size)
        cut.end += (end - dim.at) * dim.stride
        cut.packed_end = packed & ~dim.fields | search.lattice.tiles[end].packed
        if search.space.order_count and not follows_order(search, along, end):
            return
    priced = price(search, edge.boundary, along, cut.run)
    operand = search.operands[edge.operand]
    level = operand.levels[edge.source]
    cut.finished = priced.finished
    cut.energy = priced.child.energy_pj + priced.parent.energy_pj + priced.hop_energy_pj
    cut.room = room_at(search, level, point, False) if edge.source else 0.0
    cut.wide_room = level.wide_room
    ports, cycles = edge.ports, loads_of(priced)
    cut.peak = cut.busiest = 0.0
    for k in range(4):
        if cycles[k]:
            port = ports[k]
            load = port_floor(search, port) - operand.levels[operand.home].port_floors[port] + level.port_floors[port]
            load = round_up((load + load_on(port, ports, cycles)) * (1 - 1e-12))
            is_home = search.floors.homes_are_hot and search.ports.hot[port]
            cut.peak, cut.busiest = max(cut.peak, load if is_home else 0.0), max(cut.busiest, load)
    cut.buffered[0].exposed = cut.buffered[1].exposed = math.inf
    for more in range(level.buffers > 1, 1 + (level.buffers != 1)):
        _set_buffered(search, edge, cut.buffered[more], priced, max(level.buffers, 1 + more))
    search.sweep.cut_count += 1
    search.budget.priced += 1
    search.budget.work -= 250


@kernel
def _set_buffered(search: Search, edge: Edge, buffered: Buffered, priced: Price, buffers: int) -> None:
    timing, ports, cycles = timed(edge.boundary, priced, buffers), edge.ports, loads_of(priced)
    buffered.via_weights, buffered.via_inputs, buffered.pace = timing.via_weights, timing.via_inputs, timing.pace
    buffered.exposed = max(timing.via_weights, timing.via_inputs)
    buffered.steady, buffered.felt = timing.pace, min(timing.via_weights, timing.via_inputs)
    for k in range(4):
        buffered.loads[k], port = timing.loads[k], ports[k]
        if cycles[k]:
            own = load_on(port, ports, timing.loads)
            others = search.ports.fed[port] - (0.0 if edge.source else fed_floor(search, edge.operand, port))
            buffered.steady = max(buffered.steady, round_up((own + others) * (1 - 1e-12)))
            if search.ports.hot[port]:
                idle = buffered.exposed + own - load_on(port, ports, cycles) * (1 - 1e-12)
                buffered.felt = min(buffered.felt, idle // 1)
    if not search.floors.homes_are_hot:
        # A single hot port's loads add up, so the lane counts what this cut puts on it beyond its floor.
        hot, levels = search.floors.hottest, search.operands[edge.operand].levels
        floor = levels[edge.target].port_floors[hot] - levels[edge.source].port_floors[hot]
        buffered.felt += max(0.0, load_on(hot, ports, cycles) - floor - 1e-12 * search.floors.peak - 1e-6) // 1


@kernel
def load_on(port: int, ports: Sequence[int], loads: Sequence[float]) -> float:
    """What a cut puts on one port, which may carry both of its ways."""
    load = 0.0
    for k in range(4):
        load += loads[k] if ports[k] == port else 0.0
    return load
