"""One strategy at work on one request: feeding unrollings to the kernels, and reading the best mapping back."""

import itertools
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilewright.mapping import Cut, Loop, Mapping
from tilewright.search.classic import walk
from tilewright.search.classic.records import NONE, Route, Tables, Walk
from tilewright.search.core.problem import OPERANDS, Problem
from tilewright.search.records.layout import dtype
from tilewright.search.records.limits import MAX_TILES
from tilewright.search.records.pools import PricedCut
from tilewright.search.records.search import Search
from tilewright.search.request import Request
from tilewright.search.space import Candidate

MOVES_A_SLICE = 200_000
MOST_POINTS = 1 << 18
POOL = 1 << 20  # priced cuts; only those in use take memory


class Method(NamedTuple):
    """What a strategy leaves out of the exhaustive search."""

    stationary: bool = False
    reuse: bool = False
    iterative: bool = False


def prepare() -> None:
    """Load the kernels, or compile them, so that no time limit has to pay for it."""
    walk.run(walk.WALK, np.zeros(1, dtype(Search)), np.zeros(1, dtype(Walk)), _tables(np.zeros(0, dtype(Route)), 0))


def _tables(routes: Any, cuts: int) -> Tables:
    pool: Any = np.zeros(cuts, dtype(PricedCut))
    return Tables(routes, pool, np.zeros((0, 0, 2), np.int32))


class Walker:
    """`complete` stays true as long as no mapping that the method would price has been passed over."""

    def __init__(self, request: Request) -> None:
        self.problem = Problem(request)
        self.walks = np.zeros(1, dtype(Walk))
        self.walk: Any = self.walks[0]
        self.tables = _tables(self._routes(), POOL)
        self.best: Mapping | None = None
        self.complete = True
        layer, loops = request.layer, self.problem.nest.loops
        ignoring = [
            sum(1 << OPERANDS.index(name) for name, x in layer.operands.items() if loop not in x.loops)
            for loop in loops
        ]
        self.walk["ignoring"][: len(loops)] = ignoring
        self.walk["windowed"] = OPERANDS.index(layer.windowed)
        self.walk["best"]["primary"] = self.walk["best"]["secondary"] = math.inf

    @property
    def mappings_priced(self) -> int:
        return int(self.walk["mappings"])

    def use(self, method: Method) -> None:
        for name, value in method._asdict().items():
            self.walk[name] = value

    def estimate_moves(self, candidate: Candidate) -> float:
        rounds = sum(map(len, self.problem.routes)) if self.walk["iterative"] else 1
        return self._run(walk.PROBE) * rounds if self._lay_out(candidate) else 0.0

    def search(self, candidate: Candidate, deadline: float) -> bool:
        """Go through one unrolling's mappings. False if time ran out first."""
        done = not self._lay_out(candidate)
        while not done:
            self.walk["work"] = MOVES_A_SLICE
            done = bool(self._run(walk.WALK))
            if self.walk["improved"]:
                self.walk["improved"], self.best = False, self._mapping(candidate)
            if not done and time.monotonic() >= deadline:
                return False
        if self.problem.search["sweep"]["cut_count"] + MAX_TILES > POOL:
            self.complete = False
        return True

    def _run(self, task: int) -> float:
        return walk.run(task, self.problem.searches, self.walks, self.tables)

    def _lay_out(self, candidate: Candidate) -> bool:
        problem, loops = self.problem, self.problem.nest.loops
        unrolled = problem.search["unrolled"]
        unrolled.fill(1)
        for number, axis in enumerate(problem.nest.axes):
            for name, size in candidate.spatial[axis]:
                unrolled[loops.index(name), number] = size
        problem.search["dims"]["length"][: len(loops)] = [candidate.steps[name] for name in loops]
        self._allow_ragged_tiles(unrolled)
        pinned: dict[str, int] = {}
        for name, length in problem.order:
            pinned[name] = pinned.get(name, 1) * length if length else candidate.steps[name]
        self.walk["pinned_volume"] = math.prod(pinned.values())
        problem.search["lattice"]["thinning"] = 1
        while not 0 < (points := int(self._run(walk.LAY_OUT))) <= MOST_POINTS:
            if points == NONE:
                return False
            problem.search["lattice"]["thinning"] *= 2
            self.complete = False
        self.tables = self.tables._replace(spans=np.zeros((len(problem.ways), points, 2), np.int32))
        return True

    def _allow_ragged_tiles(self, unrolled: Any) -> None:
        """Where the exact mapper's proof has them, but for a window's loop that is spread over instances."""
        search = self.problem.search
        for d, loop in enumerate(self.problem.freedoms):
            spread = any(loop.splitting_axes >> axis & 1 for axis in np.flatnonzero(unrolled[d] > 1))
            search["dims"]["extra"][d] = 1 if spread else search["space"]["extras"][d]
            self.complete &= bool(search["dims"]["extra"][d] == search["space"]["extras"][d])

    def _paths(self, x: int, source: int = 0) -> Iterator[tuple[int, ...]]:
        """The edges of each way from a level to the operand's home."""
        if source == len(self.problem.routes[x]):
            yield ()
        for edge, way in enumerate(self.problem.ways):
            if (way.operand, way.source) == (x, source):
                yield from ((edge, *rest) for rest in self._paths(x, way.target))

    def _routes(self) -> Any:
        problem = self.problem
        paths = [list(self._paths(x)) for x in range(len(OPERANDS))]
        self.walk["first_routes"] = list(itertools.accumulate(map(len, paths), initial=0))
        self.walk["route_count"] = math.prod(map(len, paths))
        routes = np.zeros(sum(map(len, paths)), dtype(Route))
        for route, (x, edges) in zip(routes, ((x, edges) for x, own in enumerate(paths) for edges in own), strict=True):
            levels, tiers_left = problem.search["operands"][x]["levels"], 0
            route["length"], route["home"] = len(edges), levels[len(problem.routes[x])]["memory"]
            for number, edge in reversed(list(enumerate(edges))):
                source, stage = problem.ways[edge].source, route["stages"][number]
                for name in ("memory", "buffers", "slides"):
                    stage[name] = levels[source][name]
                stage["edge"] = edge
                if source:
                    stage["optional"], stage["tier"] = (
                        problem.routes[x][source - 1].optional,
                        1 << levels[source]["tier"],
                    )
                    stage["tiers_left"] = tiers_left = tiers_left | stage["tier"]
        return routes

    def _mapping(self, candidate: Candidate) -> Mapping:
        problem, best = self.problem, self.walk["best"]
        temporal: list[Loop] = []
        cuts: dict[str, dict[str, Cut]] = {operand: {} for operand in problem.nest.routes}
        steps = best["steps"][: best["length"]][["operand", "dim", "size", "edge", "double"]]
        for x, d, size, edge, double in steps.tolist():
            if x != NONE:
                memory = problem.routes[x][problem.ways[edge].source - 1].memory
                cuts[OPERANDS[x]][memory.name] = Cut(len(temporal), memory.buffers or 1 + double, d != NONE)
            if d != NONE:
                temporal.append(Loop(problem.nest.loops[d], size))
        for operand, levels in problem.nest.routes.items():
            cuts[operand][levels[-1].memory.name] = Cut(len(temporal))
        return Mapping(candidate.spatial, tuple(temporal), cuts, problem.request.residence).merged()
