"""After the proof: ragged tiles in every loop, for as long as they pay.

They make a lattice some ten times as costly, and on round sizes they seldom gain a percent. So the best unrollings get
a share of the work that the proof took, and more whenever it has gained something.
"""

from typing import Any

import numpy as np

from tilewright.search.mapper import entry
from tilewright.search.mapper.workers import SLICE, Workers, joined
from tilewright.search.records.layout import fill
from tilewright.search.records.pools import FACTORS
from tilewright.search.space import COARSE, FINE, FINEST, is_round

ROUND_SHARE, LEAST_WORK = 0.15, 3e5
WORTH_MORE = 0.005  # a gain that earns another turn


def refine(workers: Workers, promising: Any, tolerance: float) -> None:
    problem, incumbent = workers.problem, workers.problem.search["incumbent"]
    if not any(problem.may_be_ragged):
        return
    pays = not all(is_round(loop.extent) for loop in problem.freedoms)
    work = workers.spent + SLICE / 4 if pays else ROUND_SHARE * workers.spent + LEAST_WORK
    workers.tolerate(tolerance)
    waiting = joined(_incumbent_row(workers), promising)
    while len(waiting):
        before = incumbent["value"]
        waiting = _try(workers, waiting, COARSE, work)
        if incumbent["value"] > before * (1 - WORTH_MORE):
            break
        pays, work = True, max(workers.spent / 2, SLICE / 4)
    for extra in (FINE, FINEST) if pays else ():
        _try(workers, _incumbent_row(workers), extra, min(SLICE, workers.spent))


def _incumbent_row(workers: Workers) -> Any:
    nest, incumbent = workers.problem.nest, workers.problem.search["incumbent"]
    return np.concatenate([np.zeros(FACTORS), incumbent["unrolled"][: nest.dim_count, : nest.axis_count].ravel()])[None]


def _try(workers: Workers, candidates: Any, extra: int, work: float) -> Any:
    """Returns the candidates for which there was no work left."""
    problem = workers.problem
    fill(problem.search["space"]["extras"], [extra if may else 1 for may in problem.may_be_ragged])
    workers.run(problem.searches, candidates, work, entry.REFINE)
    return candidates[problem.search["candidate"]["number"] :]
