"""The exact search for one layer, in slices, so that it can share threads and stop at a time limit."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import cache
from typing import Any

import numpy as np

from tilewright.search.core.objective import PRIMARY_TIE, beats
from tilewright.search.core.problem import Problem
from tilewright.search.mapper import entry
from tilewright.search.mapper.answer import best_mapping
from tilewright.search.mapper.workers import SLICE, Workers, joined, rank_of, workspace
from tilewright.search.misfit import why_nothing_fits
from tilewright.search.records import pools
from tilewright.search.records.bounds import Rank
from tilewright.search.records.layout import zeros
from tilewright.search.records.search import Search
from tilewright.search.request import Found, Objective, Request
from tilewright.workload.layer import MAX_LOOPS

SEED_SLICE = 2e6
SURVEY_SLICE = 3e8
MOST_SEEN = 1 << 15
FIRST_BATCH, LARGEST_BATCH = 64, 2048


class Solver:
    """Holds a mapping after the first `advance`. The deadline is on the clock of `time.monotonic`."""

    def __init__(
        self, request: Request, deadline: float = math.inf, helpers: Executor | None = None, tolerance: float = 0.0
    ) -> None:
        self.problem = Problem(request)
        self.problem.search["goal"]["tolerance"] = tolerance
        self.root_bound = self.problem.rank(*self.problem.least_cost)[0]
        self.search, self.workers = self.problem.search, Workers(self.problem, deadline, helpers)
        self.candidates = self.deferred = self.too_large = zeros(pools.Candidate, 0)
        self._seen = zeros(pools.Seen, min(1 << self.problem.rearrangeable.bit_length(), MOST_SEEN))
        self._slices = self._solve()

    def advance(self) -> bool:
        """Do one slice. False once the search has ended, or has a mapping and is past its deadline."""
        return not self._is_due() and next(self._slices, False)

    def halt(self) -> None:
        """End the search as soon as it has a mapping. Any thread may call this."""
        self.workers.halt()

    @property
    def gap(self) -> float:
        """How far the best mapping can be from the optimum, as a share of the optimum."""
        bound = min(x["primary"].min(initial=math.inf) for x in (self.candidates, self.deferred, self.too_large))
        if not self.surveyed:
            bound = self.root_bound
        bound = max(min(bound, self.search["incumbent"]["primary"]), self.root_bound * (1 - 1e-10))
        return max(0.0, float(self.search["incumbent"]["value"] / max(bound, 1e-300)) - 1)

    @property
    def surveyed(self) -> bool:
        return bool(self.search["survey"]["depth"] < 0)

    def found(self) -> Found:
        return Found(best_mapping(self.problem), self.gap, int(self.search["budget"]["priced"]))

    def least_bound(self, objective: Objective) -> float:
        """The least of all candidates' bounds, for one repeat of the layer."""
        self.problem.aim_at(objective)
        bounds = self.workers.survey(entry.GREEDY_SURVEY, self.rewind(), SURVEY_SLICE)["primary"]
        return float(bounds.min(initial=math.inf) if self.surveyed else objective.rank(*self.problem.least_cost)[0])

    def rewind(self) -> Any:
        """Start a survey. Returns its table of the unrollings that it has seen."""
        self.search["survey"]["depth"], self.search["survey"]["cursor"][0] = 0, -1
        self._seen.view(np.uint8).fill(0)
        return self._seen

    def _solve(self) -> Iterator[bool]:
        seeds = self.workers.survey(entry.GREEDY_SURVEY, self.rewind(), SEED_SLICE)
        if self.surveyed and len(seeds):
            self.root_bound = float(seeds["primary"][0])
        for seed in seeds.reshape(-1, 1):
            self.workers.solve_alone(seed, SLICE)
            if self.search["incumbent"]["found"]:
                break
        if len(seeds) and self._is_unbeatable(seeds):
            return
        seen = self.rewind()
        while not self.surveyed:
            if self._is_due():
                return
            self.candidates = self.workers.survey(entry.SURVEY, seen, SURVEY_SLICE)
            yield from self._solve_batches(SLICE)
            if self.search["incumbent"]["found"] and not self.surveyed:
                yield True
        work = SLICE
        while len(self.deferred):
            self.candidates, self.deferred, work = self.deferred, self.deferred[:0], work * 4
            yield from self._solve_batches(work)
        if not self.search["incumbent"]["found"]:
            raise why_nothing_fits(self.problem.request)

    def _is_unbeatable(self, seeds: Any) -> bool:
        """Whether a greedy survey that saw every unrolling leaves nothing for a full one."""
        bounds, incumbent = seeds[["primary", "secondary"]].tolist(), rank_of(self.search["incumbent"])
        return self.surveyed and not any(beats(Rank(*bound), incumbent) for bound in bounds)

    def _is_due(self) -> bool:
        return bool(self.search["incumbent"]["found"]) and time.monotonic() >= self.workers.deadline

    def _solve_batches(self, work: float) -> Iterator[bool]:
        """Go through the candidates in batches. One that needs more than a slice waits for a round of longer ones.

        The best mapping is most likely among the first few, so those are solved alone. So is a short rest.
        """
        size = FIRST_BATCH
        while len(self.candidates):
            alone = size == FIRST_BATCH or (size == 4 * FIRST_BATCH and len(self.candidates) < size)
            solve_batch = self.workers.solve_alone if alone else self.workers.solve_together
            left, deferred, too_large = solve_batch(self.candidates[:size], work)
            self.deferred, self.too_large = joined(self.deferred, deferred), joined(self.too_large, too_large)
            waiting = joined(left, self.candidates[size:])
            self.candidates = waiting[waiting["primary"] <= self.search["incumbent"]["primary"] * (1 + PRIMARY_TIE)]
            size = min(4 * size, LARGEST_BATCH)
            if self.search["incumbent"]["found"] and (len(self.candidates) or len(deferred)):
                yield True


def lower_bound(request: Request) -> tuple[float, float]:
    """An energy in pJ and a number of cycles that no mapping goes below. Infinite if nothing fits."""
    solver, repeats = Solver(request), request.layer.repeats * (1 - 1e-10)
    return solver.least_bound(Objective.ENERGY) * repeats, solver.least_bound(Objective.LATENCY) * repeats


@cache
def prepare() -> None:
    factors, candidates = np.ones((0, MAX_LOOPS), np.int64), zeros(pools.Candidate, 0)
    entry.run(entry.SOLVE, zeros(Search, 1), factors, candidates, zeros(pools.Seen, 0), workspace.pools)
