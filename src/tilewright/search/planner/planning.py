"""From a network to its plan: layer by layer, then with residency, then with fusion, each no worse than the last."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.errors import UserError
from tilewright.hardware import Schedule
from tilewright.mapping import Rules
from tilewright.plan import Plan
from tilewright.plan.footprint import Footprint
from tilewright.plan.fusion import Fuser
from tilewright.plan.prefetch import fetched_ahead
from tilewright.plan.pricing import Pricer
from tilewright.plan.uses import Uses
from tilewright.search.network import Progress, Solved, solve_all, solve_leaves
from tilewright.search.planner.assembly import assembled
from tilewright.search.planner.edges import Workshop
from tilewright.search.planner.graph import Graph, choices_of
from tilewright.search.planner.leaves import Ask, Leaves
from tilewright.search.planner.pins import Pins, allowed_spans, pinned_spans, refusal
from tilewright.search.planner.relaxation import Relaxer
from tilewright.search.planner.search import EXACT, Budget, Search
from tilewright.search.planner.spans import FEW_LAYERS, Span, Spans
from tilewright.search.planner.staging import BareFusions
from tilewright.search.planner.weighting import ENERGY, TIME, Weighting
from tilewright.search.request import Objective, Request

WORK = 3e9  # for each schedule
_LEAF_WORK, _CALL_WORK = 1e8, 1.5e6
_TOLERANCE, _BOUND_TOLERANCE = 0.002, 0.02


@dataclass(frozen=True)
class Options:
    objective: Objective
    rules: Rules
    strategy: str
    even: bool
    deadline: float | None
    threads: int | None
    progress: Progress | None


class Planner:
    def __init__(self, uses: Uses, footprint: Footprint, options: Options) -> None:
        self.uses, self.footprint, self.options = uses, footprint, options
        self.constraints = [options.rules.for_layer(layer) for layer in uses.layers]
        for layer, constraints in zip(uses.layers, self.constraints, strict=True):
            if constraints.mapping:
                uses.bound.update(operand.tensor for operand in layer.operands.values())
        self.fuser, self.pricer = Fuser(uses), Pricer(uses)
        self.finder = Spans(self.fuser, self.constraints)
        self.bare, self.choices = BareFusions(self.finder), choices_of(uses)
        self.apart_bits = [math.inf] * len(uses.layers)
        self.leaves = Leaves(uses.hardware, options.even, self._solve)
        self.budget = Budget(WORK, options.deadline)

    def plan(self, schedule: Schedule, apart: Plan | None) -> Plan:
        """`apart` is the plan layer by layer, if there is one."""
        objective = self.options.objective
        pins = pinned_spans(self.fuser, self.options.rules)
        spans = allowed_spans(self.finder, self.options.rules, pins) if schedule is Schedule.FUSED else []
        plans = [fetched_ahead(apart, self.uses)] if apart and not pins else []
        for leaf, constraints in zip(apart.layers if apart else (), self.constraints, strict=False):
            self.leaves.offer(Ask(self.leaves.family(leaf.layer, constraints, ()), ()), leaf)
        self.apart_bits = [apart.offchip_bits_of(leaf) for leaf in apart.layers] if apart else self.apart_bits
        scale = apart.energy_pj / apart.cycles if apart and apart.energy_pj else float(self.uses.hardware.units)
        rounds = [list[Span]()] * (not pins) + [spans] * bool(spans)
        raw = [apart] if plans and apart else []
        for own in rounds:
            search = self._search(own, pins, scale)
            if search.best:
                raw.append(assembled(self.uses, search.graph, search.best))
                plans.append(fetched_ahead(raw[-1], self.uses))
        if not plans:
            raise refusal(search.graph, pins, schedule)
        best = min(reversed(plans), key=lambda x: objective.rank(x.energy_pj, x.cycles))
        figure = min(search.figure(x.energy_pj, x.cycles) for x in raw)
        gap = figure / search.least - 1 if search.least else math.inf if figure else 0.0
        proven = None if self.options.strategy != "exact" or gap == math.inf else gap if gap > 3 * EXACT else 0.0
        return replace(best, gap=proven, search_work=self.budget.spent)

    def _search(self, spans: list[Span], pins: Pins, scale: float) -> Search:
        uses = self.uses
        fusable = {place for span in spans for place in span.places}
        movable = {
            (place, name)
            for place, layer in enumerate(uses.layers)
            for name, (_, _, tensor, *_) in layer.operands.items()
            if tensor in self.choices
            or (place in fusable and uses.staging(place, name) and not uses.is_constant(tensor))
        }
        relaxer = Relaxer(self.leaves, self.pricer, self.constraints, movable)
        shop = Workshop(self.leaves, self.pricer, self.bare, relaxer, self.constraints, self.finder, self.apart_bits)
        graph = Graph(shop, self.footprint, self.choices, spans, pins)
        search = Search(graph, shop, self.options.objective, scale, self.budget, self._report)
        search.run()
        return search

    def _report(self, search: Search) -> None:
        if self.options.progress:
            self.options.progress(min(self.budget.spent, int(2 * WORK)), int(2 * WORK))

    def _solve(self, requests: Sequence[Request], weighting: Weighting) -> Sequence[Solved | UserError]:
        options = self.options
        self.budget.spend(_CALL_WORK * len(requests))
        if options.strategy != "exact":
            return self._solve_classically(requests)
        work = _LEAF_WORK
        if options.deadline is not None:
            work = max(0.0, options.deadline - time.monotonic()) * 1e9 / (4 * len(requests) + 16)
        tolerance = 0.0  # which also breaks ties, as a single figure needs
        if options.objective is Objective.EDP and weighting.share in (ENERGY, TIME):
            tolerance = _BOUND_TOLERANCE
        elif options.objective is Objective.EDP and len(self.uses.layers) > FEW_LAYERS:
            tolerance = _TOLERANCE
        return solve_leaves(
            requests, tolerance=tolerance, work=work, threads=options.threads, on_work=self.budget.spend
        )

    def _solve_classically(self, requests: Sequence[Request]) -> list[Solved | UserError]:
        """These prove nothing, so each result stands in for its own bound."""
        started, deadline = time.monotonic(), self.options.deadline
        seconds = 1.0 if deadline is None else max(0.0, deadline - started) / 4
        answers = solve_all(requests, strategy=self.options.strategy, time_limit=seconds, threads=self.options.threads)
        self.budget.spend(1e9 * (time.monotonic() - started))
        pairs = zip(requests, answers, strict=True)
        return [
            x if isinstance(x, UserError) else Solved(x, *[y.rank(x.cost.energy_pj, x.cost.cycles)[0]] * 2)
            for y, x in pairs
        ]
