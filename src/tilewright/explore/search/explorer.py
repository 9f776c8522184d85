"""The searches through designs: for the front, for the best, or for the prices of a few."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tilewright.explore.bounds.crossings import Bounds
from tilewright.explore.bounds.plans import PlanBounds
from tilewright.explore.bounds.relaxations import Relaxation, SharedBound, relaxations_of
from tilewright.explore.designs.generation import AREA_DECIMALS, Designs, Indices
from tilewright.explore.runs.jobs import Cutoff, Done, Job, Pending, Priced
from tilewright.explore.runs.queue import JobQueue
from tilewright.explore.runs.store import design_key
from tilewright.explore.search.best_first import BestFirst, Goal, Remainder
from tilewright.explore.search.forecast import Forecast
from tilewright.explore.search.incumbents import (
    Incumbents,
    Leader,
    NoIncumbent,
    Point,
    Staircase,
    best_of,
    figure_of,
    pareto,
)
from tilewright.explore.search.mix import LayerMix
from tilewright.explore.search.pruning import BoundedDesign, Progress, Pruning, Setup, Tally
from tilewright.explore.search.requirement import Requirement
from tilewright.hardware import Hardware, Schedule

FRONT_EFFORT, BEST_EFFORT = 200.0, 45.0  # in about seconds of one core
_FIRST_BATCH = 16  # designs; the workers wait for it
_ROUND = 8  # designs, or a quarter as many when only the best is sought


class Outcome(NamedTuple):
    """The designs that were asked for, and what finding them took."""

    points: tuple[Point, ...]
    tally: Tally
    remainder: Remainder = Remainder()


@dataclass(frozen=True)
class Explorer(Setup):
    """Prices designs for one mix of networks. Only designs that meet the requirement are sought."""

    requirement: Requirement = field(default_factory=Requirement)
    effort: float | None = None

    def front(self, designs: Designs) -> Outcome:
        if self._by_layer(designs):
            tally = _ByLayer(self, designs, Staircase()).by_area()
            return Outcome(pareto(tally.points), tally)
        found = self._best_first(designs, Goal(self.objective, self.requirement))
        return found._replace(points=pareto(filter(self.requirement.is_met, found.points)))

    def best(self, designs: Designs, at_most: float = math.inf) -> Outcome:
        """The best design under the objective, if its figure is `at_most` this."""
        if self._by_layer(designs):
            tally = _ByLayer(self, designs, Leader(self.objective, (at_most, math.inf))).by_bound()
            found = Outcome(tuple(tally.points), tally)
        else:
            found = self._best_first(designs, Goal(self.objective, self.requirement, best=True, at_most=at_most))
        wanted = (x for x in found.points if self.requirement.is_met(x) and figure_of(x, self.objective) <= at_most)
        return found._replace(points=tuple(filter(None, [best_of(wanted, self.objective)])))

    def nearest(self, designs: Designs) -> Outcome:
        """The design that misses the requirement by the least."""
        found = self._best_first(designs, Goal(self.objective, self.requirement, nearest=True))
        return found._replace(points=tuple(sorted(found.points, key=self.requirement.missed_by)[:1]))

    def points(
        self,
        accelerators: Sequence[Hardware],
        tally: Tally | None = None,
        progress: Progress = lambda done, total: None,
    ) -> list[Point | None]:
        """Any accelerators, each with the plans that `map` gives it; None for one that a network does not fit."""
        mix, queue, own = self.mix, JobQueue(self.workers, self.store), tally or Tally()
        keys = [design_key(hardware, self.objective, self.seconds) for hardware in accelerators]
        known = {key: self.store.get(key) for key in keys}
        waiting = [
            (key, hardware, item)
            for key, hardware in dict(zip(keys, accelerators, strict=True)).items()
            for item in range(len(mix.keys))
        ]

        def count(priced: Priced, item: int, recalled: bool) -> None:
            layers = mix.layer_counts[item]
            own.layers_recalled, own.layers_mapped = (
                own.layers_recalled + layers * recalled,
                own.layers_mapped + layers * (not recalled),
            )
            own.work += priced.work

        def learn(key: bytes, item: int, done: Done) -> None:
            known[key][mix.keys[item]] = done.prices[0]
            count(done.prices[0], item, False)

        with queue.draining():
            for sent, (key, hardware, item) in enumerate(waiting):
                if mix.keys[item] in known[key]:
                    count(known[key][mix.keys[item]], item, True)
                    continue
                queue.make_room()
                progress(sent, len(waiting))
                job = Job(hardware, mix.packed, (Pending(item),), self.objective, self.seconds, Cutoff(NoIncumbent()))
                queue.send(job, [(key, mix.keys[item])], partial(learn, key, item))
        pairs = enumerate(zip(accelerators, keys, strict=True))
        return [mix.point(number, round(x.area_mm2, AREA_DECIMALS), x, known[key]) for number, (x, key) in pairs]

    def _by_layer(self, designs: Designs) -> bool:
        return designs.space.schedule is Schedule.LAYERWISE and not self.requirement.binds

    def _best_first(self, designs: Designs, goal: Goal) -> Outcome:
        tally = Tally(considered=len(designs))

        def plan(numbers: Sequence[int]) -> list[Point | None]:
            tally.mapped += len(numbers)
            points = self.points([designs.hardware(number) for number in numbers], tally)
            areas = designs.areas_mm2[numbers].tolist()
            return [
                x and x._replace(number=number, area_mm2=area)
                for x, number, area in zip(points, numbers, areas, strict=True)
            ]

        bounds = PlanBounds(designs, self.mix.networks, self.mix.network_weights)
        search = BestFirst(designs, Forecast(designs, bounds, self.mix, self.objective), goal, plan)
        single = goal.best or goal.nearest
        size = max(_ROUND, 4 * self.workers.cores) // (4 if single else 1)
        budget, rounds = 1e9 * (self.effort or (BEST_EFFORT if single else FRONT_EFFORT)), 0
        while len(search.open):
            spent = tally.work + search.work
            # The next round runs if it is likely to end nearer to the budget than this one did.
            if rounds and spent * (1 + 0.5 / rounds) > budget and (search.points or goal.at_most < math.inf):
                break
            share = max(spent / budget, 1 - len(search.open) / len(designs) if budget == math.inf else 0)
            self.progress(int(min(share, 1) * len(designs)), len(designs))
            search.step(size)
            rounds += 1
        self.progress(len(designs), len(designs))
        return Outcome(tuple(search.points), tally, search.remainder())


class _ByLayer:
    """Branch and bound over designs whose costs are sums over their layers."""

    def __init__(self, setup: Setup, designs: Designs, incumbents: Incumbents) -> None:
        self._designs, self._rank = designs, setup.objective.rank
        self._mix = mix = LayerMix(setup.mix, designs.hardware(0))
        self._bounds = Bounds(designs, mix.layers)

        @cache
        def shared(relaxation: Relaxation) -> SharedBound:
            return SharedBound(relaxation.hardware(designs.space), setup.seconds, setup.store, mix.keys)

        self._pruning = Pruning(
            setup, mix, incumbents, designs.hardware, lambda number: list(map(shared, relaxations_of(designs, number)))
        )

    def by_area(self) -> Tally:
        """Only a design that is no larger can beat another, so by rising area each meets nearly all its rivals."""
        batches = map(self._bounded, self._batches(np.arange(len(self._designs))))
        return self._pruning.run((design for batch in batches for design in batch), len(self._designs))

    def by_bound(self) -> Tally:
        count = len(self._designs)
        rough = [self._mix.total(self._bounds.of(x, rough=True)) for x in self._batches(np.arange(count), count)]
        least = np.concatenate(rough, axis=1)
        order = np.argsort(self._rank(*least)[0], kind="stable")

        def designs() -> Iterator[BoundedDesign]:
            for batch in self._batches(order, count):
                if self._pruning.cutoff.incumbents.beat(*least[:, batch[0]] * (1 - 1e-6)):
                    return
                yield from sorted(self._bounded(batch), key=lambda x: self._rank(x.least_pj, x.least_cycles))

        return self._pruning.run(designs(), count)

    def _batches(self, numbers: Indices, first: int = _FIRST_BATCH) -> Iterator[Indices]:
        start = 0
        while start < len(numbers):
            length = min(first + start, self._bounds.batch)
            yield numbers[start : start + length]
            start += length

    def _bounded(self, numbers: Indices) -> Iterator[BoundedDesign]:
        """Only the designs that pass their rough bounds get close ones."""
        least, total = self._bounds.of(numbers, rough=True), self._mix.total
        passed = ~np.fromiter(map(self._pruning.cutoff.dismisses, *total(least).tolist()), bool)
        if passed.any():
            least[:, passed] = self._bounds.of(numbers[passed])
        areas = self._designs.areas_mm2[numbers].tolist()
        return map(BoundedDesign, numbers.tolist(), areas, *total(least).tolist(), *least)
