"""The least that each cut of a candidate can cost, if it alone had its best tile."""

import math

from tilewright.cost.boundary import Boundary, Price, is_private, price, round_up, stays_put, steps_held
from tilewright.cost.timing import loads_of
from tilewright.cost.traffic import share_out
from tilewright.search.compiler.jit import kernel
from tilewright.search.core.capacity import measure
from tilewright.search.core.cuts import fed_floor, port_floor
from tilewright.search.core.objective import beats, plain_rank
from tilewright.search.records.bounds import Rank
from tilewright.search.records.problem import Edge, OperandState
from tilewright.search.records.search import Search


@kernel
def cover(search: Search, loops: int) -> None:
    """Make the tile all of the given loops, and one step of the others."""
    for d in range(search.dim_count):
        dim = search.dims[d]
        dim.tile, dim.positions = (dim.steps, 1) if loops >> d & 1 else (1, dim.steps)


@kernel
def set_floors(search: Search, incumbent: Rank) -> bool:
    """Bound every edge of the unrolling in `search`, and so the whole. False once that cannot beat the incumbent."""
    energy, cycles = search.floors.fixed_energy, max(search.candidate.steps, search.floors.least_cycles)
    for x in range(3):
        energy += search.operands[x].least_energy
    for k in range(3):
        # The operand that ruled out the last candidate is the likeliest to rule out this one.
        x = (search.floors.vetoing + k) % 3
        energy += _bound_operand(search, search.operands[x]) - search.operands[x].least_energy
        if not beats(plain_rank(search, energy * (1 - 1e-13), cycles), incumbent):
            search.floors.vetoing = x
            return False
    search.floors.energy, search.floors.cycles = search.floors.fixed_energy, cycles
    for x in range(3):
        search.floors.energy += search.operands[x].levels[0].remaining
        _bound_ports(search, search.operands[x])
    for port in range(search.ports.count):
        search.floors.cycles = max(search.floors.cycles, round_up(port_floor(search, port)))
    return beats(plain_rank(search, search.floors.energy, search.floors.cycles), incumbent) and _take_homes(search)


@kernel
def _bound_operand(search: Search, operand: OperandState) -> float:
    """Set the floors of the operand's edges, and return the least energy of its whole route."""
    for s in range(operand.first_side, operand.end_side):
        share_out(search, search.sides[s])
    for number in range(operand.home - 1, -1, -1):
        level = operand.levels[number]
        level.remaining = math.inf
        for e in range(level.first_edge, level.end_edge):
            edge = search.edges[e]
            if not (edge.is_fixed and edge.floor):
                _bound_edge(search, edge)
            level.remaining = min(level.remaining, edge.floor + operand.levels[edge.target].remaining)
    return operand.levels[0].remaining


@kernel
def _bound_ports(search: Search, operand: OperandState) -> None:
    """Edges come in the order of their sources, so a source's floors are final when its edges are read."""
    search.budget.work -= 100
    for number in range(1, operand.home + 1):
        for port in range(search.ports.count):
            operand.levels[number].port_floors[port] = math.inf
    for e in range(operand.levels[0].first_edge, operand.levels[operand.home].first_edge):
        edge, through = search.edges[e], search.ports.sums
        source, target = operand.levels[edge.source].port_floors, operand.levels[edge.target].port_floors
        for port in range(search.ports.count):
            through[port] = source[port]
        for k in range(4):
            if edge.floor_loads[k]:
                through[edge.ports[k]] += edge.floor_loads[k]
        for port in range(search.ports.count):
            target[port] = min(target[port], through[port])


@kernel
def choose_hot_ports(search: Search) -> None:
    """They are the homes' ports, which any refetch loads further, unless a port on the chip is busier already."""
    floors, ports, hottest, most = search.floors, search.ports, -1, search.floors.at_homes
    floors.steady = search.candidate.steps
    for port in range(ports.count):
        ports.fed[port] = fed_floor(search, 0, port) + fed_floor(search, 1, port) + fed_floor(search, 2, port)
        floors.steady = max(floors.steady, round_up(ports.fed[port]))
        if port_floor(search, port) > most:
            hottest, most = port, port_floor(search, port)
    if floors.contested_load > most and floors.contested_port >= 0:
        hottest, most = floors.contested_port, floors.contested_load
    floors.hottest = hottest
    floors.port_bound = most > floors.steady
    floors.homes_are_hot = hottest < 0 or ports.at_home[hottest] != 0 or not floors.port_bound
    floors.peak = floors.at_homes * floors.homes_are_hot
    for port in range(ports.count):
        ports.hot[port] = ports.at_home[port] != 0 if floors.homes_are_hot else port == hottest
        floors.peak = max(floors.peak, round_up(port_floor(search, port)) if ports.hot[port] else 0.0)


