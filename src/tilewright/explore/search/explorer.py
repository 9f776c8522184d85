"""The searches through designs: for the front, for the best, or for the prices of a few."""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from tilewright.explore.bounds.crossings import Bounds
from tilewright.explore.bounds.relaxations import Relaxation, SharedBound, relaxations_of
from tilewright.explore.designs.generation import AREA_DECIMALS, Designs, Indices
from tilewright.explore.runs.jobs import Cutoff
from tilewright.explore.search.incumbents import Incumbents, Leader, NoIncumbent, Point, Staircase, best_of, pareto
from tilewright.explore.search.pruning import BoundedDesign, Pruning, Setup, Tally
from tilewright.hardware import Hardware

_BOUNDS_AT_ONCE = 20_000  # designs times layers
_FIRST_BATCH = 16  # designs; the workers wait for it


class Explorer(Setup):
    """Prices designs for one mix of networks."""

    def front(self, designs: Designs) -> tuple[tuple[Point, ...], Tally]:
        """Only a design that is no larger can beat another, so by rising area each meets nearly all its rivals."""
        pruning, bounds = self._pruning(designs, Staircase()), Bounds(designs, self.mix.layers)
        batches = (self._candidates(designs, bounds, x, pruning.cutoff) for x in self._batches(np.arange(len(designs))))
        tally = pruning.run((candidate for batch in batches for candidate in batch), len(designs))
        return pareto(tally.points), tally

    def best(self, designs: Designs, at_most: float = math.inf) -> tuple[Point | None, Tally]:
        """The best design under the objective, if its figure is `at_most` this. The lowest bounds are tried first."""
        pruning = self._pruning(designs, Leader(self.objective, (at_most, math.inf)))
        bounds, rank = Bounds(designs, self.mix.layers), self.objective.rank
        rough = (self.mix.total(bounds.of(x, rough=True)) for x in self._batches(np.arange(len(designs))))
        figures = [rank(*least)[0] for batch in rough for least in batch.T.tolist()]
        batches = (
            sorted(self._candidates(designs, bounds, x, pruning.cutoff), key=lambda x: rank(x.least_pj, x.least_cycles))
            for x in self._batches(np.argsort(figures, kind="stable"), first=len(designs))
        )
        tally = pruning.run((candidate for batch in batches for candidate in batch), len(designs))
        wanted = (point for point in tally.points if not tally.incumbents.beat(point.energy_pj, point.cycles))
        return best_of(wanted, self.objective), tally

    def points(self, accelerators: Sequence[Hardware]) -> list[Point | None]:
        """Any accelerators in full; None for one that a layer does not fit."""
        zeros = np.zeros(len(self.mix.layers))
        areas = (round(hardware.area_mm2, AREA_DECIMALS) for hardware in accelerators)
        candidates = (BoundedDesign(number, area_mm2, 0, 0, zeros, zeros) for number, area_mm2 in enumerate(areas))
        tally = Pruning(self, NoIncumbent(), accelerators.__getitem__).run(candidates, len(accelerators))
        found = {point.number: point for point in tally.points}
        return [found.get(number) for number in range(len(accelerators))]

    def _pruning(self, designs: Designs, incumbents: Incumbents) -> Pruning:
        @cache
        def group(relaxation: Relaxation) -> SharedBound:
            return SharedBound(relaxation.hardware(designs.space), self.seconds, self.store, self.mix.keys)

        return Pruning(
            self,
            incumbents,
            designs.hardware,
            lambda x: [group(relaxation) for relaxation in relaxations_of(designs, x)],
        )

    def _batches(self, numbers: Indices, first: int = _FIRST_BATCH) -> Iterator[Indices]:
        start = 0
        while start < len(numbers):
            length = max(1, min(first + start, _BOUNDS_AT_ONCE // len(self.mix.layers)))
            yield numbers[start : start + length]
            start += length

    def _candidates(
        self, designs: Designs, bounds: Bounds, numbers: Indices, cutoff: Cutoff
    ) -> Iterator[BoundedDesign]:
        """Only the designs that pass their rough bounds get close ones."""
        least = bounds.of(numbers, rough=True)
        passed = ~np.fromiter(map(cutoff.dismisses, *self.mix.total(least).tolist()), bool)
        if passed.any():
            least[:, passed] = bounds.of(numbers[passed])
        areas = designs.areas_mm2[numbers].tolist()
        return map(BoundedDesign, numbers.tolist(), areas, *self.mix.total(least).tolist(), *least)
