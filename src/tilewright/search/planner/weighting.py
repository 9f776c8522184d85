"""Weighted sums of energy and cycles, which add up along a path, and what their bounds prove about the product."""

import itertools
import math
from typing import NamedTuple

ENERGY, BALANCED, TIME = 0.0, 0.5, 1.0
_TIE = 1e-9  # the weight of the figure that only breaks ties


class Weighting(NamedTuple):
    """`(1 - share) * energy + share * scale * cycles`, where `scale` is in pJ a cycle.

    Any least value is concave in `share`, so bounds at two shares give bounds for all between them.
    """

    share: float
    scale: float
    effort: float = 0.0  # the work that each leaf's search may take

    @property
    def of_energy(self) -> float:
        return 1 - self.share

    @property
    def of_cycles(self) -> float:
        return self.share * self.scale

    def value(self, energy_pj: float, cycles: float) -> float:
        return max(self.of_energy, _TIE) * energy_pj + max(self.share, _TIE) * self.scale * cycles


def interpolated(bounds: dict[float, float], share: float) -> float:
    """The best bound at a share that those at others give."""
    points = ({ENERGY: 0.0, TIME: 0.0} | bounds).items()
    below, above = [x for x in points if x[0] < share], [x for x in points if x[0] > share]
    chords = (low + (high - low) * (share - x) / (y - x) for x, low in below for y, high in above)
    return max(bounds.get(share, 0.0), *chords, 0.0)


class Corner(NamedTuple):
    """A point that no bound excludes. Its time is in pJ, by the weightings' scale."""

    energy_pj: float
    time: float

    @property
    def product(self) -> float:
        return self.energy_pj * self.time

    @property
    def tangent(self) -> float:
        """The share whose bound would best cut this corner off."""
        return round(self.energy_pj / (self.energy_pj + self.time), 3) if self.energy_pj + self.time else BALANCED


def lowest_corner(bounds: dict[float, float]) -> Corner:
    """Where energy times time is least among the points that meet the bounds. It is at a corner of that region."""
    lines = ({ENERGY: 0.0, TIME: 0.0} | bounds).items()
    corners = []
    for (x, first), (y, second) in itertools.combinations(lines, 2):
        energy_pj, time = (first * y - second * x) / (y - x), (second * (1 - x) - first * (1 - y)) / (y - x)
        if all((1 - z) * energy_pj + z * time >= least * (1 - 1e-9) for z, least in lines):
            corners.append(Corner(energy_pj, time))
    return min(corners, key=lambda corner: corner.product, default=Corner(0.0, 0.0))


def needed(share: float, product: float) -> float:
    """The bound at a share that excludes every point along its line whose product is less."""
    return 2 * math.sqrt(share * (1 - share) * product)
