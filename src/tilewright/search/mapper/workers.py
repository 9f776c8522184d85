"""Running the kernels on copies of one search, so that several threads can work on one layer.

Workers hear of each other's mappings only between batches, so it makes no difference how many threads run them.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilewright.search.core.lattice import THINNEST
from tilewright.search.core.objective import beats
from tilewright.search.core.problem import Problem
from tilewright.search.mapper import entry
from tilewright.search.records import pools
from tilewright.search.records.bounds import Rank
from tilewright.search.records.layout import reserved
from tilewright.search.records.limits import MAX_POINTS
from tilewright.search.records.search import Search

SLICE = 3e7  # work is counted, never timed, so that a search that ends does not depend on the clock
WORKERS = 4
KEPT_CELLS = 1 << 20


class Workspace(threading.local):
    """One thread's pools. Only the pages that a search touches take memory."""

    def __init__(self) -> None:
        self.pools = reserved(pools.Pools, 1)
        self.pools["most_points"] = MAX_POINTS
        self.kept = reserved(float, KEPT_CELLS)
        self.worker = reserved(Search, 1)


workspace = Workspace()


class Unsolved(NamedTuple):
    """What a slice leaves of some candidates."""

    left: Any
    deferred: Any  # each took a whole slice
    too_large: Any  # for the pools


Share = tuple[Unsolved, int, Any]  # with the cuts that the worker priced, and its incumbent


class Workers:
    """The problem's own search has the best mapping whenever no worker is running."""

    def __init__(self, problem: Problem, deadline: float, helpers: Executor | None) -> None:
        self.problem, self.deadline, self.helpers = problem, deadline, helpers
        self.running: dict[int, Any] = {}  # by thread
        self.lock = threading.Lock()
        self.spent = 0

    def halt(self) -> None:
        self.deadline = -np.inf
        with self.lock:
            for worker in (self.problem.searches, *self.running.values()):
                worker["budget"]["halted"] = True

    def survey(self, task: int, work: float) -> Any:
        """The next candidates that beat the incumbent, best bound first."""
        self.problem.search["budget"]["work"] = work
        width = pools.FACTORS + self.problem.nest.dim_count * self.problem.nest.axis_count
        kept = workspace.kept[: KEPT_CELLS // width * width].reshape(-1, width)
        count = entry.run(task, self.problem.searches, kept, workspace.pools)
        self._charge(work - self.problem.search["budget"]["work"])
        return best_first(kept[:count])

    def _charge(self, work: float) -> None:
        with self.lock:
            self.spent += int(work)

    def tolerate(self, tolerance: float, first: float = 0.0) -> None:
        """Want only mappings that beat the incumbent by more than this share, and the next by `first`."""
        incumbent, self.problem.search["goal"]["tolerance"] = self.problem.search["incumbent"], tolerance
        if incumbent["found"]:
            incumbent["primary"] = incumbent["value"] / (1 + max(tolerance, first))
            incumbent["secondary"] = 0.0 if tolerance or first else incumbent["tie_breaker"]

    def solve_alone(self, candidates: Any, work: float) -> Unsolved:
        return self._solve(self.problem.searches, candidates, work)

    def solve_together(self, candidates: Any, work: float) -> Unsolved:
        """Deal the candidates out, and give each worker a slice."""
        own, count = self.problem.search, min(WORKERS, len(candidates))
        jobs = [partial(self._solve_copy, candidates[n::count].copy(), work) for n in range(count)]
        shares = self._share_out(jobs)
        for _, priced, incumbent in shares:
            own["budget"]["priced"] += priced
            if incumbent["found"] and beats(rank_of(incumbent), rank_of(own["incumbent"])):
                own["incumbent"] = incumbent
        left, deferred, too_large = zip(*(unsolved for unsolved, _, _ in shares), strict=True)
        return Unsolved(joined(*left), joined(*deferred), joined(*too_large))

    def _solve_copy(self, candidates: Any, work: float) -> Share:
        worker = workspace.worker
        with self.lock:
            self.running[threading.get_ident()] = worker
            worker.view(np.uint8)[:] = self.problem.searches.view(np.uint8)
        search = worker[0]
        search["budget"]["priced"] = 0
        unsolved = self._solve(worker, candidates, work)
        with self.lock:
            del self.running[threading.get_ident()]
        return unsolved, search["budget"]["priced"], search["incumbent"].copy()

    def _share_out(self, jobs: Sequence[Callable[[], Share]]) -> list[Share]:
        """Offer the jobs to idle threads, and do those that none has taken."""
        if self.helpers is None:
            return [job() for job in jobs]
        offers = [self.helpers.submit(job) for job in jobs[1:]]
        done = [jobs[0](), *(job() if offer.cancel() else None for job, offer in zip(jobs[1:], offers, strict=True))]
        return [share or offers[number - 1].result() for number, share in enumerate(done)]

    def _solve(self, worker: Any, candidates: Any, work: float) -> Unsolved:
        outcome = self.run(worker, candidates, work)
        done, none = int(worker[0]["candidate"]["number"]), candidates[:0]
        stopped, rest = candidates[done : done + 1], candidates[done + 1 :]
        if outcome == entry.OUT_OF_ROOM:
            # A lattice with fewer points at least gives a mapping.
            for thinning in (2, 4, 8, 16, THINNEST):
                if self.run(worker, stopped, work, thinning=thinning) != entry.OUT_OF_ROOM:
                    break
            return Unsolved(rest, none, stopped)
        if outcome == entry.OUT_OF_WORK and done == 0:
            return Unsolved(rest, stopped, none)
        return Unsolved(candidates[done:], none, none)

    def run(self, worker: Any, candidates: Any, work: float, task: int = entry.SOLVE, thinning: int = 1) -> int:
        search = worker[0]
        search["budget"]["work"], search["lattice"]["thinning"], search["candidate"]["number"] = work, thinning, 0
        run = partial(entry.run, task, worker, candidates, workspace.pools)
        outcome = run() if work <= 4 * SLICE else self._run_aside(run)
        self._charge(work - search["budget"]["work"])
        return outcome

    def _run_aside(self, run: Callable[[], int]) -> int:
        """Later slices grow without limit, so this thread stays free to hear the deadline and Ctrl-C."""
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(run)
            try:
                wait([future], min(self.deadline - time.monotonic(), threading.TIMEOUT_MAX))
            finally:
                if not future.done():
                    self.halt()
        return future.result()


def rank_of(incumbent: Any) -> Rank:
    return Rank(incumbent["primary"], incumbent["secondary"])


def bound_of(candidate: Any) -> Rank:
    return Rank(candidate[pools.PRIMARY], candidate[pools.SECONDARY])


def best_first(candidates: Any) -> Any:
    """Single precision makes ties of the bounds that differ only by rounding."""
    order = np.lexsort((candidates[:, pools.SECONDARY], np.log1p(candidates[:, pools.PRIMARY]).astype(np.float32)))
    return candidates.take(order, axis=0)


def joined(*parts: Any) -> Any:
    filled = [part for part in parts if len(part)] or parts[:1]
    return np.concatenate(filled) if len(filled) > 1 else filled[0]
