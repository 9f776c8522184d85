"""Describing a candidate's cuts as contenders for reuse, and bounding the candidate by their conflicts."""

import math

from tilewright.cost.boundary import round_up
from tilewright.search.bounds.reuse_conflict import Contenders, conflict_bound
from tilewright.search.bounds.reuse_factors import set_reuse_factors
from tilewright.search.compiler.jit import kernel
from tilewright.search.core.cuts import port_floor
from tilewright.search.core.objective import allowance, beats, plain_rank
from tilewright.search.records.bounds import ConflictGroup, Contender, Curve, Rank
from tilewright.search.records.problem import Edge
from tilewright.search.records.search import Search


@kernel
def set_surpluses(search: Search, incumbent: Rank) -> bool:
    """Bound each group of a candidate whose floors are set. False as soon as that cannot beat the incumbent."""
    for d in range(search.dim_count):
        search.dims[d].positions = search.dims[d].steps
    set_reuse_factors(search)
    search.floors.at_homes = search.floors.contested_load = 0.0
    for g in range(search.conflicts.count):
        search.conflicts.groups[g].surplus = 0.0
    for k in range(search.conflicts.count if search.conflicts.listed else 0):
        g = (search.conflicts.vetoing + k) % search.conflicts.count
        group = search.conflicts.groups[g]
        for x in range(3):
            _describe_arrival(search, group.contenders[x], x, group.targets[x])
        allowed, group.orders.open = allowance(search, incumbent, search.floors.energy, search.floors.cycles), -1
        group.surplus, load = conflict_bound(search, contenders_of(group), allowed, group.orders, False)
        if group.surplus < math.inf:
            search.floors.cycles = max(search.floors.cycles, round_up(load * (1 - 1e-12)))
            search.floors.at_homes = round_up(load * (1 - 1e-12)) if g == 0 else search.floors.at_homes
            if g and load > search.floors.contested_load:
                search.floors.contested_load, search.floors.contested_port = load, _steepest_port(group)
        energy = search.floors.energy + surplus(search, -1)
        if energy == math.inf or not beats(plain_rank(search, energy, search.floors.cycles), incumbent):
            if group.surplus > search.conflicts.groups[search.conflicts.vetoing].surplus:
                search.conflicts.vetoing = g
            return False
    return True


@kernel
def _steepest_port(group: ConflictGroup) -> int:
    """The port that would be busiest if no contender had any reuse."""
    port, most = -1, 0.0
    for x in range(3):
        contender = group.contenders[x]
        load = contender.port_floor + contender.cycles.slope * (contender.reuse - 1)
        if contender.reuse > 1 and load > most:
            port, most = contender.port, load
    return port


@kernel
def contenders_of(group: ConflictGroup) -> Contenders:
    return group.contenders[0], group.contenders[1], group.contenders[2]


@kernel
def surplus(search: Search, groups: int) -> float:
    """The least energy above the floors that a set of groups adds."""
    most = 0.0
    for p in range(2):
        total = 0.0
        for g in range(search.conflicts.count):
            if (groups & search.conflicts.partitions[p]) >> g & 1:
                total += search.conflicts.groups[g].surplus
        most = max(most, total)
    return most


@kernel
def describe_departures(search: Search, x: int) -> None:
    """Set the contender of each level: the cut that leaves it. Only a memory's cut can be one."""
    for number in range(search.operands[x].home + 1):
        level = search.operands[x].levels[number]
        _clear(level.contender, x)
        for e in range(level.first_edge, level.end_edge if number else 0):
            _admit(search, level.contender, search.edges[e], e == level.first_edge)


@kernel
def _describe_arrival(search: Search, contender: Contender, x: int, target: int) -> None:
    """The cut that leads into a level."""
    _clear(contender, x)
    levels, edges, growth = search.operands[x].levels, 0, 0.0
    for e in range(levels[0].first_edge, levels[target].first_edge):
        if search.edges[e].target == target:
            _admit(search, contender, search.edges[e], edges == 0)
            edges, growth = edges + 1, max(growth, contender.capacity / contender.unit)
    if edges > 1:
        contender.memory, contender.capacity, contender.unit, contender.wide_unit = -1 - x, growth, 1.0, 1.0


@kernel
def _clear(contender: Contender, x: int) -> None:
    """A cut that costs nothing and takes no room."""
    contender.memory, contender.port, contender.windowed = -1 - x, -1, False
    contender.capacity, contender.unit, contender.wide_unit = math.inf, 1.0, 1.0
    contender.reuse = contender.port_floor = contender.energy.jump = contender.energy.slope = 0.0
    contender.cycles.jump = contender.cycles.slope = 0.0


@kernel
def _admit(search: Search, contender: Contender, edge: Edge, first: bool) -> None:
    """Where bypass offers several edges, a contender takes the kindest figure of any."""
    reuse, port = _most_reuse(search, edge), edge.ports[2]
    if first:
        contender.reuse, contender.port, contender.port_floor = reuse, port, port_floor(search, port)
        contender.energy.jump = contender.energy.slope = contender.cycles.jump = contender.cycles.slope = math.inf
    contender.reuse = min(contender.reuse, reuse)
    _lower(contender.energy, edge.energy, True)
    _lower(contender.cycles, edge.cycles, port == contender.port)
    _set_footprint(search, contender, edge)


@kernel
def _lower(curve: Curve, other: Curve, counts: bool) -> None:
    curve.jump, curve.slope = min(curve.jump, max(other.jump, 0.0) * counts), min(curve.slope, other.slope * counts)


@kernel
def _most_reuse(search: Search, edge: Edge) -> float:
    reuse = 1.0
    for d in range(search.dim_count):
        if edge.holds and search.dims[d].reuses == edge.operand:
            share = search.sides[edge.ideal.child].shares[d]
            reuse *= share.size / share.copies if share.served == 1 else search.dims[d].steps
    return reuse


@kernel
def _set_footprint(search: Search, contender: Contender, edge: Edge) -> None:
    if edge.source == 0:
        contender.capacity, contender.unit, contender.wide_unit = 1.0 if edge.holds else math.inf, 1.0, 1.0
        return
    operand = search.operands[edge.operand]
    level = operand.levels[edge.source]
    side = search.sides[level.side]
    elements = side.padded_served * max(level.buffers, 1) * (1 - 1e-12)
    for d in range(search.dim_count):
        dim = search.dims[d]
        if operand.spanning >> d & 1:
            extent = dim.held_extent if side.in_windows else side.shares[d].size
            elements *= min(side.shares[d].served, min(extent, dim.steps * side.shares[d].served) / dim.steps)
    contender.memory, contender.capacity, contender.windowed = (
        level.memory,
        search.memories.free[level.memory],
        side.in_windows != 0,
    )
    contender.unit = elements * level.storage.bits
    contender.wide_unit = max(contender.unit, elements * level.partial_bits)
