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
from tilewright.search.planner.search import EXACT, GOOD_GAP, Budget, Search
from tilewright.search.planner.spans import FEW_LAYERS, Span, Spans
from tilewright.search.planner.staging import BareFusions
from tilewright.search.planner.weighting import ENERGY, TIME, Weighting
from tilewright.search.request import Objective, Request

RESIDENT_WORK, FUSED_WORK = 2.5e9, 3.5e9
_CORES = 2  # that the budget counts on for the leaves, whatever the machine has
_LEAST_WORK, _CALL_WORK = 1e6, 2e6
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
    patience: float = 1.0  # the share of the usual work to spend
    tolerance: float = 0.0  # for each leaf, at least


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
        self.leaves = Leaves(uses.hardware, options.even, self._solve, self._tolerance)
        self.budget = Budget(options.deadline)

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
        rounds = [list[Span]()] * (not pins) + [spans] * (schedule is Schedule.FUSED)
        raw = [apart] if plans and apart else []
        search = None
        for own in rounds:
            if own is spans and not spans and search and search.is_within(GOOD_GAP):
                break
            search = self._search(own, pins, scale, FUSED_WORK if own is spans else RESIDENT_WORK)
            if search.best:
                raw.append(assembled(self.uses, search.graph, search.best))
                plans.append(fetched_ahead(raw[-1], self.uses))
        assert search is not None
        if not plans:
            raise refusal(search.graph, pins, schedule)
        best = min(reversed(plans), key=lambda x: objective.rank(x.energy_pj, x.cycles))
        figure = min(search.figure(x.energy_pj, x.cycles) for x in raw)
        gap = figure / search.least - 1 if search.least else math.inf if figure else 0.0
        proven = None if self.options.strategy != "exact" or gap == math.inf else gap if gap > 3 * EXACT else 0.0
        return replace(best, gap=proven, search_work=self.budget.spent)

    def _search(self, spans: list[Span], pins: Pins, scale: float, work: float) -> Search:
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
        self.budget.grant(work * self.options.patience)
        search.run()
        return search

    def _report(self, search: Search) -> None:
        if self.options.progress:
            whole = int(RESIDENT_WORK + FUSED_WORK)
            self.options.progress(min(self.budget.spent, whole), whole)

    def _solve(self, requests: Sequence[Request], weighting: Weighting) -> Sequence[Solved | UserError]:
        options = self.options
        self.budget.spend(_CALL_WORK * len(requests))
        if options.strategy != "exact":
            return self._solve_classically(requests)
        work = min(weighting.effort * options.patience, max(self.budget.left() / len(requests), _LEAST_WORK))
        tolerance = self._tolerance(weighting)
        return solve_leaves(
            requests,
            tolerance=tolerance,
            work=work,
            threads=options.threads,
            on_work=lambda own: self.budget.spend(own / _CORES),
        )

    def _tolerance(self, weighting: Weighting) -> float:
        """None also breaks ties, as energy or time alone needs."""
        if self.options.objective is not Objective.EDP or len(self.uses.layers) <= FEW_LAYERS:
            return self.options.tolerance
        return _BOUND_TOLERANCE if weighting.share in (ENERGY, TIME) else _TOLERANCE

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
