"""Which moves may come next, and what they make of the mapping."""

import math

from tilewright.search.classic.records import NONE, Frame, Move, Route, Tables, Walk
from tilewright.search.compiler.jit import kernel
from tilewright.search.core.cuts import price_edge
from tilewright.search.core.lattice import follows_order, go_to, within
from tilewright.search.records.limits import MAX_TILES
from tilewright.search.records.search import Search

OUTPUT = 2


@kernel
def priced_cut(search: Search, tables: Tables, edge: int, point: int) -> int:
    """The edge's plain cut at a point, which the cuts of its windows follow. NONE if the pinned order rules it out."""
    if tables.spans[edge, point, 1] == 0:
        if search.sweep.cut_count + MAX_TILES > len(tables.cuts):
            return NONE
        packed, _ = go_to(search, point)
        tables.spans[edge, point, 0] = search.sweep.cut_count
        price_edge(search, tables.cuts, edge, point, packed, False)
        tables.spans[edge, point, 1] = search.sweep.cut_count
    first: int = tables.spans[edge, point, 0]
    return first if first < tables.spans[edge, point, 1] else NONE


@kernel
def all_cut(walk: Walk, tables: Tables, frame: Frame) -> bool:
    """Whether only the homes are left, which hold all the remaining loops."""
    for x in range(3):  # noqa: SIM110, as Numba compiles no generators
        if frame.placed[x] < tables.routes[walk.routes[x]].length:
            return False
    return True


@kernel
def next_move(search: Search, walk: Walk, tables: Tables, depth: int) -> bool:
    """Make the frame's next move that is allowed and fits: first the cuts, then the loops, then the windows."""
    frame = walk.frames[depth]
    while frame.option < 3 + 2 * search.dim_count:
        if frame.option < 3:
            frame.option += 1
            x = frame.option - 1
            may_cut = x >= frame.next_operand and frame.placed[x] < tables.routes[walk.routes[x]].length
            if may_cut and make(search, walk, tables, depth, Move(x, NONE, NONE)):
                return True
            continue
        window = frame.option >= 3 + search.dim_count
        d = frame.option - 3 - window * search.dim_count
        if frame.tile == NONE and not _open(search, walk, tables, depth, d, window):
            frame.option += 1
            continue
        frame.tile += 1
        if frame.tile == search.dims[d].first_tile + search.dims[d].tile_count:
            frame.option, frame.tile = frame.option + 1, NONE
        elif within(search.lattice.tiles[frame.at].packed, search.lattice.tiles[frame.tile].packed) and make(
            search, walk, tables, depth, Move(walk.windowed if window else NONE, d, frame.tile)
        ):
            return True
    return False


@kernel
def tile_at(search: Search, point: int, d: int) -> int:
    dim = search.dims[d]
    return dim.first_tile + point // dim.stride % dim.tile_count


@kernel
def _open(search: Search, walk: Walk, tables: Tables, depth: int, d: int, window: bool) -> bool:
    """Whether the loop may run next. If so, point the frame just before the first size to try."""
    frame, dim = walk.frames[depth], search.dims[d]
    if (frame.packed ^ walk.top) & dim.fields == 0:
        return False
    last, pinned = all_cut(walk, tables, frame), frame.volume < walk.pinned_volume
    if window:
        route, stage = tables.routes[walk.routes[walk.windowed]], frame.placed[walk.windowed]
        if not (dim.slides and stage < route.length and route.stages[stage].slides):
            return False
    elif (
        frame.level_dims >> d & 1
        or (frame.closed and not last)
        or (walk.stationary and not _keeps_stationary(search, walk, depth, d, last and not pinned))
    ):
        return False
    frame.at = tile_at(search, frame.point, d)
    frame.tile = dim.first_tile + dim.tile_count - 2 if last and not pinned else frame.at
    return True


@kernel
def _keeps_stationary(search: Search, walk: Walk, depth: int, d: int, last: bool) -> bool:
    """False if the same tiles can be had with as much stationary data in an order that is tried anyway."""
    frame = walk.frames[depth]
    if not (search.space.even or walk.iterative):
        for x in range(3):
            if (frame.sliding & walk.ignoring[d]) >> x & 1 and frame.placed[x] > 1:
                return False  # the memory's cut could as well be written above this loop
    for earlier in range(frame.level_start, depth):
        if _belongs_under(walk, walk.frames[earlier].sliding, d, walk.frames[earlier].dim):
            return False
    for other in range(search.dim_count if last else 0):
        left = (frame.packed ^ walk.top) & search.dims[other].fields
        if left and _belongs_under(walk, frame.sliding, other, d):
            return False
    return True


@kernel
def _belongs_under(walk: Walk, sliding: int, d: int, other: int) -> bool:
    """Whether loop d keeps more of the sliding operands stationary than the other; ties go to the layer's order."""
    kept, other_kept = sliding & walk.ignoring[d], sliding & walk.ignoring[other]
    return d < other if kept == other_kept else kept & other_kept == other_kept


