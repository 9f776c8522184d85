"""The compiled entry point: lay out an unrolling, go through its mappings, or estimate how many there are."""

import math
from collections.abc import Callable
from typing import Any

import numba

from tilewright.search.bounds.floors import set_floors
from tilewright.search.classic.moves import all_cut, make, next_move, settle
from tilewright.search.classic.pricing import price_mapping
from tilewright.search.classic.records import NONE, Move, Tables, Walk
from tilewright.search.compiler.jit import MIXER, OPTIONS, checksum, kernel
from tilewright.search.compiler.pipeline import ENTRY_POINT
from tilewright.search.core.lattice import go_to, lay_out
from tilewright.search.core.unrolling import set_steps
from tilewright.search.records.bounds import Rank
from tilewright.search.records.search import Search

LAY_OUT, WALK, PROBE = range(3)
PROBES = 128


@kernel
def _lay_out(search: Search, walk: Walk) -> int:
    """Get the unrolling in `search` ready. Returns its lattice's points: 0 for too many, NONE if nothing fits."""
    set_steps(search)
    if not set_floors(search, Rank(math.inf, math.inf)):
        return NONE
    walk.points, walk.combination, walk.depth = lay_out(search, search.lattice.thinning), 0, NONE
    search.sweep.cut_count = 1  # so that no span of cuts ends at zero
    if walk.points:
        walk.top, _ = go_to(search, walk.points - 1)
    for x in range(3):
        walk.reuse_fields[x] = ~search.operands[x].fields
        for number in range(search.operands[x].home):
            search.operands[x].levels[number].held_at = NONE  # what it remembers is of another unrolling
    for d in range(search.dim_count):
        walk.reuse_fields[walk.windowed] |= search.dims[d].fields * search.dims[d].slides
    return walk.points


@kernel
def _begin(search: Search, walk: Walk, tables: Tables, combination: int) -> None:
    """Start the mappings that take one combination of routes, with only the cuts at the MAC units."""
    frame = walk.frames[0]
    frame.point = frame.packed = frame.sliding = frame.tiers = frame.level_dims = frame.level_start = 0
    frame.volume, frame.energy = 1.0, 0.0
    for memory in range(search.memories.count):
        frame.used[memory] = 0.0
    for x in range(3):
        count = walk.first_routes[x + 1] - walk.first_routes[x]
        walk.routes[x], combination = walk.first_routes[x] + combination % count, combination // count
        route = tables.routes[walk.routes[x]]
        frame.placed[x], frame.priced[x] = min(route.length, 1), 0
        frame.sliding |= frame.placed[x] << x
        if route.length and not search.edges[route.stages[0].edge].holds:
            settle(search, walk, tables, frame, x, frame.point)
    _settle_moves(walk, 0)


@kernel
def _settle_moves(walk: Walk, depth: int) -> None:
    """Go on from this frame, and never back below it."""
    frame = walk.frames[depth]
    frame.option, frame.tile, frame.next_operand, frame.closed = 0, NONE, 0, False
    walk.depth = walk.floor = depth
    walk.lead.primary, walk.lead.secondary, walk.lead.length = math.inf, math.inf, 0


@kernel
def _explore(search: Search, walk: Walk, tables: Tables) -> bool:
    """Price every mapping that follows the settled moves. False if the work ran out first."""
    while walk.depth >= walk.floor:
        if walk.work < 0:
            return False
        frame = walk.frames[walk.depth]
        if frame.packed == walk.top and all_cut(walk, tables, frame):
            price_mapping(search, walk, tables, walk.depth)
            walk.depth -= 1
        else:
            walk.depth += 1 if next_move(search, walk, tables, walk.depth) else -1
    return True


@kernel
def _commit(search: Search, walk: Walk, tables: Tables) -> bool:
    """Settle the first virtual level of the round's best mapping, and end it for the memory with the smallest roof.

    An even mapping ends it for the lowest tier. False if no cut is left to settle.
    """
    steps, first = walk.lead.steps, walk.floor
    while first < walk.lead.length and steps[first].operand == NONE:
        first += 1
    if first >= walk.lead.length:
        return False
    end = first + 1
    while end < walk.lead.length and steps[end].operand != NONE and steps[end - 1].dim == NONE:
        end += 1
    tightest = first
    for k in range(first, end):
        if _urgency(search, walk, tables, k) < _urgency(search, walk, tables, tightest):
            tightest = k
    depth = walk.floor
    for k in range(walk.floor, end):
        same_tier = (
            search.space.even
            and k >= first
            and _urgency(search, walk, tables, k) == _urgency(search, walk, tables, tightest)
        )
        if k < first or k == tightest or same_tier:
            if not make(search, walk, tables, depth, Move(steps[k].operand, steps[k].dim, steps[k].tile)):
                return False
            depth += 1
    _settle_moves(walk, depth)
    return True


@kernel
def _urgency(search: Search, walk: Walk, tables: Tables, k: int) -> float:
    """The lower, the sooner a cut of the round's best mapping must be settled."""
    step = walk.lead.steps[k]
    if step.stage > walk.frames[walk.floor].placed[step.operand]:
        return math.inf
    return tables.routes[walk.routes[step.operand]].stages[step.stage].tier if search.space.even else step.roof


@kernel
def _walk(search: Search, walk: Walk, tables: Tables) -> bool:
    """Go on through the unrolling's mappings. False if the work ran out first."""
    while walk.combination < walk.route_count:
        if walk.depth == NONE:
            _begin(search, walk, tables, walk.combination)
        if not _explore(search, walk, tables):
            return False
        if not (walk.iterative and _commit(search, walk, tables)):
            walk.combination, walk.depth = walk.combination + 1, NONE
    return True


@kernel
def _draw(walk: Walk, count: int) -> int:
    walk.random = walk.random * MIXER + 1
    return (walk.random >> 33 & 0x7FFFFFFF) % count


@kernel
def _probe(search: Search, walk: Walk, tables: Tables) -> float:
    """Knuth's estimate of the moves that a walk makes: the products of the choices along one random descent."""
    _begin(search, walk, tables, _draw(walk, walk.route_count))
    depth, width, moves = 0, float(walk.route_count), 0.0
    while True:
        frame, choices, chosen = walk.frames[depth], 0, Move(NONE, NONE, NONE)
        while next_move(search, walk, tables, depth):
            choices += 1
            if _draw(walk, choices) == 0:
                chosen = Move(frame.operand, frame.dim, frame.reached)
        if choices == 0:
            return moves
        make(search, walk, tables, depth, chosen)
        depth, width = depth + 1, width * choices
        moves += width


def _compile_on_first_call() -> Callable[..., float]:
    version = checksum("search/classic/*.py")

    def run(task: int, searches: Any, walks: Any, tables: Tables) -> float:
        search, walk = searches[0], walks[0]
        walk.version = version
        if task == LAY_OUT:
            return float(_lay_out(search, walk))
        if task == WALK:
            return 1.0 if _walk(search, walk, tables) else 0.0
        moves = 0.0
        for _ in range(PROBES):
            moves += _probe(search, walk, tables) / PROBES
        return moves

    compiled: Callable[..., float] = numba.njit(cache=True, nogil=True, pipeline_class=ENTRY_POINT, **OPTIONS)(run)
    return compiled


run = _compile_on_first_call()
