"""One pass through candidates: skip what a bound rules out, recall what is stored, and map the rest."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from tilewright.explore.bounds.relaxations import SharedBound
from tilewright.explore.designs.generation import Floats
from tilewright.explore.runs.jobs import Cutoff, Done, Job, Pending, Priced
from tilewright.explore.runs.queue import JobQueue
from tilewright.explore.runs.store import Store, design_key, needs_weights, without_weights
from tilewright.explore.runs.workers import Workers
from tilewright.explore.search.incumbents import Incumbents, NoIncumbent, Point
from tilewright.explore.search.layer_order import LayerOrder
from tilewright.explore.search.mix import LayerMix, Mix
from tilewright.hardware import Hardware
from tilewright.search import Objective

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Setup:
    """What designs are mapped for, and with."""

    mix: Mix
    objective: Objective
    seconds: float | None  # for a network on a design, or layer by layer for a layer
    store: Store
    workers: Workers
    progress: Progress = lambda done, total: None


class BoundedDesign(NamedTuple):
    number: int
    area_mm2: float
    least_pj: float
    least_cycles: float
    layers_pj: Floats
    layers_cycles: Floats


@dataclass
class Tally:
    """`mapped` counts the designs that needed at least one layer mapped, now or in the run that stored it."""

    points: list[Point] = field(default_factory=list)
    considered: int = 0
    mapped: int = 0
    layers_mapped: int = 0
    layers_recalled: int = 0
    gap: float = 0.0
    work: float = 0.0  # of the plans, in roughly nanoseconds


class _Design(NamedTuple):
    candidate: BoundedDesign
    hardware: Hardware
    groups: Sequence[SharedBound]
    keys: list[bytes]  # by layer, the design's key in the store
    known: dict[bytes, Priced]
    costs: Floats  # energy and cycles by layer: as recalled, or else bounds


class Pruning:
    """`build` and `groups` take a candidate's number."""

    def __init__(
        self,
        setup: Setup,
        mix: LayerMix,
        incumbents: Incumbents,
        build: Callable[[int], Hardware],
        groups: Callable[[int], Sequence[SharedBound]] = lambda number: (),
    ) -> None:
        self._setup, self._mix, self._build, self._groups = setup, mix, build, groups
        self._tally, self._unfinished = Tally(), 0
        self.cutoff = Cutoff(incumbents, mix.whole_weights)
        self._queue = JobQueue(setup.workers, setup.store)
        self._need_weights: dict[bytes, list[bool]] = {}  # by the key of the rest of the hardware, which decides it
        self._order = LayerOrder(mix)

    def run(self, candidates: Iterable[BoundedDesign], total: int) -> Tally:
        with self._queue.draining():
            for done, candidate in enumerate(candidates):
                if not self.cutoff.dismisses(candidate.least_pj, candidate.least_cycles):
                    # Few jobs wait in line, since each knows only the incumbents that finished before it was sent.
                    self._queue.make_room()
                    self._setup.progress(done - self._unfinished, total)
                    self._start(candidate)
        self._tally.considered = total
        self._setup.progress(total, total)
        return self._tally

    def _start(self, candidate: BoundedDesign) -> None:
        setup, mix, groups = self._setup, self._mix, self._groups(candidate.number)
        cycles = np.max([candidate.layers_cycles, *(group.least_cycles for group in groups)], axis=0)
        if self.cutoff.dismisses(candidate.least_pj, float(mix.total(cycles))):
            return
        design = self._recalled(candidate, groups, np.array([candidate.layers_pj, cycles]))
        self._tally.mapped += 1
        if self.cutoff.dismisses(*(totals := mix.total(design.costs).tolist())):
            return
        if asked := [x for x in self._order.order(design.costs) if mix.keys[x] not in design.known]:
            pending = tuple(map(Pending, asked, mix.weights[asked].tolist(), *design.costs[:, asked].tolist()))
            job = Job(design.hardware, mix.packed, pending, setup.objective, setup.seconds, self.cutoff, *totals)
            self._send(job, [design.keys[x] for x in asked], partial(self._learn, design, asked))
            self._unfinished += 1
        else:
            self._finish(design)

    def _recalled(self, candidate: BoundedDesign, groups: Sequence[SharedBound], costs: Floats) -> _Design:
        setup, hardware = self._setup, self._build(candidate.number)
        own, shared = (design_key(x, setup.objective, setup.seconds) for x in (hardware, without_weights(hardware)))
        if shared not in self._need_weights:
            self._need_weights[shared] = [needs_weights(layer, hardware) for layer in self._mix.layers]
        keys = [own if needed else shared for needed in self._need_weights[shared]]
        known = {layer: priced for key in set(keys) for layer, priced in setup.store.get(key).items()}
        for number, layer in enumerate(self._mix.keys):
            if priced := known.get(layer):
                costs[:, number] = priced.energy_pj, priced.cycles
                self._tally.gap = max(self._tally.gap, priced.gap)
                self._tally.layers_recalled += 1
        return _Design(candidate, hardware, groups, keys, known, costs)

    def _send(self, job: Job, designs: list[bytes], then: Callable[[Done], None]) -> None:
        keys = [(design, self._mix.keys[x.item]) for design, x in zip(designs, job.pending, strict=True)]

        def count(done: Done) -> None:
            self._tally.layers_mapped += len(done.prices)
            then(done)

        self._queue.send(job, keys, count)

    def _learn(self, design: _Design, asked: list[int], done: Done) -> None:
        mapped, prices, incumbents = asked[: len(done.prices)], done.prices, self.cutoff.incumbents
        design.known.update((self._mix.keys[x], priced) for x, priced in zip(mapped, prices, strict=True))
        self._tally.gap = max(self._tally.gap, *(priced.gap for priced in prices))
        self._unfinished -= 1
        self._finish(design)
        if prices[-1].fits:
            self._order.learn(mapped, design.costs, done)
            if self.cutoff.incumbents == incumbents:
                products = ((x, priced) for x, priced in zip(mapped, prices, strict=True) if self._mix.is_product[x])
                slow = [x for x, priced in products if priced.cycles > design.costs[1, x]]
                for group in design.groups:
                    self._map_relaxation(group, group.missed(slow))

    def _map_relaxation(self, group: SharedBound, layers: list[int]) -> None:
        if layers:
            pending = tuple(map(Pending, layers))
            job = Job(
                group.relaxation, self._mix.packed, pending, Objective.LATENCY, group.seconds, Cutoff(NoIncumbent())
            )
            self._send(job, [group.key] * len(layers), lambda done: group.learn(layers, done.prices))

    def _finish(self, design: _Design) -> None:
        if point := self._mix.point(design.candidate.number, design.candidate.area_mm2, design.hardware, design.known):
            self._tally.points.append(point)
            self.cutoff = self.cutoff._replace(incumbents=self.cutoff.incumbents.joined(point))
