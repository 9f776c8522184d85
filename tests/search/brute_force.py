"""Every mapping whose tiles divide, one by one: all orders of prime factors, all cuts, buffers and windows."""

import itertools
import math
import time

from tilewright.cost import estimate
from tilewright.cost.capacity import overflows
from tilewright.mapping import Cut, Loop, Mapping, route
from tilewright.search import Found, prepare
from tilewright.search.mapper.answer import best_mapping
from tilewright.search.mapper.solver import Solver
from tilewright.search.space import candidates, pinned_order
from tilewright.workload import Relevance


def proven(request, seconds):
    """The exact mapper as a strategy, without its last look at ragged tiles: the optimum of the space listed here."""
    prepare()
    solver = Solver(request, time.monotonic() + seconds)
    solver.advance(math.inf)
    return Found(best_mapping(solver.problem), solver.gap, 0)


def best_rank(request, limit):
    """The objective's least value and its tie-breaker; infinite if nothing fits, None past `limit` mappings."""
    mappings = list(itertools.islice(every_mapping(request), limit + 1))
    if len(mappings) > limit:
        return None
    ranks = [(math.inf, math.inf)]
    for mapping in mappings:
        cost = estimate(request.layer, request.hardware, mapping)
        if not any(overflows(request.hardware, mapping, cost.levels)) and keeps_to_tiles(request, mapping):
            ranks.append(request.rank(cost.energy_pj, cost.cycles))
    least = min(ranks)[0]
    return least, min(second for first, second in ranks if first <= least * (1 + 1e-12))


def keeps_to_tiles(request, mapping):
    return all(
        mapping.steps(loop, cuts[memory].loops) <= most
        for memory, limits in request.constraints.tiles
        for operand, cuts in mapping.cuts.items()
        for loop, most in limits
        if memory in list(cuts)[:-1] and loop in request.layer.operands[operand].loops
    )


def every_mapping(request):
    layer, tiers = request.layer, request.hardware.tiers()
    routes = {x: route(layer, request.hardware, x, request.residence) for x in layer.operands}
    for candidate in candidates(request):
        for temporal in _orders(request, candidate.steps):
            for chosen in itertools.product(*(every_cut(layer, x, routes[x], temporal, 0) for x in routes)):
                places = {(tiers[name], cut.loops) for cuts in chosen for name, cut in list(cuts.items())[:-1]}
                if not request.even or len(places) == len(dict(places)):
                    yield Mapping(
                        candidate.spatial, temporal, dict(zip(routes, chosen, strict=True)), request.residence
                    )


def _orders(request, steps):
    """Orders of prime factors, and for a layer with windows of any factors: a window slides over one whole loop."""
    windows = any(memory.window != "none" for memory in request.hardware.memories)
    whole = {name for name in steps if windows and request.layer.relevance("I", name) is Relevance.PARTLY}
    pinned = [name for name, _ in pinned_order(request)]

    def extend(order, left):
        if all(size == 1 for size in left.values()):
            yield order
        due = [name for name in pinned if left[name] > 1][:1]
        for name in due or left:
            for size in range(2, left[name] + 1):
                if left[name] % size == 0 and (name in whole or all(size % p for p in range(2, size))):
                    yield from extend((*order, Loop(name, size)), left | {name: left[name] // size})

    return extend((), steps)


def every_cut(layer, operand, levels, temporal, lowest):
    level, *outer = levels
    name = level.memory.name
    if not outer:
        yield {name: Cut(len(temporal))}
        return
    if level.optional:
        yield from every_cut(layer, operand, outer, temporal, lowest)
    for at in range(lowest, len(temporal) + 1):
        slides = operand != "O" and level.memory.window != "none" and at < len(temporal)
        slides = slides and layer.relevance(operand, temporal[at].name) is Relevance.PARTLY
        for window in (False, True)[: 1 + slides]:
            for rest in every_cut(layer, operand, outer, temporal, at + window):
                for buffers in [level.memory.buffers] if level.memory.buffers else [1, 2]:
                    yield {name: Cut(at, buffers, window)} | rest
