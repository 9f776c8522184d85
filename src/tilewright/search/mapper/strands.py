"""Running the kernels on copies of one search, so that several threads can work on one layer.

Strands hear of each other's mappings only between batches, so it makes no difference how many threads run them.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilewright.search.mapper import pools, records, settle
from tilewright.search.mapper.lattice import THINNEST
from tilewright.search.mapper.layout import reserved, zeros
from tilewright.search.mapper.problem import Problem
from tilewright.search.mapper.ranking import beats

SLICE = 3e7  # work is counted, never timed, so that a search that ends does not depend on the clock
STRANDS = 4
MOST_CANDIDATES = 1 << 16
BEST = "found", "best_value", "bar_primary", "bar_secondary", "best_choice", "best_lengths", "best_cuts", "best_count"


class Workspace(threading.local):
    """One thread's pools. Only the pages that a search touches take memory: at most 180 MB."""

    def __init__(self) -> None:
        self.pools = pools.Pools(
            points=reserved(pools.Point, 1 << 20),
            wanted=reserved(int, (1 << 15) + 1),
            entries=reserved(pools.Entry, 1 << 20),
            cuts=reserved(pools.PricedCut, 1 << 18),
            arcs=reserved(pools.Arc, 1 << 20),
            visits=reserved(pools.Visit, pools.MAX_VISITS),
        )
        self.kept = reserved(pools.Candidate, MOST_CANDIDATES)
        self.strand = reserved(records.Search, 1)


workspace = Workspace()
_NOTHING_SEEN = zeros(pools.Seen, 0)


class Unsettled(NamedTuple):
    """What a slice leaves of some candidates."""

    left: Any
    deferred: Any  # each took a whole slice
    too_large: Any  # for the pools


Share = tuple[Unsettled, dict[str, Any]]  # with the strand's best mapping


class Strands:
    """The problem's own search has the best mapping whenever no strand is running."""

    def __init__(self, problem: Problem, deadline: float, helpers: Executor | None) -> None:
        self.problem, self.deadline, self.helpers = problem, deadline, helpers
        self.running: dict[int, Any] = {}  # by thread
        self.lock = threading.Lock()
        self.spent = 0

    def halt(self) -> None:
        self.deadline = -np.inf
        with self.lock:
            for strand in (self.problem.searches, *self.running.values()):
                strand["halted"] = True

    def survey(self, task: int, seen: Any, work: float) -> Any:
        """The next candidates that clear the bar, best bound first."""
        self.problem.set(work=work)
        count = settle.run(task, self.problem.searches, self.problem.factors, workspace.kept, seen, workspace.pools)
        self._charge(work - self.problem.search["work"])
        kept = workspace.kept[:count]
        return kept[np.lexsort((kept["secondary"], kept["primary"]))]

    def _charge(self, work: float) -> None:
        with self.lock:
            self.spent += int(work)

    def settle_alone(self, candidates: Any, work: float) -> Unsettled:
        return self._settle(self.problem.searches, candidates, work)

    def settle_together(self, candidates: Any, work: float) -> Unsettled:
        """Deal the candidates out, and give each strand a slice."""
        own, count = self.problem.search, min(STRANDS, len(candidates))
        jobs = [partial(self._settle_copy, candidates[n::count].copy(), work) for n in range(count)]
        shares = self._share_out(jobs)
        for _, result in shares:
            own["priced"] += result["priced"]
            if result["found"] and beats(bar_of(result), bar_of(own)):
                for name in BEST:
                    own[name] = result[name]
        left, deferred, too_large = zip(*(unsettled for unsettled, _ in shares), strict=True)
        return Unsettled(joined(*left), joined(*deferred), joined(*too_large))

    def _settle_copy(self, candidates: Any, work: float) -> Share:
        strand = workspace.strand
        with self.lock:
            self.running[threading.get_ident()] = strand
            strand.view(np.uint8)[:] = self.problem.searches.view(np.uint8)
        search = strand[0]
        search["priced"] = 0
        unsettled = self._settle(strand, candidates, work)
        with self.lock:
            del self.running[threading.get_ident()]
        return unsettled, {name: search[name].copy() for name in ("priced", *BEST)}

    def _share_out(self, jobs: Sequence[Callable[[], Share]]) -> list[Share]:
        """Offer the jobs to idle threads, and do those that none has taken."""
        if self.helpers is None:
            return [job() for job in jobs]
        offers = [self.helpers.submit(job) for job in jobs[1:]]
        done = [jobs[0](), *(job() if offer.cancel() else None for job, offer in zip(jobs[1:], offers, strict=True))]
        return [share or offers[number - 1].result() for number, share in enumerate(done)]

    def _settle(self, strand: Any, candidates: Any, work: float) -> Unsettled:
        outcome = self._run(strand, candidates, work, 1)
        self._charge(work - strand[0]["work"])
        done, none = int(strand[0]["next_candidate"]), candidates[:0]
        stopped, rest = candidates[done : done + 1], candidates[done + 1 :]
        if outcome == settle.OUT_OF_ROOM:
            # A lattice with fewer points at least gives a mapping.
            for thinning in (2, 4, 8, 16, THINNEST):
                if self._run(strand, stopped, work, thinning) != settle.OUT_OF_ROOM:
                    break
            return Unsettled(rest, none, stopped)
        if outcome == settle.OUT_OF_WORK and done == 0:
            return Unsettled(rest, stopped, none)
        return Unsettled(candidates[done:], none, none)

    def _run(self, strand: Any, candidates: Any, work: float, thinning: int) -> int:
        search = strand[0]
        search["work"], search["thinning"], search["next_candidate"] = work, thinning, 0
        run = partial(
            settle.run, settle.SETTLE, strand, self.problem.factors, candidates, _NOTHING_SEEN, workspace.pools
        )
        if work <= SLICE:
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


def bar_of(search: Any) -> records.Rank:
    return records.Rank(search["bar_primary"], search["bar_secondary"])


def joined(*parts: Any) -> Any:
    """Joining records is slow, even to nothing."""
    filled = [part for part in parts if len(part)] or parts[:1]
    return np.concatenate(filled) if len(filled) > 1 else filled[0]
