"""Describing a candidate's cuts as rivals, and bounding the candidate by their contests."""

import math

from tilewright.cost.boundary import round_up
from tilewright.search.mapper.floors import port_floor
from tilewright.search.mapper.growths import set_growths
from tilewright.search.mapper.jit import kernel
from tilewright.search.mapper.ranking import allowance, beats, plain_rank
from tilewright.search.mapper.records import Curve, Edge, Group, Rank, Rival, Search
from tilewright.search.mapper.rivalry import Rivals, contest


@kernel
def set_surpluses(search: Search, bar: Rank) -> bool:
    """Bound each group of a candidate whose floors are set. False as soon as that misses the bar."""
    for d in range(search.dim_count):
        search.dims[d].placed = 1
    set_growths(search)
    for g in range(search.group_count):
        search.groups[g].surplus = 0.0
    for k in range(search.group_count if search.listed else 0):
        g = (search.vetoing_group + k) % search.group_count
        group = search.groups[g]
        for x in range(3):
            _describe_arrival(search, group.rivals[x], x, group.targets[x])
        allowed, group.orders.open = allowance(search, bar, search.floor_energy, search.floor_cycles, 0.0), -1
        group.surplus, load = contest(search, rivals_of(group), allowed, group.orders, False)
        if group.surplus < math.inf:
            search.floor_cycles = max(search.floor_cycles, round_up(load * (1 - 1e-12)))
        energy = search.floor_energy + surplus(search, -1)
        if energy == math.inf or not beats(plain_rank(search, energy, search.floor_cycles), bar):
            if group.surplus > search.groups[search.vetoing_group].surplus:
                search.vetoing_group = g
            return False
    return True


@kernel
def rivals_of(group: Group) -> Rivals:
    return group.rivals[0], group.rivals[1], group.rivals[2]


@kernel
def surplus(search: Search, groups: int) -> float:
    """The least energy above the floors that a set of groups adds."""
    most = 0.0
    for p in range(2):
        total = 0.0
        for g in range(search.group_count):
            if (groups & search.partitions[p]) >> g & 1:
                total += search.groups[g].surplus
        most = max(most, total)
    return most


@kernel
def describe_departures(search: Search, x: int) -> None:
    """Set the rival of each level: the cut that leaves it. Only a memory's cut can be one."""
    for number in range(search.operands[x].home + 1):
        level = search.operands[x].levels[number]
        _clear(level.rival, x)
        for e in range(level.first_edge, level.end_edge if number else 0):
            _admit(search, level.rival, search.edges[e], e == level.first_edge)


@kernel
def _describe_arrival(search: Search, rival: Rival, x: int, target: int) -> None:
    """The cut that leads into a level."""
    _clear(rival, x)
    levels, edges, growth = search.operands[x].levels, 0, 0.0
    for e in range(levels[0].first_edge, levels[target].first_edge):
        if search.edges[e].target == target:
            _admit(search, rival, search.edges[e], edges == 0)
            edges, growth = edges + 1, max(growth, rival.capacity / rival.unit)
    if edges > 1:
        rival.memory, rival.capacity, rival.unit, rival.wide_unit = -1 - x, growth, 1.0, 1.0


@kernel
def _clear(rival: Rival, x: int) -> None:
    """A cut that costs nothing and takes no room."""
    rival.memory, rival.port, rival.windowed = -1 - x, -1, False
    rival.capacity, rival.unit, rival.wide_unit = math.inf, 1.0, 1.0
    rival.reuse = rival.port_floor = rival.energy.jump = rival.energy.slope = 0.0
    rival.cycles.jump = rival.cycles.slope = 0.0


@kernel
def _admit(search: Search, rival: Rival, edge: Edge, first: bool) -> None:
    """Where bypass offers several edges, a rival takes the kindest figure of any."""
    reuse, port = _most_reuse(search, edge), edge.ports[2]
    if first:
        rival.reuse, rival.port, rival.port_floor = reuse, port, port_floor(search, port)
        rival.energy.jump = rival.energy.slope = rival.cycles.jump = rival.cycles.slope = math.inf
    rival.reuse = min(rival.reuse, reuse)
    _lower(rival.energy, edge.energy, True)
    _lower(rival.cycles, edge.cycles, port == rival.port)
    _set_room(search, rival, edge)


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
def _set_room(search: Search, rival: Rival, edge: Edge) -> None:
    if edge.source == 0:
        rival.capacity, rival.unit, rival.wide_unit = 1.0 if edge.holds else math.inf, 1.0, 1.0
        return
    operand = search.operands[edge.operand]
    level = operand.levels[edge.source]
    side = search.sides[level.side]
    elements = side.padded_served * max(level.buffers, 1) * (1 - 1e-12)
    for d in range(search.dim_count):
        dim = search.dims[d]
        if operand.spanning >> d & 1:
            extent = dim.room_extent if side.in_windows else side.shares[d].size
            elements *= min(side.shares[d].served, min(extent, dim.steps * side.shares[d].served) / dim.length)
    rival.memory, rival.capacity, rival.windowed = level.memory, search.free[level.memory], side.in_windows != 0
    rival.unit, rival.wide_unit = elements * operand.bits, elements * operand.partial_bits
