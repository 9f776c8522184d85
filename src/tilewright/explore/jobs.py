"""The unit of work: map a design's layers one by one, until all are done or its rivals have beaten it."""

import hashlib
import math
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from tilewright.errors import DoesNotFit, UserError
from tilewright.explore.goals import Rivals
from tilewright.hardware import Hardware
from tilewright.search import Objective, Request, solve_all
from tilewright.workload import Layer

_MODEL_PACKAGES = ("workload", "hardware", "mapping", "cost", "search")
_MODEL_SOURCES = ("precision.py", "explore/jobs.py", *(f"{x}/**/*.py" for x in _MODEL_PACKAGES))
MARGIN = 1 - 1e-9  # keeps a sum of bounds under the same sum taken in another order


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
    """A layer that is still to be mapped, with its lower bounds."""

    layer: Layer
    weight: float
    least_pj: float
    least_cycles: float


class Job(NamedTuple):
    hardware: Hardware
    pending: tuple[Pending, ...]
    least_pj: float  # over all layers, mapped or pending
    least_cycles: float
    rivals: Rivals
    objective: Objective
    seconds: float
    model: str


def run(job: Job) -> list[Priced]:
    """The prices of the first few pending layers, or of all."""
    if job.model != model_digest():
        raise UserError("A worker runs another version of tilewright. Install the same one on every machine.")
    energy_pj, cycles, prices = job.least_pj, job.least_cycles, []
    for layer, weight, least_pj, least_cycles in job.pending:
        prices.append(priced := price(Request(layer, job.hardware, job.objective), job.seconds))
        energy_pj += weight * (priced.energy_pj - least_pj)
        cycles += weight * (priced.cycles - least_cycles)
        if not priced.fits or job.rivals.beat(energy_pj * MARGIN, cycles * MARGIN):
            break
    return prices


def price(request: Request, seconds: float) -> Priced:
    (answer,) = solve_all([request], time_limit=seconds, threads=1)
    if isinstance(answer, DoesNotFit):
        return UNFIT
    if isinstance(answer, UserError):
        raise answer
    return Priced(answer.cost.energy_pj, answer.cost.cycles, answer.gap or 0.0)


@cache
def model_digest() -> str:
    """Names the cost model and the mapper, so that results of different versions never mix."""
    package = Path(str(files("tilewright")))
    sources = (path.read_text(encoding="utf-8") for pattern in _MODEL_SOURCES for path in sorted(package.glob(pattern)))
    return hashlib.sha256("".join(sources).encode()).hexdigest()
