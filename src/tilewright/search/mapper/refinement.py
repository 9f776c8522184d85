"""After the proof: ragged tiles in every loop, for as long as they pay.

They make a lattice some ten times as costly, and on round sizes they seldom gain a percent. So the best unrollings get
a share of the work that the proof took, and more whenever it has gained something.
"""

from typing import Any

import numpy as np

from tilewright.hardware import COUNTINGS
from tilewright.search.core.problem import Problem
from tilewright.search.mapper import entry
from tilewright.search.mapper.workers import SLICE, Workers, joined
from tilewright.search.records.layout import fill
from tilewright.search.records.pools import FACTORS
from tilewright.search.space import COARSE, FINE, FINEST, is_awkward, is_round

ROUND_SHARE, LEAST_WORK = 0.15, 3e5
LEAST_GAIN = 0.005  # for less, the plainer mapping stays


def refine(workers: Workers, promising: Any, tolerance: float, most: float) -> None:
    """Takes at most about `most` work."""
    end = workers.spent + most
    problem, incumbent = workers.problem, workers.problem.search["incumbent"]
    if not _is_allowed(problem):
        return
    pays = not all(is_round(loop.extent) for loop in problem.freedoms)
    work = workers.spent + SLICE / 4 if pays else ROUND_SHARE * workers.spent + LEAST_WORK
    workers.tolerate(tolerance, first=LEAST_GAIN)
    waiting = joined(_incumbent_row(workers), promising)
    while len(waiting) and workers.spent < end:
        before = incumbent["value"]
        waiting = _try(workers, waiting, COARSE, min(work, end - workers.spent))
        if incumbent["value"] >= before / (1 + LEAST_GAIN):
            break
        pays, work = True, max(workers.spent / 2, SLICE / 4)
    for extra in (FINE, FINEST) if pays else ():
        _try(workers, _incumbent_row(workers), extra, min(SLICE, workers.spent, end - workers.spent))


def polish(workers: Workers) -> None:
    """Ragged tiles for the best unrolling alone, in the middle of a long proof: a better incumbent shortens it."""
    extras = workers.problem.search["space"]["extras"]
    if _is_allowed(workers.problem):
        proven = extras.copy()
        _try(workers, _incumbent_row(workers), COARSE, 3 * SLICE)
        extras[:] = proven


def _is_allowed(problem: Problem) -> bool:
    """ZigZag prices a short tile as a whole one. Its users compare with it, and get one for want of divisors only."""
    sizes = [loop.extent for loop, may in zip(problem.freedoms, problem.may_be_ragged, strict=True) if may]
    if problem.request.hardware.counting == COUNTINGS["zigzag"]:
        return any(is_awkward(size) or (size > 64 and not is_round(size)) for size in sizes)
    return bool(sizes)


def _incumbent_row(workers: Workers) -> Any:
    nest, incumbent = workers.problem.nest, workers.problem.search["incumbent"]
    return np.concatenate([np.zeros(FACTORS), incumbent["unrolled"][: nest.dim_count, : nest.axis_count].ravel()])[None]


def _try(workers: Workers, candidates: Any, extra: int, work: float) -> Any:
    """Returns the candidates for which there was no work left."""
    problem = workers.problem
    fill(problem.search["space"]["extras"], [extra if may else 1 for may in problem.may_be_ragged])
    workers.run(problem.searches, candidates, work, entry.REFINE)
    return candidates[problem.search["candidate"]["number"] :]
