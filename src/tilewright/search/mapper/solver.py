"""The exact search for one layer, in slices, so that it can share threads and stop at a time limit."""

import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from typing import Any

import numpy as np

from tilewright.search.mapper import records, settle
from tilewright.search.mapper.answer import best_mapping
from tilewright.search.mapper.layout import dtype
from tilewright.search.mapper.problem import Problem
from tilewright.search.mapper.ranking import beats
from tilewright.search.misfit import why_nothing_fits
from tilewright.search.request import Found, Objective, Request
from tilewright.workload.layer import MAX_LOOPS

SLICE = 3e7  # work is counted, never timed, so that a search that ends does not depend on the clock
SEED_SLICE = 2e6
SURVEY_SLICE = 3e8
MOST_CANDIDATES = 1 << 16


class Workspace(threading.local):
    """One thread's pools. Only the pages that a search touches take memory: at most 110 MB."""

    def __init__(self) -> None:
        sizes = {records.Point: 1 << 20, records.Entry: 1 << 20, records.PricedCut: 1 << 18, records.Arc: 1 << 20}
        sizes[records.Visit] = records.MAX_STATES * records.VISITS_PER_STATE
        points, *others = (_array(kind, size) for kind, size in sizes.items())
        self.pools = records.Pools(points, _array(int, len(points) // 32 + 1), *others)
        self.kept = _array(records.Candidate, MOST_CANDIDATES)


def _array(kind: type, size: int) -> Any:
    return np.zeros(size, dtype(kind))


_workspace = Workspace()


class Solver:
    """Holds a mapping after the first `advance`. The deadline is on the clock of `time.monotonic`."""

    def __init__(self, request: Request, deadline: float = math.inf) -> None:
        self.problem, self.deadline = Problem(request), deadline
        self.search = self.problem.search
        self.candidates = self.deferred = self.too_large = _array(records.Candidate, 0)
        self._slices = self._solve()

    def advance(self) -> bool:
        """Do one slice. False once the search has ended, or has a mapping and is past its deadline."""
        return not self._is_due() and next(self._slices, False)

    def halt(self) -> None:
        """End the search as soon as it has a mapping. Any thread may call this."""
        self.deadline = -math.inf
        self.problem.set(halted=True)

    @property
    def gap(self) -> float:
        """How far the best mapping can be from the optimum, as a share of the optimum."""
        bound = min(x["primary"].min(initial=math.inf) for x in (self.candidates, self.deferred, self.too_large))
        if not self.surveyed:
            bound = min(bound, self.problem.objective.rank(*self.problem.least_cost)[0])
        return max(0.0, float(self.search["bar_primary"] / max(bound, 1e-300)) - 1)

    @property
    def surveyed(self) -> bool:
        return bool(self.search["depth"] < 0)

    def found(self) -> Found:
        return Found(best_mapping(self.problem), self.gap, int(self.search["priced"]))

    def least_bound(self, objective: Objective) -> float:
        """The least of all candidates' bounds, for one repeat of the layer."""
        self.problem.aim_at(objective)
        self._rewind()
        bounds = self._survey(settle.GREEDY_SURVEY, SURVEY_SLICE)["primary"]
        return float(bounds.min(initial=math.inf) if self.surveyed else objective.rank(*self.problem.least_cost)[0])

    def _solve(self) -> Iterator[bool]:
        self._rewind()
        seeds = self._survey(settle.GREEDY_SURVEY, SEED_SLICE)
        for seed in seeds.reshape(-1, 1):
            self._settle_thinly(seed, SLICE)
            if self.search["found"]:
                break
        if len(seeds) and self._is_unbeatable(seeds[0]):
            return
        self._rewind()
        while not self.surveyed:
            if self._is_due():
                return
            self.candidates = self._survey(settle.SURVEY, SURVEY_SLICE)
            yield from self._settle(SLICE)
            if self.search["found"] and not self.surveyed:
                yield True
        work = SLICE
        while len(self.deferred):
            self.candidates, self.deferred, work = self.deferred, self.deferred[:0], work * 4
            yield from self._settle(work)
        if not self.search["found"]:
            raise why_nothing_fits(self.problem.request)

    def _is_unbeatable(self, best_seed: Any) -> bool:
        """Whether a greedy survey that saw every unrolling leaves nothing for a full one."""
        bar = records.Rank(self.search["bar_primary"], self.search["bar_secondary"])
        return self.surveyed and not beats(records.Rank(best_seed["primary"], best_seed["secondary"]), bar)

    def _is_due(self) -> bool:
        return bool(self.search["found"]) and time.monotonic() >= self.deadline

    def _rewind(self) -> None:
        self.search["depth"], self.search["cursor"][0] = 0, -1
        self.seen = _array(records.Seen, records.SEEN_SLOTS)

    def _survey(self, task: int, work: float) -> Any:
        """The next candidates that clear the bar, best bound first."""
        kept = _workspace.kept[: self._run(task, _workspace.kept, work)]
        return kept[np.lexsort((kept["secondary"], kept["primary"]))]

    def _settle(self, work: float) -> Iterator[bool]:
        """Go through the candidates. One that needs more than a slice waits for a round with longer slices."""
        while len(self.candidates):
            self.problem.set(next_candidate=0)
            outcome = self._run(settle.SETTLE, self.candidates, work)
            done = int(self.search["next_candidate"])
            stopped = self.candidates[done : done + 1]
            if outcome == settle.OUT_OF_ROOM:
                self._settle_thinly(stopped, work)
                self.too_large, done = np.concatenate([self.too_large, stopped]), done + 1
            elif outcome == settle.OUT_OF_WORK and done == 0:
                self.deferred, done = np.concatenate([self.deferred, stopped]), 1
            self.candidates = self.candidates[done:]
            if outcome != settle.SETTLED and self.search["found"]:
                yield True

    def _settle_thinly(self, candidate: Any, work: float) -> None:
        """Get a mapping from a candidate, on a lattice with fewer points if the pools do not hold the whole."""
        thinning = 1
        while thinning <= 64:
            self.problem.set(next_candidate=0, thinning=thinning)
            if self._run(settle.SETTLE, candidate, work) != settle.OUT_OF_ROOM:
                break
            thinning *= 2
        self.problem.set(thinning=1)

    def _run(self, task: int, candidates: Any, work: float) -> int:
        self.problem.set(work=work)
        problem = self.problem
        run = partial(settle.run, task, problem.searches, problem.factors, candidates, self.seen, _workspace.pools)
        if task != settle.SETTLE or work <= SLICE:
            return run()
        # Later slices grow without limit, so this thread stays free to hear the deadline and Ctrl-C.
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(run)
            try:
                wait([future], min(self.deadline - time.monotonic(), threading.TIMEOUT_MAX))
            finally:
                if not future.done():
                    self.halt()
        return future.result()


def lower_bound(request: Request) -> tuple[float, float]:
    """An energy in pJ and a number of cycles that no mapping goes below. Infinite if nothing fits."""
    solver, repeats = Solver(request), request.layer.repeats * (1 - 1e-10)
    return solver.least_bound(Objective.ENERGY) * repeats, solver.least_bound(Objective.LATENCY) * repeats


@cache
def prepare() -> None:
    factors, candidates = np.ones((0, MAX_LOOPS), np.int64), _array(records.Candidate, 0)
    settle.run(settle.SETTLE, _array(records.Search, 1), factors, candidates, _array(records.Seen, 0), _workspace.pools)
