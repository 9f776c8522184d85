"""The exact search for one layer, in slices of work, so that it can share threads and stop at a limit."""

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
from tilewright.search.mapper.refinement import polish, refine
from tilewright.search.mapper.slots import write_slots
from tilewright.search.mapper.workers import SLICE, Workers, best_first, bound_of, joined, workspace
from tilewright.search.misfit import why_nothing_fits
from tilewright.search.records.bounds import Rank
from tilewright.search.records.layout import assign, zeros
from tilewright.search.records.pools import FACTORS, PRIMARY
from tilewright.search.records.search import Search
from tilewright.search.request import Found, Objective, Request

FIRST_SURVEY_SLICE, LONGEST_SURVEY_SLICE = 3e5, 3e8
MOST_WAITING = 1 << 18
MOST_REFINED = 1 << 12
FIRST_BATCH, LARGEST_BATCH = 64, 2048
SLACKS = (0.2, 0.045, 0.02, 0.009, 0.003)
LONG_PROOF = 3e9
NO_GAP = 1e-9
_NONE = np.zeros((0, FACTORS))


class Solver:
    """Holds a mapping after the first `advance`. The deadline is on the clock of `time.monotonic`.

    `work` is about all that the search will get, so that no slice is longer.
    """

    def __init__(
        self,
        request: Request,
        deadline: float = math.inf,
        helpers: Executor | None = None,
        tolerance: float = 0.0,
        work: float = math.inf,
    ) -> None:
        self.problem, self.tolerance = Problem(request), tolerance
        self.work, self.slice = work, min(SLICE, max(work / 2, FIRST_SURVEY_SLICE))
        self.search, self.workers = self.problem.search, Workers(self.problem, deadline, helpers)
        self.incumbent = self.search["incumbent"]
        self.search["goal"]["tolerance"] = tolerance
        energy, cycles = self.problem.least_cost
        steps = request.layer.iterations / write_slots(self.problem) * self.problem.nest.arithmetic.least_step_cycles
        self.least_cost = energy, max(cycles, steps) + float(self.search["candidate"]["startup"])
        self.proven = self.problem.rank(*self.least_cost)[0]  # a bound on all mappings
        self.candidates = self.deferred = self.too_large = self.promising = _NONE

        self._slices = self._solve()

    @property
    def spent(self) -> float:
        return self.workers.spent

    def advance(self, work: float = 0.0) -> bool:
        """Do slices until about this much work is done. False once the search has ended, or is past its deadline."""
        limit = self.spent + work
        while not self._is_due() and next(self._slices, False):
            if self.spent >= limit:
                return True
        return False

    def halt(self) -> None:
        """End the search as soon as it has a mapping. Any thread may call this."""
        self.workers.halt()

    @property
    def lower_bound(self) -> float:
        """On the objective of one repeat, over the space that the proof covers."""
        if not self.surveyed:
            return self.proven
        waiting = (self.candidates, self.deferred, self.too_large)
        bounds = [rows[:, PRIMARY].min() for rows in waiting if len(rows)]
        return float(max(min([self.incumbent["primary"], *bounds]), self.proven))

    @property
    def gap(self) -> float:
        """How far the best mapping can be from the optimum, as a share of the optimum."""
        return self._above(self.lower_bound)

    @property
    def surveyed(self) -> bool:
        return bool(self.search["survey"]["depth"] < 0)

    def conclude(self) -> Found:
        """The best mapping, after a last look at tiles that the proof does not cover."""
        bound = self.lower_bound  # refining moves the cutoff, and proves nothing
        if not self._is_due():
            refine(self.workers, self.promising, self.tolerance, self.work / 2)
        return Found(best_mapping(self.problem), self._above(bound), int(self.search["budget"]["priced"]))

    def least_bound(self, objective: Objective) -> float:
        """The least of all candidates' bounds, for one repeat of the layer."""
        self.problem.aim_at(objective)
        assign(self.search["survey"], depth=0, factors=1)
        self.search["survey"]["slots"]["factor"] = 0
        bounds = self.workers.survey(entry.GREEDY_SURVEY, LONGEST_SURVEY_SLICE)[:, PRIMARY]
        return float(bounds.min(initial=math.inf) if self.surveyed else objective.rank(*self.least_cost)[0])

    def _above(self, bound: float) -> float:
        gap = float(self.incumbent["value"]) / max(bound, 1e-300) - 1
        return gap if gap > NO_GAP else 0.0

    def _is_due(self) -> bool:
        return bool(self.incumbent["found"]) and time.monotonic() >= self.workers.deadline

    def _solve(self) -> Iterator[bool]:
        """Once the gap is closed, ties get as much work again."""
        last = math.inf
        for _ in self._prove():
            if last == math.inf and self.gap == 0:
                last = 2 * self.spent + SLICE
            if self.spent >= last:
                return
            yield True
        if not self.incumbent["found"]:
            raise why_nothing_fits(self.problem.request)

    def _prove(self) -> Iterator[None]:
        """Ruling out a clearly better mapping is far quicker than ruling out any, so a wide gap shrinks in stages."""
        yield from self._survey()
        hard = best_first(joined(self.deferred, self.candidates))
        if len(self.deferred):
            self.problem.track_shared_memories()
        for slack in [slack for slack in SLACKS if slack > self.tolerance] + [self.tolerance] if len(hard) else ():
            self.proven = self.lower_bound
            if self.incumbent["found"]:
                polish(self.workers)
                if self.gap <= slack > self.tolerance:
                    continue
            self.workers.tolerate(slack)
            self.deferred, work = hard, SLICE / 4
            while len(self.deferred):
                self.candidates, self.deferred = self.deferred, _NONE
                yield from self._solve_batches(work)
                work *= 4

    def _survey(self) -> Iterator[None]:
        """List the candidates and give each a slice. The best of each part is solved at once, to rule out the next."""
        work, least = FIRST_SURVEY_SLICE, Rank(math.inf, math.inf)
        while not self.surveyed:
            found = self.workers.survey(entry.SURVEY, work)
            self.candidates, work = joined(self.candidates, found), min(3 * work, LONGEST_SURVEY_SLICE, 10 * self.slice)
            if len(found) and not self.surveyed and (beats(bound_of(found[0]), least) or not self.incumbent["found"]):
                self.workers.solve_alone(found[:1], min(work, self.slice))
                least = bound_of(found[0])
            if self.surveyed or len(self.candidates) > MOST_WAITING:
                self.candidates = found if self.candidates is found else best_first(self.candidates)
                self.promising = joined(self.promising, self.candidates[:MOST_REFINED].copy())
                start, count = self.spent, len(self.candidates)
                for _ in self._solve_batches(self.slice):
                    yield
                    if self.surveyed and self._is_hard(self.spent - start, count - len(self.candidates)):
                        return
            elif self.incumbent["found"] and self.spent > self.slice:
                yield

    def _is_hard(self, spent: float, done: int) -> bool:
        return 2 * len(self.deferred) * self.slice > spent or spent * len(self.candidates) > LONG_PROOF * done

    def _solve_batches(self, work: float) -> Iterator[None]:
        """Go through the candidates in batches. One that needs more than a slice is deferred.

        The best mapping is most likely among the first few, so those are solved alone. So is a short rest.
        """
        size = FIRST_BATCH
        while len(self.candidates):
            alone = size == FIRST_BATCH or (size == 4 * FIRST_BATCH and len(self.candidates) < size)
            solve_batch = self.workers.solve_alone if alone else self.workers.solve_together
            left, deferred, too_large = solve_batch(self.candidates[:size], work)
            self.deferred, self.too_large = joined(self.deferred, deferred), joined(self.too_large, too_large)
            self.candidates = joined(self._open(left), self._open(self.candidates[size:]))
            size = min(4 * size, LARGEST_BATCH)
            if self.incumbent["found"] and (len(self.candidates) or len(deferred)):
                yield

    def _open(self, candidates: Any) -> Any:
        if not len(candidates):
            return candidates
        return candidates.compress(candidates[:, PRIMARY] <= self.incumbent["primary"] * (1 + PRIMARY_TIE), axis=0)


def lower_bound(request: Request) -> tuple[float, float]:
    """An energy in pJ and a number of cycles that no mapping goes below. Infinite if nothing fits."""
    solver, repeats = Solver(request), request.layer.repeats * (1 - 1e-10)
    return solver.least_bound(Objective.ENERGY) * repeats, solver.least_bound(Objective.LATENCY) * repeats


@cache
def prepare() -> None:
    entry.run(entry.SOLVE, zeros(Search, 1), _NONE, workspace.pools)
