"""The unit of work: price a design's layers or networks in turn, until all are done or an incumbent beats it."""

import hashlib
import math
import pickle
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path
from time import process_time
from typing import NamedTuple

from tilewright.errors import DoesNotFit, UserError
from tilewright.explore.search.incumbents import Incumbents
from tilewright.hardware import Hardware
from tilewright.plan.adapt import adapted
from tilewright.search import Objective, Request, plan_network, solve_all
from tilewright.workload import Layer, Network

_MODEL_PACKAGES = ("workload", "hardware", "mapping", "cost", "plan", "search")
_MODEL_SOURCES = ("precision.py", "sparsity.py", "explore/runs/jobs.py", *(f"{x}/**/*.py" for x in _MODEL_PACKAGES))
_MARGIN = 1 - 1e-9  # keeps a sum of bounds under the same sum taken in another order
_PLANNER_SHARE = 2  # the planner's count comes to about half of its time
_LAYER_WORK = 6e6  # of mapping a layer alone, which the planner does not count
_EXACT_SUMS = 2.0**53


class Priced(NamedTuple):
    """A layer's best mapping, or a network's best plan, on one design."""

    energy_pj: float
    cycles: int
    gap: float
    work: float = 0  # of planning, in roughly nanoseconds

    @property
    def fits(self) -> bool:
        return math.isfinite(self.energy_pj)


UNFIT = Priced(math.inf, 0, 0.0)


class Pending(NamedTuple):
    """A layer or network that is still to be priced, by its number, with its lower bounds."""

    item: int
    weight: float = 1
    least_pj: float = 0
    least_cycles: float = 0


class Cutoff(NamedTuple):
    incumbents: Incumbents
    whole_weights: bool = False  # then sums of cycles are exact, and a tie in cycles can be told

    def dismisses(self, least_pj: float, least_cycles: float) -> bool:
        margin = 1 if self.whole_weights and least_cycles < _EXACT_SUMS else _MARGIN
        return math.isinf(least_pj) or self.incumbents.beat(least_pj * _MARGIN, least_cycles * margin)


class Job(NamedTuple):
    hardware: Hardware
    items: bytes
    pending: tuple[Pending, ...]
    objective: Objective
    seconds: float | None
    cutoff: Cutoff
    least_pj: float = 0  # over all layers, mapped or pending
    least_cycles: float = 0


class Done(NamedTuple):
    """The prices of a job's first few pending items, or of all, and the CPU time that each took."""

    prices: list[Priced]
    seconds: list[float]


def packed(items: tuple[Layer | Network, ...]) -> bytes:
    """Layers travel as bytes, so that a worker builds them, and all that they cache, only once."""
    return pickle.dumps(items)


@lru_cache(maxsize=4)
def _unpacked(items: bytes) -> tuple[Layer | Network, ...]:
    return tuple(pickle.loads(items))


def run(job: Job, model: str) -> Done:
    if model != model_digest():
        raise UserError("A worker runs another version of tilewright. Install the same one on every machine.")
    items, energy_pj, cycles, done = _unpacked(job.items), job.least_pj, job.least_cycles, Done([], [])
    for item, weight, least_pj, least_cycles in job.pending:
        start = process_time()
        done.prices.append(priced := price(items[item], job.hardware, job.objective, job.seconds))
        done.seconds.append(process_time() - start)
        energy_pj += weight * (priced.energy_pj - least_pj)
        cycles += weight * (priced.cycles - least_cycles)
        if job.cutoff.dismisses(energy_pj, cycles):
            break
    return done


def price(item: Layer | Network, hardware: Hardware, objective: Objective, seconds: float | None) -> Priced:
    if isinstance(item, Network):
        try:
            plan = plan_network(adapted(item, hardware), hardware, objective=objective, time_limit=seconds, threads=1)
        except DoesNotFit:
            return UNFIT
        work = _PLANNER_SHARE * plan.search_work + _LAYER_WORK * len({layer.anonymous() for layer in item.layers})
        return Priced(plan.energy_pj, plan.cycles, float(plan.gap or 0), work)
    (leaf,) = solve_all([Request(item, hardware, objective)], time_limit=seconds, threads=1)
    if isinstance(leaf, DoesNotFit):
        return UNFIT
    if isinstance(leaf, UserError):
        raise leaf
    return Priced(leaf.cost.energy_pj, leaf.cost.cycles, float(leaf.gap or 0))


@cache
def model_digest() -> str:
    """Names the cost model and the mapper, so that results of different versions never mix."""
    package = Path(str(files("tilewright")))
    sources = (path.read_text(encoding="utf-8") for pattern in _MODEL_SOURCES for path in sorted(package.glob(pattern)))
    return hashlib.sha256("".join(sources).encode()).hexdigest()
