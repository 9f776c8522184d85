"""The lazy search: only the edges on the best path are looked into, until that path is known."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilewright.search.planner.edges import Outcome, Workshop
from tilewright.search.planner.graph import Graph, Step
from tilewright.search.planner.weighting import BALANCED, ENERGY, TIME, Corner, Weighting, lowest_corner, needed
from tilewright.search.request import Objective


class Goal(NamedTuple):
    """A gap to try for, with a share of the budget, and the work that each leaf's search may take."""

    gap: float
    allowance: float
    effort: float


GOOD_GAP = 0.012
# The first few give a good plan early, and the last two are for networks that took little.
GOALS = (
    *(Goal(gap, 1.0, effort) for gap, effort in ((0.3, 1e7), (0.15, 1e7), (0.06, 4e7), (0.03, 4e7), (GOOD_GAP, 4e7))),
    Goal(GOOD_GAP, 1.0, 4e8),
    Goal(0.003, 0.2, 4e8),
    Goal(0.0, 0.12, 4e8),
)
EXACT = 1e-7  # smaller gaps are rounding
_ROUND_WORK, _STEP_WORK, _EDGE_WORK = 100_000, 5, 15_000


class Budget:
    """Work in roughly nanoseconds, which is the same on every machine, or else a time on the clock."""

    def __init__(self, deadline: float | None) -> None:
        self.deadline, self.spent, self._start, self._work = deadline, 0, 0, 0.0

    def grant(self, work: float) -> None:
        self._start, self._work = self.spent, work

    def spend(self, work: float) -> None:
        self.spent += int(work)

    def left(self, share: float = 1.0) -> float:
        """Of a share of the last grant."""
        if self.deadline is not None:
            return 1e9 * (self.deadline - time.monotonic())
        return share * self._work - (self.spent - self._start)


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
        for goal in GOALS:
            if self.best and (self.is_within(goal.gap) or self.budget.left(goal.allowance) <= 0):
                continue
            if self.objective is Objective.EDP:
                self._cut_corners(goal)
            else:  # breaking ties takes work too
                self._descend(
                    ENERGY if self.objective is Objective.ENERGY else TIME, goal._replace(effort=max(goal.effort, 1e8))
                )
            if self.best is None:
                return

    def is_within(self, gap: float) -> bool:
        return self.best is not None and self.figure(*self.best[1:]) <= self.least * (1 + gap + EXACT)

    def _cut_corners(self, goal: Goal) -> None:
        """The product is least at a corner of the plans' lower hull, and each weighted sum finds or excludes one.

        Energy alone and time alone only have to fence that hull in, so rough bounds do.
        """
        for end in (ENERGY, TIME):
            self._descend(end, goal._replace(effort=goal.effort / 8), enough=0.0)
        tried: set[float] = set()
        while not tried or (self.best and not self.is_within(goal.gap) and self.budget.left(goal.allowance) > 0):
            corner = lowest_corner(self.bounds)
            if loose := self._loose_end(corner, tried):
                tried.add(loose[0])
                self._descend(loose[0], goal._replace(gap=0.05, effort=goal.effort / 2), enough=loose[1])
                continue
            radius = max(0.1 * (not tried), min(0.1, 2 * goal.gap))
            near = (x for x in self.bounds if abs(x - corner.tangent) < radius and 0 < x < 1 and x not in tried)
            share = next(near, min(max(corner.tangent, 0.01), 0.99) if corner.product else BALANCED)
            if share in tried:
                return
            tried.add(share)
            target = self.figure(*self.best[1:]) * self.scale / (1 + goal.gap + EXACT) if self.best else math.inf
            self._descend(share, goal._replace(gap=goal.gap / 3), enough=needed(share, target))

    def _loose_end(self, corner: Corner, tried: set[float]) -> tuple[float, float] | None:
        """Energy or time, if its bound makes this corner and lies far below the best plan's, and what would do."""
        if not self.best or not tried:
            return None
        ends = ((ENERGY, corner.energy_pj, self.best.energy_pj), (TIME, corner.time, self.best.cycles * self.scale))
        loose = (x for x in ends if x[0] not in tried and x[1] <= self.bounds[x[0]] * (1 + EXACT) < 0.85 * x[2])
        return next(((share, 0.9 * best) for share, _, best in loose), None)

    def _descend(self, share: float, goal: Goal, enough: float = math.inf) -> None:
        """Raise the bound at a share until it is `enough`, or within the goal of a known plan."""
        graph, weighting, slack = self.graph, Weighting(share, self.scale, goal.effort), 1 + goal.gap + EXACT
        roomy = self.shop.relaxer.asks()
        wanted = [ask for ask in roomy if not ask.family.is_searched(ask.reserved, weighting)]
        if not wanted and not enough and share in self.bounds:
            return
        self.shop.leaves.learn(wanted, weighting)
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
            if self.budget.left(goal.allowance) <= 0 and (self.best or graph.shortest(values)[1]):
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
