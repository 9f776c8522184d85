"""Best-first search over designs that are planned whole, which takes seconds each.

A design is open while its lower bounds leave it a chance to matter. Rounds of the most promising are planned until none
is open, which proves the result, or the effort is spent.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.explore.designs.generation import Designs, Floats, Indices
from tilewright.explore.search.forecast import Forecast
from tilewright.explore.search.incumbents import Point, pareto
from tilewright.explore.search.requirement import Requirement
from tilewright.search import Objective

_TIGHTENED_AT_ONCE = 512
_PROBES_A_ROUND = 40
_FAR = 100.0  # an advantage beyond any between two designs


class Goal(NamedTuple):
    """The front; with `best`, only the best design; with `nearest`, the one that misses the requirement least."""

    objective: Objective
    requirement: Requirement
    best: bool = False
    nearest: bool = False
    at_most: float = math.inf  # of the objective's figure


class Remainder(NamedTuple):
    """The designs that are still open, and the largest share by which one could beat those found."""

    designs: int = 0
    margin: float = 0.0


class BestFirst:
    """`plan` gives the points of designs by their numbers, with None where a network does not fit."""

    def __init__(
        self, designs: Designs, forecast: Forecast, goal: Goal, plan: Callable[[Sequence[int]], list[Point | None]]
    ) -> None:
        self._designs, self._forecast, self._goal, self._plan = designs, forecast, goal, plan
        self._least = forecast.bounded(np.arange(len(designs)), rough=True)
        self._tight = np.zeros(len(designs), bool)
        self._leakage_mw = designs.leakages_mw()
        self.points: list[Point] = []
        self.work = 0.0  # of the probes
        self._incumbents = np.zeros((3, 0))  # area, energy and cycles
        self.open: Indices = np.flatnonzero(np.isfinite(self._least[0]))
        self._close()

    def step(self, size: int) -> None:
        """Plan one round."""
        probes = 0
        while True:
            among = self.open if probes < _PROBES_A_ROUND else self.open[self._forecast.are_probed(self.open)]
            if not len(among := among if len(among) else self.open):
                return
            chosen, promise = self._choice(among, size)
            if not self._tight[chosen].all():
                self._tighten(among, promise)
            elif probes < _PROBES_A_ROUND and not self._forecast.are_probed(chosen).all():
                for number in chosen.tolist():
                    work = self._forecast.probe(number, self.open[self._tight[self.open]])
                    probes, self.work = probes + bool(work), self.work + work
            else:
                break
        self.points += filter(None, self._plan(chosen.tolist()))
        self.open = np.setdiff1d(self.open, chosen, assume_unique=True)
        front = pareto(filter(self._goal.requirement.is_met, self.points))
        self._incumbents = np.array([point[:3] for point in front]).reshape(-1, 3).T
        self._close()

    def remainder(self) -> Remainder:
        while len(self.open):
            advantages = self._bounded_advantages(self.open)
            if self._tight[self.open[advantages.argmax()]]:
                return Remainder(len(self.open), -math.expm1(-advantages.max()))
            self._tighten(self.open, advantages)
        return Remainder()

    def _choice(self, numbers: Indices, size: int) -> tuple[Indices, Floats]:
        """The designs to plan next, and how promising each of all is."""
        goal, expected = self._goal, np.maximum(self._forecast.of(numbers, self.points), self._least[:, numbers])
        shortfalls = np.maximum(self._shortfalls(numbers, expected, least=False), 1e-9)
        penalties = 2 * _FAR * (shortfalls > 1) + np.log(np.maximum(shortfalls, 1))
        leading = -np.log(shortfalls) if goal.nearest else self._lead(expected) - penalties
        if goal.best or goal.nearest:
            chosen, promise = np.argsort(-leading, kind="stable")[:size], leading
        else:
            chosen, promise = self._spread_out(numbers, expected, leading, penalties, size)
        promise[chosen] = math.inf
        return numbers[chosen], promise

    def _spread_out(
        self, numbers: Indices, expected: Floats, leading: Floats, penalties: Floats, size: int
    ) -> tuple[Indices, Floats]:
        """First a design that may be the best; then each that lies furthest beyond the front and those before it."""
        figures = np.vstack([self._designs.areas_mm2[numbers], expected])
        promise = _beyond(figures, self._incumbents) - penalties
        left, chosen = promise.copy(), list[int]()
        for _ in range(min(size, len(numbers))):
            chosen.append(int(leading.argmax() if not chosen and leading.max() > 0 else left.argmax()))
            left = np.minimum(left, _beyond(figures, figures[:, chosen[-1:]]) - penalties)
            left[chosen] = -math.inf
        return np.array(chosen), np.maximum(left, promise - _FAR)

    def _tighten(self, numbers: Indices, promise: Floats) -> None:
        rough = numbers[np.argsort(-promise, kind="stable")]
        rough = rough[~self._tight[rough]][:_TIGHTENED_AT_ONCE]
        self._least[:, rough], self._tight[rough] = self._forecast.bounded(rough, rough=False), True
        self.open = np.setdiff1d(self.open, rough[~self._are_open(rough)], assume_unique=True)

    def _close(self) -> None:
        self.open = self.open[self._are_open(self.open)]

    def _are_open(self, numbers: Indices) -> NDArray[np.bool_]:
        """Bounds lie a hair under the costs, so a design that could tie stays open."""
        fitting = np.isfinite(self._least[0, numbers])
        fitting[fitting] = self._bounded_advantages(numbers[fitting]) > 0
        return np.asarray(fitting)

    def _bounded_advantages(self, numbers: Indices) -> Floats:
        """The logarithm of the most that each design could gain over the incumbents."""
        goal, least = self._goal, self._least[:, numbers]
        shortfalls = self._shortfalls(numbers, least, least=True)
        if goal.nearest:
            return _logarithm(min(map(goal.requirement.missed_by, self.points), default=math.inf)) - _logarithm(
                shortfalls
            )
        figures = np.vstack([self._designs.areas_mm2[numbers], least])
        return np.where(shortfalls > 1, -_FAR, self._lead(least) if goal.best else _beyond(figures, self._incumbents))

    def _lead(self, costs: Floats) -> Floats:
        rank = self._goal.objective.rank
        best = min([self._goal.at_most, *(rank(*incumbent)[0] for incumbent in self._incumbents[1:].T)])
        figures = _logarithm(rank(*costs)[0])
        return _FAR - figures if best == math.inf else _logarithm(best) - figures + 1e-12

    def _shortfalls(self, numbers: Indices, costs: Floats, least: bool) -> Floats:
        leakage_mw, clock_hz = self._leakage_mw[numbers], self._designs.space.clock_hz
        return np.asarray(self._goal.requirement.shortfall(costs[0], costs[1], leakage_mw, clock_hz, least))


def _beyond(figures: Floats, incumbents: Floats) -> Floats:
    """The logarithm of the factor by which each column must grow before an incumbent matches it in every row."""
    own, advantages = _logarithm(figures), np.full(figures.shape[1], _FAR)
    for incumbent in _logarithm(incumbents).T:
        np.minimum(advantages, (incumbent[:, None] - own).max(axis=0), out=advantages)
    return advantages


def _logarithm(values: Floats | float) -> Floats:
    return np.asarray(np.log(np.maximum(values, 1e-30)))
