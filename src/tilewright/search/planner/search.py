"""The lazy search: only the edges on the best path are looked into, until that path is known."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilewright.search.planner.edges import Outcome, Workshop
from tilewright.search.planner.graph import Graph, Step
from tilewright.search.planner.weighting import BALANCED, ENERGY, TIME, Weighting, lowest_corner, needed
from tilewright.search.request import Objective

# Each gap is tried for with this share of the budget. The first few give a good plan early.
GOALS = ((0.3, 1.0), (0.15, 1.0), (0.06, 1.0), (0.03, 1.0), (0.012, 1.0), (0.003, 0.15), (0.0, 0.04))
EXACT = 1e-7  # smaller gaps are rounding
_ROUND_WORK, _STEP_WORK, _EDGE_WORK = 100_000, 5, 15_000


class Budget:
    """Work in roughly nanoseconds, which is the same on every machine, or else a time on the clock."""

    def __init__(self, work: float, deadline: float | None) -> None:
        self.work, self.deadline, self.spent = work, deadline, 0

    def spend(self, work: float) -> None:
        self.spent += int(work)

    def lasts(self, since: int, share: float) -> bool:
        if self.deadline is not None:
            return time.monotonic() < self.deadline
        return self.spent - since < share * self.work


class Route(NamedTuple):
    """A whole plan: a path, and how each of its edges runs."""

    steps: list[tuple[Step, Outcome]]
    energy_pj: float
    cycles: int


class Search:
    """`bounds` has a proven least value for each share that was tried. `report` hears whenever they rise."""

    def __init__(
        self,
        graph: Graph,
        shop: Workshop,
        objective: Objective,
        scale: float,
        budget: Budget,
        report: Callable[["Search"], None],
    ) -> None:
        self.graph, self.shop, self.objective, self.scale = graph, shop, objective, scale
        self.budget, self.report = budget, report
        self.bounds: dict[float, float] = {}
        self.best: Route | None = None
        self._start = budget.spent

    @property
    def least(self) -> float:
        """What no plan's objective goes below."""
        if self.objective is Objective.EDP:
            return lowest_corner(self.bounds).product / self.scale
        return (
            self.bounds.get(ENERGY, 0.0)
            if self.objective is Objective.ENERGY
            else self.bounds.get(TIME, 0.0) / self.scale
        )

    def figure(self, energy_pj: float, cycles: float) -> float:
        return self.objective.rank(energy_pj, cycles)[0]

    def run(self) -> None:
        if self.objective is Objective.EDP:
            for share in (ENERGY, TIME):
                self._descend(share, 0.0, 0.0, enough=0.0)
        for goal, allowance in GOALS:
            if self.objective is Objective.EDP:
                self._cut_corners(goal, allowance)
            else:
                self._descend(ENERGY if self.objective is Objective.ENERGY else TIME, goal, allowance)
            if self.best is None:
                return

    def _cut_corners(self, goal: float, allowance: float) -> None:
        """The product is least at a corner of the plans' lower hull, and each weighted sum finds or excludes one."""
        tried: set[float] = set()
        while self.best is None or self.budget.lasts(self._start, allowance):
            corner = lowest_corner(self.bounds)
            target = self.best.energy_pj * self.best.cycles * self.scale / (1 + goal + EXACT) if self.best else math.inf
            near = [
                x for x in self.bounds if abs(x - corner.tangent) < min(0.1, 2 * goal) and 0 < x < 1 and x not in tried
            ]
            share = near[0] if near else min(max(corner.tangent, 0.01), 0.99) if corner.product else BALANCED
            if corner.product >= target or share in tried:
                return
            tried.add(share)
            self._descend(share, goal / 3, allowance, enough=needed(share, target) if 0 < share < 1 else math.inf)

    def _descend(self, share: float, tolerance: float, allowance: float, enough: float = math.inf) -> None:
        """Raise the bound at a share until it is `enough`, or within `tolerance` of a known plan."""
        graph, weighting, slack = self.graph, Weighting(share, self.scale), 1 + tolerance + EXACT
        roomy = self.shop.relaxer.asks()
        self.shop.leaves.learn((x for x in roomy if not x.family.is_searched(x.reserved, share)), weighting)
        bounds, values, costs = (np.empty(len(graph.edges)) for _ in range(3))
        outcomes: dict[int, Outcome | None] = {}

        def assess(number: int) -> None:
            bounds[number], best, searched = graph.edges[number].standing(weighting)
            outcomes[number], values[number] = best, weighting.value(best.energy_pj, best.cycles) if best else math.inf
            costs[number] = values[number] if searched else min(values[number], slack * bounds[number])

        for number in range(len(graph.edges)):
            assess(number)
        self.budget.spend(_EDGE_WORK * len(graph.edges))
        while True:
            total, path = graph.shortest(costs)
            unknown = list(dict.fromkeys(x.edge for x in path if costs[x.edge] < values[x.edge]))
            if not unknown or total >= enough * slack:
                break
            if not self.budget.lasts(self._start, allowance) and (self.best or graph.shortest(values)[1]):
                break
            self._refine(unknown, weighting)
            for number in unknown:
                assess(number)
        floor = sum(family.bound(reserved, share) for family, reserved in roomy) / 2 if graph.truncated else math.inf
        self.bounds[share] = max(self.bounds.get(share, 0.0), min(graph.shortest(bounds)[0], floor))
        self._consider([(x, outcome) for x in graph.shortest(values)[1] if (outcome := outcomes[x.edge])])
        self.report(self)

    def _refine(self, numbers: list[int], weighting: Weighting) -> None:
        edges, before = [self.graph.edges[x] for x in numbers], self.shop.work
        while edges:
            asked = [(edge, asks) for edge in edges if (asks := edge.refine(weighting))]
            self.shop.leaves.learn((ask for _, asks in asked for ask in asks), weighting)
            edges = [edge for edge, _ in asked]
        self.budget.spend(_ROUND_WORK + _STEP_WORK * len(self.graph.steps) + self.shop.work - before)

    def _consider(self, steps: list[tuple[Step, Outcome]]) -> None:
        route = Route(steps, sum(x.energy_pj for _, x in steps), sum(x.cycles for _, x in steps))
        if steps and (self.best is None or self.objective.rank(*route[1:]) < self.objective.rank(*self.best[1:])):
            self.best = route