@kernel
def _take_homes(search: Search) -> bool:
    """Set aside the room of the whole tensors."""
    for memory in range(search.memories.count + 1):
        search.memories.free[memory] = search.memories.capacity[memory]
    cover(search, -1)
    for x in range(3):
        operand = search.operands[x]
        if operand.home:
            home = operand.levels[operand.home]
            measure(search, home)
            operand.home_footprint = 0 if search.memories.packs_sums else home.wide_room - home.room
            search.memories.free[home.memory] -= home.room
            if search.memories.free[home.memory] < 0:
                return False
    return True


@kernel
def partial_rank(search: Search, later: int, spare: float, cycles: float) -> Rank:
    """A bound on every way to spread the `later` loops over `spare` more units, given the unrolling of the others.

    More unrolling only adds copies to a cut, unless it lets more units share a transfer. Such cuts count as free.
    """
    energy = search.floors.least_energy
    for x in range(3):
        operand = search.operands[x]
        for s in range(operand.first_side, operand.end_side):
            share_out(search, search.sides[s])
        for number in range(operand.home - 1, -1, -1):
            level = operand.levels[number]
            level.remaining = math.inf
            for e in range(level.first_edge, level.end_edge):
                edge, floor = search.edges[e], 0.0
                if not later & _relieving_loops(search, edge):
                    cut = _at_best_tile(search, edge, edge.ideal)
                    floor = cut.child.energy_pj + cut.parent.energy_pj
                    if not level.optional and level.end_edge == level.first_edge + 1:
                        is_shared = search.sides[edge.ideal.parent].axes + 1 == 1 << search.axis_count
                        cycles = max(cycles, cut.parent.cycles / (1.0 if is_shared else spare))
                level.remaining = min(level.remaining, floor + operand.levels[edge.target].remaining)
        energy += max(0.0, operand.levels[0].remaining - operand.least_energy)
    return plain_rank(search, energy * (1 - 1e-12), cycles * (1 - 1e-12))


@kernel
def _relieving_loops(search: Search, edge: Edge) -> int:
    child = search.sides[edge.ideal.child]
    if edge.ideal.passing < 1:
        return -1
    if edge.source == 0:
        return ~child.relevant | child.in_windows
    return child.relevant if child.padded_units else 0


@kernel
def _at_best_tile(search: Search, edge: Edge, boundary: Boundary) -> Price:
    search.budget.work -= 150
    source = search.operands[edge.operand].levels[edge.source]
    edge.holds = True
    if edge.source == 0:
        cover(search, 0)
        edge.holds = stays_put(search, boundary)
        cover(search, ~search.sides[boundary.child].relevant if edge.holds else 0)
    else:
        cover(search, -1)
        for d in range(search.dim_count):
            if source.slides and search.dims[d].slides:
                search.dims[d].tile = search.dims[d].freedom.extent  # a sliding window may fetch no halo at all
    return price(search, boundary, -1, 1)


@kernel
def _bound_edge(search: Search, edge: Edge) -> None:
    """At the MAC units the tile is known, so its words and hops are too."""
    cut = _at_best_tile(search, edge, edge.ideal if edge.source else edge.boundary)
    edge.floor = cut.child.energy_pj + cut.parent.energy_pj + cut.hop_energy_pj
    edge.floor_loads[0], edge.floor_loads[1], edge.floor_loads[2], edge.floor_loads[3] = loads_of(cut)
    _set_curves(search, edge, cut)


@kernel
def _set_curves(search: Search, edge: Edge, cut: Price) -> None:
    """How the edge's energy, and its load on the parent's port, grow when its tile is fetched several times."""
    ideal = edge.ideal
    energy = cut.child.energy_pj + cut.parent.energy_pj
    cycles = edge.floor_loads[2]
    edge.energy.jump, edge.energy.slope, edge.cycles.jump, edge.cycles.slope = 0.0, energy, 0.0, cycles
    if ideal.passing < 1 and is_private(search, ideal):
        # Refetches cost no more once the input is read in each step that needs it. The chord lies below that curve.
        steps = steps_held(search, search.sides[ideal.source])
        chord = max(0.0, steps * ideal.passing - 1) / max(steps - 1, 1e-9)
        edge.energy.slope, edge.cycles.slope = energy * chord, cycles * (chord if ideal.skips else 1.0)
    if edge.operand == 2 and edge.source:
        # Partial sums are wider than results, and travel both ways.
        below, above = cut.child.elements * ideal.partial_bits, cut.parent.elements * ideal.partial_bits
        up = below * ideal.child_link.word_pj + above * ideal.parent_link.word_pj
        down = below * ideal.child_back.word_pj + above * ideal.parent_back.word_pj
        first_down = 0.0 if ideal.skips_first_read else 1.0
        edge.energy.jump, edge.energy.slope = up + first_down * down - energy, up + down
        busiest = above / search.sides[ideal.parent].instances
        up = busiest * ideal.parent_link.access_cycles
        both_ways = ideal.parent_back.port == ideal.parent_link.port
        down = busiest * ideal.parent_back.access_cycles * both_ways
        cycles += cut.parent.back_cycles * both_ways
        edge.cycles.jump, edge.cycles.slope = up + first_down * down - cycles, up + down
