"""The exact search for one layer, in slices, so that it can share threads and stop at a time limit."""

import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba.core import event

from tilewright.search.mapper import records, settle
from tilewright.search.mapper.answer import best_mapping
from tilewright.search.mapper.problem import Problem
from tilewright.search.misfit import why_nothing_fits
from tilewright.search.request import Found, Objective, Request

SLICE = 3e7  # work is counted, never timed, so that a search that ends does not depend on the clock
FIRST_CANDIDATES = 1 << 14
MOST_CANDIDATES = 1 << 20


class Workspace(threading.local):
    """One thread's pools. Only the pages that a search touches take memory: at most 110 MB."""

    def __init__(self) -> None:
        sizes = {records.Point: 1 << 20, records.Entry: 1 << 20, records.PricedCut: 1 << 18, records.Arc: 1 << 20}
        sizes[records.Visit] = records.MAX_STATES * records.VISITS_PER_STATE
        self.pools = records.Pools(*(_array(kind, size) for kind, size in sizes.items()))
        self.seen = _array(records.Seen, records.SEEN_SLOTS)
        self.surveys = 0


def _array(kind: type, size: int) -> Any:
    return np.zeros(size, records.dtype(kind))


_workspace = Workspace()


class Solver:
    """Holds a mapping after the first `advance`, and the optimum once `advance` returns False."""

    def __init__(self, request: Request) -> None:
        self.problem = Problem(request)
        self.search = self.problem.search
        self.candidates = _array(records.Candidate, 0)
        self.surveyed = False
        self._slices = self._solve()

    def advance(self) -> bool:
        return next(self._slices, False)

    @property
    def gap(self) -> float:
        """How far the best mapping can be from the optimum, as a share of the optimum."""
        search = self.search
        if self.surveyed:
            bound = self.candidates["primary"].min(initial=math.inf)
        else:
            cycles = max(search["least_cycles"], self.problem.request.layer.iterations / search["spare_units"][0])
            bound = max(self.problem.request.objective.rank(search["least_energy"], cycles)[0], self.least_bound)
        return max(0.0, float(search["bar_primary"] / max(bound, 1e-300)) - 1)

    def found(self) -> Found:
        return Found(best_mapping(self.problem), self.gap, int(self.search["priced"]))

    def _solve(self) -> Iterator[bool]:
        seeds, complete = self._survey(settle.GREEDY_SURVEY, SLICE / 10, FIRST_CANDIDATES)
        self.least_bound = seeds["primary"].min(initial=math.inf) if complete else 0.0
        for seed in range(len(seeds)):
            if not self.search["found"]:
                self._settle_thinly(seeds[seed : seed + 1], SLICE)
        work, room = SLICE * 10, FIRST_CANDIDATES
        while not self.surveyed:
            self.candidates, self.surveyed = self._survey(settle.SURVEY, work, room)
            full = len(self.candidates) == room
            before = float(self.search["bar_primary"])
            if not (full and room < MOST_CANDIDATES):
                yield from self._settle()
            if full and room == MOST_CANDIDATES and before == self.search["bar_primary"]:
                break
            work, room = work * (1 if full else 2), min(room * (8 if full else 1), MOST_CANDIDATES)
            if self.search["found"] and not self.surveyed:
                yield True
        if not self.search["found"]:
            raise why_nothing_fits(self.problem.request)

    def _survey(self, task: int, work: float, room: int) -> tuple[Any, bool]:
        """The candidates that clear the bar, best bound first, and whether those are all."""
        kept = np.empty(room, records.dtype(records.Candidate))
        _workspace.surveys += 1
        self.problem.set(surveys=_workspace.surveys)
        count = self._run(task, kept, work)
        kept = kept[: count if count >= 0 else -count - 1]
        return kept[np.lexsort((kept["secondary"], kept["primary"]))], count >= 0

    def _settle(self) -> Iterator[bool]:
        """Go through the candidates. One that needs more than a slice waits for a round with longer slices."""
        work, too_large = SLICE, []
        while len(self.candidates) > len(too_large):
            start = 0
            while start < len(self.candidates):
                self.problem.set(next_candidate=start)
                outcome = self._run(settle.SETTLE, self.candidates, work)
                stopped = int(self.search["next_candidate"])
                if outcome == settle.OUT_OF_ROOM:
                    self._settle_thinly(self.candidates[stopped : stopped + 1], work)
                    too_large.append(stopped)
                start = stopped + (outcome == settle.OUT_OF_ROOM or stopped == start)
                if outcome != settle.SETTLED and self.search["found"]:
                    yield True
            still_open = self.candidates["primary"] < math.inf
            if still_open.sum() == len(too_large):
                return
            self.candidates, work, too_large = self.candidates[still_open], work * 4, []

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
        return settle.run(
            task, self.problem.searches, self.problem.factors, candidates, _workspace.seen, _workspace.pools
        )


def lower_bound(request: Request) -> tuple[float, float]:
    """An energy in pJ and a number of cycles that no mapping goes below. Infinite if nothing fits."""
    solver = Solver(request)
    bounds = []
    for objective, fallback in ((Objective.ENERGY, "least_energy"), (Objective.LATENCY, "least_cycles")):
        solver.problem.set(objective=list(Objective).index(objective))
        seeds, complete = solver._survey(settle.GREEDY_SURVEY, SLICE * 10, FIRST_CANDIDATES)
        bound = seeds["primary"].min(initial=math.inf) if complete else solver.search[fallback]
        bounds.append(float(bound) * request.layer.repeats * (1 - 1e-10))
    return bounds[0], bounds[1]


class _Compiling(event.Listener):  # type: ignore[misc]
    def __init__(self, on_compile: Callable[[], None]) -> None:
        self.pending = [on_compile]

    def on_start(self, _: object) -> None:
        while self.pending:
            self.pending.pop()()

    def on_end(self, _: object) -> None:
        pass


def prepare(on_compile: Callable[[], None] = lambda: None) -> None:
    """Load the compiled kernels. If they have to be compiled, `on_compile` is called first."""
    with event.install_listener("numba:compile", _Compiling(on_compile)):
        factors, candidates = np.ones((0, records.MAX_LOOPS), np.int64), _array(records.Candidate, 0)
        settle.run(settle.SETTLE, _array(records.Search, 1), factors, candidates, _workspace.seen, _workspace.pools)