@kernel
def make(search: Search, walk: Walk, tables: Tables, depth: int, move: Move) -> bool:
    """Write the frame that follows a move. False if that can lead to no mapping."""
    frame, after = walk.frames[depth], walk.frames[depth + 1]
    frame.operand, frame.dim, frame.reached = move
    after.point, after.packed, after.volume, after.energy = frame.point, frame.packed, frame.volume, frame.energy
    after.sliding, after.tiers, after.closed = frame.sliding, frame.tiers, frame.closed
    after.level_dims, after.level_start, after.next_operand = 0, depth + 1, 0
    after.option, after.tile = 0, NONE
    for x in range(3):
        after.placed[x], after.priced[x] = frame.placed[x], frame.priced[x]
    for memory in range(search.memories.count):
        after.used[memory] = frame.used[memory]
    walk.work -= 1
    if move.operand != NONE and not _cut(search, walk, tables, after, move.operand):
        return False
    if move.dim == NONE:
        after.next_operand = move.operand
        return True
    if move.operand == NONE:
        free = frame.volume >= walk.pinned_volume
        after.level_dims = frame.level_dims * free | 1 << move.dim
        after.level_start = frame.level_start if free else depth + 1
    return _run(search, walk, tables, after, move)


@kernel
def _cut(search: Search, walk: Walk, tables: Tables, frame: Frame, x: int) -> bool:
    route = tables.routes[walk.routes[x]]
    stage = route.stages[frame.placed[x]]
    frame.used[stage.memory] += _least_room(search, tables, frame, route, x)
    frame.placed[x] += 1
    frame.sliding |= 1 << x
    frame.tiers |= stage.tier
    frame.closed = walk.iterative
    return frame.used[stage.memory] <= search.memories.free[stage.memory]


@kernel
def _run(search: Search, walk: Walk, tables: Tables, frame: Frame, move: Move) -> bool:
    dim, at = search.dims[move.dim], tile_at(search, frame.point, move.dim)
    point = frame.point + (move.tile - at) * dim.stride
    for x in range(3):
        route = tables.routes[walk.routes[x]]
        if (
            search.space.even
            and frame.placed[x] < route.length
            and route.stages[frame.placed[x]].tiers_left & frame.tiers
        ):
            return False
        stopped = (frame.sliding & ~walk.ignoring[move.dim]) >> x & 1
        if stopped and not settle(search, walk, tables, frame, x, point if x == move.operand else frame.point):
            return False
    frame.volume *= search.lattice.tiles[move.tile].size // search.lattice.tiles[at].size
    frame.point, frame.packed = point, frame.packed & ~dim.fields | search.lattice.tiles[move.tile].packed
    if search.space.order_count:
        go_to(search, point)
        if not follows_order(search, -1, -1):
            return False
    return _under_roofs(search, walk, tables, frame)


@kernel
def settle(search: Search, walk: Walk, tables: Tables, frame: Frame, x: int, end: int) -> bool:
    """Price the operand's sliding cuts where they have come to rest. The last one's window runs on to `end`."""
    route = tables.routes[walk.routes[x]]
    for number in range(frame.priced[x], frame.placed[x]):
        stage = route.stages[number]
        cut = priced_cut(search, tables, stage.edge, frame.point)
        if cut == NONE or (walk.reuse and number > 1 and _is_needless(walk, tables, frame, x, number)):
            return False
        while number == frame.placed[x] - 1 and tables.cuts[cut].end != end:
            cut += 1
            if cut == tables.spans[stage.edge, frame.point, 1]:
                return False
        stage.cut = cut
        frame.energy += tables.cuts[cut].energy
    frame.priced[x] = frame.placed[x]
    frame.sliding &= ~(1 << x)
    return True


@kernel
def _is_needless(walk: Walk, tables: Tables, frame: Frame, x: int, number: int) -> bool:
    """Whether an intermediate level reuses nothing, though it could be bypassed or there is reuse left to have."""
    stages, fields = tables.routes[walk.routes[x]].stages, walk.reuse_fields[x]
    if (tables.cuts[stages[number - 1].cut].packed_end ^ frame.packed) & fields:
        return False
    return stages[number].optional or (walk.top ^ frame.packed) & fields != 0


@kernel
def _under_roofs(search: Search, walk: Walk, tables: Tables, frame: Frame) -> bool:
    """Whether each operand's next memory still has room for the loops so far."""
    for memory in range(search.memories.count):
        walk.used[memory] = frame.used[memory]
    for x in range(3):
        route = tables.routes[walk.routes[x]]
        if frame.placed[x] < route.length:
            memory = route.stages[frame.placed[x]].memory
            walk.used[memory] += _least_room(search, tables, frame, route, x)
            if not walk.used[memory] <= search.memories.free[memory]:
                return False
    return True


@kernel
def _least_room(search: Search, tables: Tables, frame: Frame, route: Route, x: int) -> float:
    """The bits of the operand's next cut if it is made here. Sums count as wide once they are known to be partial."""
    number = frame.placed[x]
    cut = priced_cut(search, tables, route.stages[number].edge, frame.point)
    if cut == NONE:
        return math.nan
    wide = x == OUTPUT and frame.priced[x] == number and not tables.cuts[route.stages[number - 1].cut].finished
    room = tables.cuts[cut].wide_room if wide and not search.memories.packs_sums else tables.cuts[cut].room
    return room * max(route.stages[number].buffers, 1)
