"""The searches through designs: for the front, for the best, or for the prices of a few."""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from tilewright.explore.bounds import Bounds
from tilewright.explore.designs import AREA_DECIMALS, Designs, Indices
from tilewright.explore.goals import Leader, Nobody, Point, Rivals, Staircase, best_of, pareto
from tilewright.explore.ideals import Group, Ideal, ideals_of
from tilewright.explore.jobs import Judge
from tilewright.explore.settling import Bench, Candidate, Settling, Tally
from tilewright.hardware import Hardware

_BOUNDS_AT_ONCE = 20_000  # designs times layers
_FIRST_BATCH = 16  # designs; the workers wait for it


class Surveyor(Bench):
    """Prices designs for one mix of networks."""

    def front(self, designs: Designs) -> tuple[tuple[Point, ...], Tally]:
        """Only a design that is no larger can beat another, so by rising area each meets nearly all its rivals."""
        settling, bounds = self._settling(designs, Staircase()), Bounds(designs, self.mix.layers)
        batches = (self._candidates(designs, bounds, x, settling.judge) for x in self._batches(np.arange(len(designs))))
        tally = settling.run((candidate for batch in batches for candidate in batch), len(designs))
        return pareto(tally.points), tally

    def best(self, designs: Designs, at_most: float = math.inf) -> tuple[Point | None, Tally]:
        """The best design under the objective, if its figure is `at_most` this. The lowest bounds are tried first."""
        settling = self._settling(designs, Leader(self.objective, (at_most, math.inf)))
        bounds, rank = Bounds(designs, self.mix.layers), self.objective.rank
        rough = (self.mix.total(bounds.of(x, rough=True)) for x in self._batches(np.arange(len(designs))))
        figures = [rank(*least)[0] for batch in rough for least in batch.T.tolist()]
        batches = (
            sorted(self._candidates(designs, bounds, x, settling.judge), key=lambda x: rank(x.least_pj, x.least_cycles))
            for x in self._batches(np.argsort(figures, kind="stable"), first=len(designs))
        )
        tally = settling.run((candidate for batch in batches for candidate in batch), len(designs))
        wanted = (point for point in tally.points if not tally.rivals.beat(point.energy_pj, point.cycles))
        return best_of(wanted, self.objective), tally

    def points(self, accelerators: Sequence[Hardware]) -> list[Point | None]:
        """Any accelerators in full; None for one that a layer does not fit."""
        zeros = np.zeros(len(self.mix.layers))
        areas = (round(hardware.area_mm2, AREA_DECIMALS) for hardware in accelerators)
        candidates = (Candidate(number, area_mm2, 0, 0, zeros, zeros) for number, area_mm2 in enumerate(areas))
        tally = Settling(self, Nobody(), accelerators.__getitem__).run(candidates, len(accelerators))
        found = {point.number: point for point in tally.points}
        return [found.get(number) for number in range(len(accelerators))]

    def _settling(self, designs: Designs, rivals: Rivals) -> Settling:
        @cache
        def group(ideal: Ideal) -> Group:
            return Group(ideal.hardware(designs.space), self.seconds, self.store, self.mix.keys)

        return Settling(self, rivals, designs.hardware, lambda x: [group(ideal) for ideal in ideals_of(designs, x)])

    def _batches(self, numbers: Indices, first: int = _FIRST_BATCH) -> Iterator[Indices]:
        start = 0
        while start < len(numbers):
            length = max(1, min(first + start, _BOUNDS_AT_ONCE // len(self.mix.layers)))
            yield numbers[start : start + length]
            start += length

    def _candidates(self, designs: Designs, bounds: Bounds, numbers: Indices, judge: Judge) -> Iterator[Candidate]:
        """Only the designs that pass their rough bounds get close ones."""
        least = bounds.of(numbers, rough=True)
        passed = ~np.fromiter(map(judge.dismisses, *self.mix.total(least).tolist()), bool)
        if passed.any():
            least[:, passed] = bounds.of(numbers[passed])
        areas = designs.areas_mm2[numbers].tolist()
        return map(Candidate, numbers.tolist(), areas, *self.mix.total(least).tolist(), *least)
