"""The cost of a finished mapping: the sum of its cuts, with the best use of second buffers."""

import math

from tilewright.cost.timing import add_cut, total_cycles
from tilewright.search.classic.moves import OUTPUT, settle, tile_at
from tilewright.search.classic.records import NONE, Path, Tables, Walk
from tilewright.search.compiler.jit import kernel
from tilewright.search.core.objective import beats, plain_rank
from tilewright.search.records.bounds import Rank
from tilewright.search.records.search import Search


@kernel
def price_mapping(search: Search, walk: Walk, tables: Tables, depth: int) -> None:
    """Count the mapping that ends at this frame if it fits, and keep it if it is the best."""
    frame = walk.frames[depth]
    for x in range(3):
        if not settle(search, walk, tables, frame, x, frame.point):
            return
    if not _fits(search, walk, tables):
        return
    walk.mappings += 1
    rival, energy = walk.lead if walk.iterative else walk.best, search.floors.fixed_energy + frame.energy
    if not beats(plain_rank(search, energy, search.candidate.steps), Rank(rival.primary, rival.secondary)):
        return  # it loses even without a stall
    cost = plain_rank(search, energy, _cycles(search, walk, tables))
    if walk.iterative and beats(cost, Rank(rival.primary, rival.secondary)):
        _keep(search, walk, tables, depth, cost, walk.lead)
    if beats(cost, Rank(walk.best.primary, walk.best.secondary)):
        _keep(search, walk, tables, depth, cost, walk.best)
        walk.improved = True


@kernel
def _fits(search: Search, walk: Walk, tables: Tables) -> bool:
    """Whether the tiles fit with the fewest buffers. Leaves their room in `walk.used`."""
    for memory in range(search.memories.count):
        walk.used[memory] = 0.0
    for x in range(3):
        route, operand = tables.routes[walk.routes[x]], search.operands[x]
        for number in range(1, route.length + 1):
            wide = x == OUTPUT and not tables.cuts[route.stages[number - 1].cut].finished
            if number == route.length:
                walk.used[route.home] += operand.home_footprint * wide
                break
            stage = route.stages[number]
            cut = tables.cuts[stage.cut]
            wide = wide and not (search.memories.packs_sums and cut.finished)
            stage.room, stage.double = cut.wide_room if wide else cut.room, stage.buffers > 1
            walk.used[stage.memory] += stage.room * max(stage.buffers, 1)
    for memory in range(search.memories.count):  # noqa: SIM110, as Numba compiles no generators
        if walk.used[memory] > search.memories.free[memory]:
            return False
    return True


@kernel
def _cycles(search: Search, walk: Walk, tables: Tables) -> float:
    for memory in range(search.memories.count):
        _choose_buffers(walk, tables, memory, search.memories.free[memory] - walk.used[memory])
    for port in range(search.ports.count):
        walk.busy[port] = 0.0
    walk.time.steady, walk.time.via_weights, walk.time.via_inputs = search.candidate.steps, 0.0, 0.0
    for x in range(3):
        route = tables.routes[walk.routes[x]]
        for number in range(route.length):
            stage = route.stages[number]
            own = tables.cuts[stage.cut].buffered[1 if stage.double else 0]
            add_cut(walk.time, walk.busy, search.edges[stage.edge].ports, own)  # type: ignore[arg-type]
    return total_cycles(walk.time)


@kernel
def _choose_buffers(walk: Walk, tables: Tables, memory: int, spare: float) -> None:
    """Give second buffers to those of a memory's operands that save the most cycles together."""
    numbers = (
        _undecided(walk, tables, 0, memory),
        _undecided(walk, tables, 1, memory),
        _undecided(walk, tables, 2, memory),
    )
    best, most_saved = 0, 0.0
    for operands in range(1, 8):
        room = saved = 0.0
        for x in range(3):
            if operands >> x & 1:
                stage = tables.routes[walk.routes[x]].stages[numbers[x]]
                room += stage.room if numbers[x] else math.nan
                saved += tables.cuts[stage.cut].buffered[0].exposed - tables.cuts[stage.cut].buffered[1].exposed
        if room <= spare and saved > most_saved:
            best, most_saved = operands, saved
    for x in range(3):
        if best >> x & 1:
            tables.routes[walk.routes[x]].stages[numbers[x]].double = True


@kernel
def _undecided(walk: Walk, tables: Tables, x: int, memory: int) -> int:
    """The operand's stage in the memory if the search may choose its buffers; otherwise 0."""
    route = tables.routes[walk.routes[x]]
    for number in range(1, route.length):
        if route.stages[number].memory == memory and route.stages[number].buffers == 0:
            return number
    return 0


@kernel
def _keep(search: Search, walk: Walk, tables: Tables, depth: int, cost: Rank, path: Path) -> None:
    path.primary, path.secondary, path.length = cost.primary, cost.secondary, depth
    for k in range(depth):
        step, frame = path.steps[k], walk.frames[k]
        step.operand, step.dim, step.tile = frame.operand, frame.dim, frame.reached
        if step.dim != NONE:
            below = search.lattice.tiles[tile_at(search, frame.point, step.dim)]
            step.size = -(-search.lattice.tiles[step.tile].size // below.size)
        if step.operand != NONE:
            step.stage = frame.placed[step.operand]
            stage = tables.routes[walk.routes[step.operand]].stages[step.stage]
            step.edge, step.double = stage.edge, stage.double
            step.roof = search.memories.free[stage.memory] / walk.used[stage.memory]
