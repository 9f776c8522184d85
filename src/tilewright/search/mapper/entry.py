"""The compiled entry point: survey the unrollings, or solve candidates one after another."""

import math
from collections.abc import Callable
from typing import Any

import numba

from tilewright.search.bounds.contenders import set_surpluses, surplus
from tilewright.search.bounds.floors import choose_hot_ports, set_floors
from tilewright.search.compiler.jit import OPTIONS, checksum, kernel
from tilewright.search.compiler.pipeline import ENTRY_POINT
from tilewright.search.core.lattice import lay_out
from tilewright.search.core.objective import beats_incumbent, set_exchange
from tilewright.search.core.unrolling import set_lengths, set_steps
from tilewright.search.mapper.arrangements import load
from tilewright.search.mapper.chains import search_chains
from tilewright.search.mapper.sweep import sweep
from tilewright.search.mapper.unrollings import survey
from tilewright.search.records.bounds import Rank
from tilewright.search.records.pools import PRIMARY, SECONDARY, Candidates, Pools
from tilewright.search.records.search import Search

GREEDY_SURVEY, SURVEY, SOLVE, REFINE = range(4)
SOLVED, OUT_OF_WORK, OUT_OF_ROOM = range(3)


@kernel
def _solve_all(search: Search, candidates: Candidates, pools: Pools) -> int:
    """Solve candidates from `search.candidate.number` on. That is left at the one which stopped the run."""
    while search.candidate.number < len(candidates):
        candidate = candidates[search.candidate.number]
        if beats_incumbent(search, Rank(candidate[PRIMARY], candidate[SECONDARY])):
            if (search.budget.work < 0 or search.budget.halted) and search.incumbent.found:
                return OUT_OF_WORK
            outcome = _solve_candidate(search, candidate, pools)
            is_passed_over = search.budget.optional and search.budget.work >= 0
            if outcome != SOLVED and not is_passed_over:
                return outcome
        search.candidate.number += 1
    return SOLVED


@kernel
def _solve_candidate(search: Search, candidate: list[float], pools: Pools) -> int:
    """Find the candidate's best mapping, if that beats the incumbent."""
    load(search, candidate)
    set_steps(search)
    set_lengths(search, False)
    set_floors(search, Rank(math.inf, math.inf))
    if not set_surpluses(search, Rank(search.incumbent.primary, search.incumbent.secondary)):
        return SOLVED
    set_exchange(search, search.floors.energy + surplus(search, -1), search.floors.cycles)
    choose_hot_ports(search)
    points = lay_out(search, search.lattice.thinning)
    # Without a mapping to beat nothing would be pruned, so guess an incumbent and raise it until one is found.
    margin, work = 0.02, search.budget.work
    while True:
        if not search.incumbent.found:
            search.incumbent.primary = candidate[PRIMARY] * (1 + margin) if margin < 1e3 else math.inf
            search.budget.work = work
        search.incumbent.pruned = False
        before = search.budget.work
        outcome = SOLVED if points and sweep(search, pools, points) else OUT_OF_ROOM
        search.budget.overdraft = min(0.0, 2 * search.budget.work - before)
        for wide in range(2):
            if outcome == SOLVED and not search_chains(search, pools, points, wide):
                outcome = OUT_OF_WORK
        if outcome == OUT_OF_WORK and search.incumbent.found and search.lattice.thinning == 1:
            candidate[PRIMARY] = max(candidate[PRIMARY], search.sweep.bound * (1 - 1e-10))
        if search.incumbent.found:
            return outcome
        search.incumbent.primary = math.inf
        if outcome == OUT_OF_ROOM or margin >= 1e3 or not (search.incumbent.pruned or outcome == OUT_OF_WORK):
            return outcome
        margin *= 3


def _compile_on_first_call() -> Callable[..., int]:
    version = checksum()

    def run(task: int, searches: Any, candidates: Candidates, pools: Any) -> int:
        search = searches[0]
        search.version = version
        search.budget.optional = task == REFINE
        if task >= SOLVE:
            return _solve_all(search, candidates, pools[0])
        return survey(search, candidates, task == GREEDY_SURVEY)

    compiled: Callable[..., int] = numba.njit(cache=True, nogil=True, pipeline_class=ENTRY_POINT, **OPTIONS)(run)
    return compiled


run = _compile_on_first_call()
