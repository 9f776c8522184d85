"""What a search through designs is after: the Pareto front, or the one best design."""

import bisect
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

from tilewright.hardware import Hardware
from tilewright.search import Objective


class Point(NamedTuple):
    """A design with every layer mapped. Energy and cycles are the networks' weighted sums."""

    area_mm2: float
    energy_pj: float
    cycles: float
    hardware: Hardware
    networks: tuple[tuple[float, int], ...]  # each network's own energy and cycles
    gap: float = 0.0  # the largest of any layer; above 0 only if a time limit was reached
    number: int = 0  # its place in the search, which settles ties

    @property
    def edp(self) -> float:
        return self.energy_pj * self.cycles


class Incumbents(Protocol):
    """The designs that are known so far, as a value that is small enough to travel with each job."""

    def beat(self, energy_pj: float, cycles: float) -> bool:
        """Whether a design that costs at least this much is of no interest."""

    def joined(self, point: Point) -> Self: ...


@dataclass(frozen=True)
class Staircase:
    """The front in energy and cycles alone. It can only cutoff designs that are no smaller than all that joined it."""

    cycles: tuple[float, ...] = ()  # rising
    energies_pj: tuple[float, ...] = ()  # falling

    def beat(self, energy_pj: float, cycles: float) -> bool:
        faster = bisect.bisect_right(self.cycles, cycles)
        return faster > 0 and self.energies_pj[faster - 1] <= energy_pj

    def joined(self, point: Point) -> "Staircase":
        if self.beat(point.energy_pj, point.cycles):
            return self
        steps = zip(self.cycles, self.energies_pj, strict=True)
        kept = [(cycles, pj) for cycles, pj in steps if cycles < point.cycles or pj < point.energy_pj]
        return Staircase(*zip(*sorted([*kept, (point.cycles, point.energy_pj)]), strict=True))


@dataclass(frozen=True)
class Leader:
    """The best rank under an objective."""

    objective: Objective
    rank: tuple[float, float] = (math.inf, math.inf)

    def beat(self, energy_pj: float, cycles: float) -> bool:
        return self.objective.rank(energy_pj, cycles) > self.rank

    def joined(self, point: Point) -> "Leader":
        return Leader(self.objective, min(self.rank, self.objective.rank(point.energy_pj, point.cycles)))


class NoIncumbent:
    """For designs that are all wanted."""

    def beat(self, energy_pj: float, cycles: float) -> bool:
        return False

    def joined(self, point: Point) -> Self:
        return self


def figure_of(point: Point, objective: Objective) -> float:
    return objective.rank(point.energy_pj, point.cycles)[0]


def best_of(points: Iterable[Point], objective: Objective) -> Point | None:
    return min(points, key=lambda x: (objective.rank(x.energy_pj, x.cycles), x.area_mm2, x.number), default=None)


def pareto(points: Iterable[Point]) -> tuple[Point, ...]:
    """The points that no other matches in area, energy and cycles, by rising area. Of equal ones, the first."""
    front, staircase = [], Staircase()
    for point in sorted(points, key=lambda x: (x.area_mm2, x.energy_pj, x.cycles, x.number)):
        if not staircase.beat(point.energy_pj, point.cycles):
            front.append(point)
            staircase = staircase.joined(point)
    return tuple(front)
