"""The compiled entry point: survey the unrollings, or settle candidates one after another."""

import math
from collections.abc import Callable
from typing import Any

import numba

from tilewright.search.mapper.chains import search_chains
from tilewright.search.mapper.floors import set_floors, set_home_bound
from tilewright.search.mapper.jit import OPTIONS, checksum, kernel
from tilewright.search.mapper.lattice import lay_out
from tilewright.search.mapper.pipeline import ENTRY_POINT
from tilewright.search.mapper.pools import Candidate, Pools, Seen
from tilewright.search.mapper.ranking import clears_bar, set_exchange
from tilewright.search.mapper.records import Rank, Search
from tilewright.search.mapper.rivals import set_surpluses, surplus
from tilewright.search.mapper.survey import Options, set_lengths, set_steps, survey, unroll
from tilewright.search.mapper.sweep import sweep

GREEDY_SURVEY, SURVEY, SETTLE = range(3)
SETTLED, OUT_OF_WORK, OUT_OF_ROOM = range(3)


@kernel
def _settle_all(search: Search, options: Options, candidates: list[Candidate], pools: Pools) -> int:
    """Settle candidates from `search.next_candidate` on. That is left at the one which stopped the run."""
    while search.next_candidate < len(candidates):
        candidate = candidates[search.next_candidate]
        if clears_bar(search, Rank(candidate.primary, candidate.secondary)):
            if (search.work < 0 or search.halted) and search.found:
                return OUT_OF_WORK
            outcome = _settle(search, options, candidate, pools)
            if outcome != SETTLED:
                return outcome
        search.next_candidate += 1
    return SETTLED


@kernel
def _settle(search: Search, options: Options, candidate: Candidate, pools: Pools) -> int:
    """Find the candidate's best mapping, if that clears the bar."""
    for axis in range(search.axis_count):
        search.choice[axis] = candidate.choice[axis]
        unroll(search, options[candidate.choice[axis]], axis)
    search.padding = candidate.padding
    set_steps(search, search.axis_count)
    set_lengths(search)
    set_floors(search, Rank(math.inf, math.inf))
    set_surpluses(search, Rank(math.inf, math.inf))
    set_exchange(search, search.floor_energy + surplus(search, -1), search.floor_cycles)
    set_home_bound(search)
    points = lay_out(search, search.thinning)
    # Without a mapping to beat nothing would be pruned, so guess a bar and raise it until one is found.
    margin, work = 0.02, search.work
    while True:
        if not search.found:
            search.bar_primary = candidate.primary * (1 + margin) if margin < 1e3 else math.inf
            search.work = work
        search.pruned = False
        outcome = SETTLED if points and sweep(search, pools, points) else OUT_OF_ROOM
        for wide in range(2):
            if outcome == SETTLED and not search_chains(search, pools, points, wide):
                outcome = OUT_OF_WORK
        if outcome == OUT_OF_WORK and search.found and search.thinning == 1:
            candidate.primary = max(candidate.primary, search.swept_bound * (1 - 1e-10))
        if search.found:
            return outcome
        search.bar_primary = math.inf
        if outcome == OUT_OF_ROOM or margin >= 1e3 or not (search.pruned or outcome == OUT_OF_WORK):
            return outcome
        margin *= 3


def _compile_on_first_call() -> Callable[..., int]:
    version = checksum()

    def run(task: int, searches: Any, options: Options, candidates: Any, seen: list[Seen], pools: Pools) -> int:
        search = searches[0]
        search.version = version
        if task == SETTLE:
            return _settle_all(search, options, candidates, pools)
        return survey(search, options, seen, candidates, task == GREEDY_SURVEY)

    compiled: Callable[..., int] = numba.njit(cache=True, nogil=True, pipeline_class=ENTRY_POINT, **OPTIONS)(run)
    return compiled


run = _compile_on_first_call()
