"""The least that each cut of a candidate can cost, if it alone had its best tile."""

import math

from tilewright.cost.boundary import Boundary, Link, Price, price, round_up, stays_put
from tilewright.cost.traffic import Side, held, share_out
from tilewright.search.mapper.jit import kernel
from tilewright.search.mapper.records import Edge, Search


@kernel
def cover(search: Search, loops: int) -> None:
    """Make the tile all of the given loops, and one step of the others."""
    for d in range(search.dim_count):
        dim = search.dims[d]
        dim.tile, dim.positions = (dim.steps, 1) if loops >> d & 1 else (1, dim.steps)


@kernel
def links(boundary: Boundary) -> tuple[Link, Link, Link, Link]:
    return boundary.child_link, boundary.child_back, boundary.parent_link, boundary.parent_back


@kernel
def loads(cut: Price) -> tuple[float, float, float, float]:
    """The busy cycles on each of `links`."""
    return cut.child.cycles, cut.child.back_cycles, cut.parent.cycles, cut.parent.back_cycles


@kernel
def set_floors(search: Search) -> bool:
    """Bound every edge of the unrolling in `search`, and from them the whole. False if the homes overflow."""
    for s in range(search.side_count):
        share_out(search, search.sides[s])
    if not _take_homes(search):
        return False
    for x in range(3):
        for number in range(search.operands[x].home + 1):
            level = search.operands[x].levels[number]
            level.remaining = 0.0 if number == search.operands[x].home else math.inf
            for port in range(search.port_count):
                level.port_floors[port] = math.inf if number else 0.0
    for e in range(search.edge_count):
        _bound_edge(search, search.edges[e])
    for e in range(search.edge_count - 1, -1, -1):
        edge = search.edges[e]
        levels = search.operands[edge.operand].levels
        levels[edge.source].remaining = min(levels[edge.source].remaining, edge.floor + levels[edge.target].remaining)
    search.floor_energy, search.floor_cycles = search.fixed_energy, search.base_cycles
    for x in range(3):
        search.floor_energy += search.operands[x].levels[0].remaining
    for port in range(search.port_count):
        search.floor_cycles = max(search.floor_cycles, round_up(port_floor(search, port)))
    return True


@kernel
def port_floor(search: Search, port: int) -> float:
    total = 0.0
    for x in range(3):
        total += search.operands[x].levels[search.operands[x].home].port_floors[port]
    return total


@kernel
def _take_homes(search: Search) -> bool:
    """Set aside the room of the whole tensors."""
    for memory in range(search.memory_count + 1):
        search.free[memory] = search.capacity[memory]
    cover(search, -1)
    for x in range(3):
        operand = search.operands[x]
        if operand.home:
            home = operand.levels[operand.home]
            elements = held(search, search.sides[home.side])
            operand.home_room = 0 if search.packs_sums else elements * (operand.partial_bits - operand.bits)
            search.free[home.memory] -= elements * operand.bits
            if search.free[home.memory] < 0:
                return False
    return True


@kernel
def _bound_edge(search: Search, edge: Edge) -> None:
    """Edges come in the order of their sources, so the source's port floors are final."""
    operand, ideal = search.operands[edge.operand], edge.ideal
    source, target = operand.levels[edge.source], operand.levels[edge.target]
    child = search.sides[ideal.child]
    edge.holds = True
    if edge.source == 0:
        cover(search, 0)
        edge.holds = stays_put(search, ideal)
        cover(search, ~child.relevant if edge.holds else 0)
    else:
        cover(search, -1)
        for d in range(search.dim_count):
            if source.slides and search.dims[d].slides:
                search.dims[d].tile = search.dims[d].freedom.extent  # a sliding window may fetch no halo at all
    cut = price(search, ideal, -1, 1)
    edge.floor = cut.child.energy_pj + cut.parent.energy_pj + cut.hop_energy_pj
    ports, cycles = links(ideal), loads(cut)
    for port in range(search.port_count):
        load = source.port_floors[port]
        for k in range(4):
            load += cycles[k] if ports[k].port == port else 0.0
        target.port_floors[port] = min(target.port_floors[port], load)
    _set_curves(search, edge, child, cut)


@kernel
def _set_curves(search: Search, edge: Edge, child: Side, cut: Price) -> None:
    """How the edge's energy, and its load on the outermost port, grow when its tile is fetched several times."""
    ideal, outer = edge.ideal, search.outer_port
    edge.reuse = 1.0
    for d in range(search.dim_count):
        if edge.holds and search.dims[d].reuses == edge.operand:
            share = child.shares[d]
            edge.reuse *= share.size / share.copies if share.served == 1 else search.dims[d].steps
    energy = cut.child.energy_pj + cut.parent.energy_pj
    cycles = cut.parent.cycles * (ideal.parent_link.port == outer)
    edge.energy.jump, edge.energy.slope, edge.cycles.jump, edge.cycles.slope = 0.0, energy, 0.0, cycles
    if edge.operand == 2 and edge.source:
        # Partial sums are wider than results, and travel both ways.
        below, above = cut.child.elements * ideal.partial_bits, cut.parent.elements * ideal.partial_bits
        up = below * ideal.child_link.word_pj + above * ideal.parent_link.word_pj
        down = below * ideal.child_back.word_pj + above * ideal.parent_back.word_pj
        first_down = 0.0 if ideal.skips_first_read else 1.0
        edge.energy.jump, edge.energy.slope = up + first_down * down - energy, up + down
        above /= search.sides[ideal.parent].instances
        up = above * ideal.parent_link.access_cycles * (ideal.parent_link.port == outer)
        down = above * ideal.parent_back.access_cycles * (ideal.parent_back.port == outer)
        cycles += cut.parent.back_cycles * (ideal.parent_back.port == outer)
        edge.cycles.jump, edge.cycles.slope = up + first_down * down - cycles, up + down
