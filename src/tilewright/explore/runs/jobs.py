"""The unit of work: map a design's layers one by one, until all are done or an incumbent has beaten it."""

import hashlib
import math
import pickle
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path
from time import process_time
from typing import NamedTuple

from tilewright.cost import evaluate
from tilewright.errors import DoesNotFit, UserError
from tilewright.explore.search.incumbents import Incumbents
from tilewright.hardware import Hardware
from tilewright.search import Objective, Request, exact
from tilewright.workload import Layer

_MODEL_PACKAGES = ("workload", "hardware", "mapping", "cost", "plan", "search")
_MODEL_SOURCES = ("precision.py", "explore/runs/jobs.py", *(f"{x}/**/*.py" for x in _MODEL_PACKAGES))
_MARGIN = 1 - 1e-9  # keeps a sum of bounds under the same sum taken in another order
_EXACT_SUMS = 2.0**53


class Priced(NamedTuple):
    """A layer's best mapping on one design."""

    energy_pj: float
    cycles: int
    gap: float

    @property
    def fits(self) -> bool:
        return math.isfinite(self.energy_pj)


UNFIT = Priced(math.inf, 0, 0.0)


class Pending(NamedTuple):
    """A layer that is still to be mapped, by its number, with its lower bounds."""

    layer: int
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
    layers: bytes
    pending: tuple[Pending, ...]
    objective: Objective
    seconds: float
    cutoff: Cutoff
    least_pj: float = 0  # over all layers, mapped or pending
    least_cycles: float = 0


class Done(NamedTuple):
    """The prices of a job's first few pending layers, or of all, and the CPU time that each took."""

    prices: list[Priced]
    seconds: list[float]


def packed(layers: tuple[Layer, ...]) -> bytes:
    """Layers travel as bytes, so that a worker builds them, and all that they cache, only once."""
    return pickle.dumps(layers)


@lru_cache(maxsize=4)
def _unpacked(layers: bytes) -> tuple[Layer, ...]:
    return tuple(pickle.loads(layers))


def run(job: Job, model: str) -> Done:
    if model != model_digest():
        raise UserError("A worker runs another version of tilewright. Install the same one on every machine.")
    layers, energy_pj, cycles, done = _unpacked(job.layers), job.least_pj, job.least_cycles, Done([], [])
    for layer, weight, least_pj, least_cycles in job.pending:
        start = process_time()
        done.prices.append(priced := price(Request(layers[layer], job.hardware, job.objective), job.seconds))
        done.seconds.append(process_time() - start)
        energy_pj += weight * (priced.energy_pj - least_pj)
        cycles += weight * (priced.cycles - least_cycles)
        if job.cutoff.dismisses(energy_pj, cycles):
            break
    return done


def price(request: Request, seconds: float) -> Priced:
    try:
        found = exact(request, seconds)
    except DoesNotFit:
        return UNFIT
    cost = evaluate(request.layer, request.hardware, found.mapping)
    return Priced(cost.energy_pj, cost.cycles, float(found.gap or 0))


@cache
def model_digest() -> str:
    """Names the cost model and the mapper, so that results of different versions never mix."""
    package = Path(str(files("tilewright")))
    sources = (path.read_text(encoding="utf-8") for pattern in _MODEL_SOURCES for path in sorted(package.glob(pattern)))
    return hashlib.sha256("".join(sources).encode()).hexdigest()
