"""The question that every strategy answers, and the form of its answer."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from tilewright.hardware import Hardware
from tilewright.mapping import Constraints, Mapping, Residence
from tilewright.workload import Layer


class Objective(StrEnum):
    EDP = "edp"
    ENERGY = "energy"
    LATENCY = "latency"

    def rank(self, energy_pj: float, cycles: float) -> tuple[float, float]:
        """The figure to minimise, and the one that breaks its ties."""
        if self is Objective.ENERGY:
            return energy_pj, cycles
        return (cycles if self is Objective.LATENCY else energy_pj * cycles), energy_pj


@dataclass(frozen=True)
class Request:
    """One layer to map. An `exchange`, in pJ a cycle, replaces the objective by energy + exchange * cycles."""

    layer: Layer
    hardware: Hardware
    objective: Objective = Objective.EDP
    constraints: Constraints = Constraints()
    even: bool = False
    residence: Residence = Residence()
    exchange: float | None = None

    def rank(self, energy_pj: float, cycles: float) -> tuple[float, float]:
        """The figure to minimise, and the one that breaks its ties."""
        if self.exchange is None:
            return self.objective.rank(energy_pj, cycles)
        return energy_pj + self.exchange * cycles, cycles


class Found(NamedTuple):
    """`gap` is the proven distance from the optimum, as a fraction; None from a strategy that proves nothing."""

    mapping: Mapping
    gap: float | None
    priced: int


# A strategy answers a request within a number of seconds, or raises a UserError.
Strategy = Callable[[Request, float], Found]
