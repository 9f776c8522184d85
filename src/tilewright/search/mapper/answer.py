"""Reading the best chain back as a mapping."""

import math
from collections.abc import Iterator

from tilewright.mapping import Cut, Loop, Mapping
from tilewright.search.core.problem import OPERANDS, Problem

Tile = tuple[int, ...]


def best_mapping(problem: Problem) -> Mapping:
    search, loops, hardware = problem.search, problem.nest.loops, problem.request.hardware
    unrolled = dict(zip(problem.nest.axes, search["incumbent"]["unrolled"].T.tolist(), strict=False))
    spatial = {
        axis.name: tuple(Loop(*pair) for pair in zip(loops, unrolled[axis.name], strict=False) if pair[1] > 1)
        for axis in hardware.axes
    }
    top = tuple(search["incumbent"]["lengths"][: len(loops)].tolist())
    chain = search["incumbent"]["cuts"][: search["incumbent"]["count"]]
    tiles: list[Tile] = [tuple(tile) for tile in chain["tile"][:, : len(loops)].tolist()]
    placed = chain[["edge", "double", "along", "run", "level_with"]].tolist()
    slid = [
        tuple(min(size * run, top[d]) if d == along else size for d, size in enumerate(tile))
        for tile, (_, _, along, run, _) in zip(tiles, placed, strict=True)
    ]
    temporal, places = _temporal(problem, spatial, sorted({*tiles, *slid, top}, key=math.prod))
    cuts: dict[str, dict[str, Cut]] = {operand: {} for operand in problem.request.layer.operands}
    for edge, double, _, run, level_with in reversed(placed):
        x, source, target = problem.ways[edge]
        if source:
            memory = problem.routes[x][source - 1].memory
            buffers = max(memory.buffers or 0, 2) if double else 1
            cuts[OPERANDS[x]][memory.name] = Cut(places[tiles[level_with]], buffers, run > 1)
        if target == len(problem.routes[x]):
            cuts[OPERANDS[x]][problem.routes[x][-1].memory.name] = Cut(len(temporal))
    return Mapping(spatial, tuple(temporal), cuts, problem.request.residence).merged()


def _temporal(
    problem: Problem, spatial: dict[str, tuple[Loop, ...]], chain: list[Tile]
) -> tuple[list[Loop], dict[Tile, int]]:
    """The loops that pass through a rising chain of tiles, without idle steps, and how many each tile covers."""
    names, sizes = problem.nest.loops, problem.request.layer.sizes
    left = {name: -(-sizes[name] // Mapping(spatial, (), {}).unrolled(name)) for name in names}
    reached = dict.fromkeys(names, 1)
    temporal: list[Loop] = []
    places = {}
    for tile in chain:
        start = len(temporal)
        for name, goal in _goals(problem, dict(zip(names, tile, strict=True))):
            size = min(-(-goal // reached[name]), left[name])
            reached[name] = max(reached[name], goal)
            if size > 1:
                left[name] = -(-left[name] // size)
                if len(temporal) > start and temporal[-1].name == name:
                    size *= temporal.pop().size
                temporal.append(Loop(name, size))
        places[tile] = len(temporal)
    return temporal, places


def _goals(problem: Problem, tile: dict[str, int]) -> Iterator[tuple[str, int]]:
    """The sizes that the loops reach on the way to a tile: the pinned order first."""
    pinned = dict.fromkeys(tile, 1)
    for name, size in problem.order:
        pinned[name] = pinned[name] * size if size else tile[name]
        yield name, min(pinned[name], tile[name])
    yield from tile.items()
