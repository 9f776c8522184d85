"""What a design must achieve beside fitting its area: so many inferences a second, within so much power."""

from typing import Any, NamedTuple

import numpy as np

from tilewright.explore.search.incumbents import Point


class Requirement(NamedTuple):
    """Power is the mean at that rate: the chip leaks while it waits. Without a rate it never rests."""

    power_mw: float | None = None
    rate: float | None = None

    @property
    def binds(self) -> bool:
        return any(self)

    def shortfall(self, energy_pj: Any, cycles: Any, leakage_mw: Any, clock_hz: Any, least: bool = False) -> Any:
        """The factor by which the time or the power is too high, for numbers or arrays. Up to 1 is enough.

        With `least` the figures are lower bounds, and so is the result: a design may be as slow as it likes.
        """
        slow = cycles * self.rate / clock_hz if self.rate else 0 * leakage_mw
        if not self.power_mw:
            return slow
        rate = self.rate or (0 if least else clock_hz / np.maximum(cycles, 1))
        return np.maximum(slow, (energy_pj * rate / 1e9 + leakage_mw) / self.power_mw)

    def drawn_mw(self, point: Point) -> float | None:
        """At the required rate, whether or not the design reaches it. None without a clock."""
        hardware = point.hardware
        flat_out = hardware.power(point.energy_pj, point.cycles)
        return point.energy_pj * (self.rate or flat_out.rate) / 1e9 + hardware.leakage_mw if flat_out else None

    def missed_by(self, point: Point) -> float:
        hardware = point.hardware
        return float(self.shortfall(point.energy_pj, point.cycles, hardware.leakage_mw, hardware.clock_hz))

    def is_met(self, point: Point) -> bool:
        return not self.binds or self.missed_by(point) <= 1
