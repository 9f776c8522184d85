"""The room that cuts take in their memories."""

from tilewright.cost.storage import room
from tilewright.cost.traffic import held, summed
from tilewright.search.compiler.jit import kernel
from tilewright.search.records.pools import PricedCut
from tilewright.search.records.problem import RouteLevel
from tilewright.search.records.progress import State
from tilewright.search.records.search import Search

_TOO_LARGE = 2.0**200  # bits that no memory has; unlike infinity they can be subtracted again


@kernel
def set_least_footprints(search: Search) -> bool:
    """At the lowest point, find the room that each level takes in any mapping. False if a memory cannot give it."""
    for memory in range(search.memories.count + 1):
        search.memories.unclaimed[memory] = search.memories.free[memory]
    for x in range(3):
        operand = search.operands[x]
        for number in range(1, operand.home):
            level = operand.levels[number]
            level.held_at, level.least_footprint = -1, 0.0
            if not level.optional:
                wide = x == 2 and _holds_partial_sums(search, number)
                level.least_footprint = room_at(search, level, 0, wide) * max(level.buffers, 1)
            search.memories.unclaimed[level.memory] -= level.least_footprint
            if search.memories.unclaimed[level.memory] < 0:
                return False
    return True


@kernel
def _holds_partial_sums(search: Search, number: int) -> bool:
    """Whether a level of the outputs cannot help it."""
    level = search.operands[2].levels[number]
    boundary = search.edges[level.end_edge - 1].boundary
    if search.memories.packs_sums:
        return not summed(search, search.sides[boundary.parent], boundary.reduction, False)
    return not summed(search, search.sides[level.side], boundary.reduction, number == 1)


@kernel
def room_at(search: Search, level: RouteLevel, point: int, wide: bool) -> float:
    """The bits of a level's tile at the current point."""
    if level.held_at != point:
        level.held_at = point
        measure(search, level)
    return level.wide_room if wide else level.room


@kernel
def measure(search: Search, level: RouteLevel) -> None:
    side = search.sides[level.side]
    elements = held(search, side)
    level.room = room(search, side, level.storage, elements)
    for d in range(search.dim_count if level.limited else 0):
        if level.limited >> d & 1 and search.dims[d].tile > level.most_steps[d]:
            level.room = _TOO_LARGE
    level.wide_room = max(level.room, elements * level.partial_bits)


@kernel
def fits(search: Search, state: State, point: int) -> bool:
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
            operand.room = operand.home_footprint if wide else 0.0
        elif state.levels[x]:
            wide = wide and not search.memories.packs_sums
            operand.room = room_at(search, level, point, wide) * max(level.buffers, 1)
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
    """The room in each operand's next memory, less the least that the cuts before take there."""
    for x in range(3):
        memory = search.operands[x].levels[state.levels[x]].memory
        state.left[x] = search.memories.free[memory]
        for y in range(3):
            for number in range(1, state.levels[y]):
                level = search.operands[y].levels[number]
                state.left[x] -= level.least_footprint if level.memory == memory else 0.0


@kernel
def footprint(search: Search, cut: PricedCut, state: State, double: bool) -> float:
    """The bits that a cut takes when it is made from a state."""
    edge = search.edges[cut.edge]
    operand = search.operands[edge.operand]
    wide = state.wide and not (search.memories.packs_sums and cut.finished)
    buffers = max(operand.levels[edge.source].buffers, 2) if double else 1
    return (cut.wide_room if wide else cut.room) * buffers
