"""One pass through candidates: skip what a bound rules out, recall what is stored, and map the rest."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from tilewright.explore import jobs
from tilewright.explore.designs import Floats
from tilewright.explore.forecast import Forecast
from tilewright.explore.goals import Nobody, Point, Rivals
from tilewright.explore.ideals import Group
from tilewright.explore.jobs import Done, Job, Judge, Pending, Priced
from tilewright.explore.mix import Mix
from tilewright.explore.store import Store, design_key, needs_weights, without_weights
from tilewright.explore.workers import Workers
from tilewright.hardware import Hardware
from tilewright.search import Objective

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Bench:
    """What designs are mapped for, and with."""

    mix: Mix
    objective: Objective
    seconds: float
    store: Store
    workers: Workers
    progress: Progress = lambda done, total: None


class Candidate(NamedTuple):
    number: int
    area_mm2: float
    least_pj: float
    least_cycles: float
    layers_pj: Floats
    layers_cycles: Floats


@dataclass
class Tally:
    """`mapped` counts the designs that needed at least one layer mapped, now or in the run that stored it."""

    rivals: Rivals
    points: list[Point] = field(default_factory=list)
    considered: int = 0
    mapped: int = 0
    layers_mapped: int = 0
    layers_recalled: int = 0
    gap: float = 0.0


class _Design(NamedTuple):
    candidate: Candidate
    hardware: Hardware
    groups: Sequence[Group]
    keys: list[bytes]  # by layer, the design's key in the store
    known: dict[bytes, Priced]
    costs: Floats  # energy and cycles by layer: as recalled, or else bounds


class _Sent(NamedTuple):
    keys: list[tuple[bytes, bytes]]  # where the store keeps each of the job's prices
    then: Callable[[Done], None]


class Settling:
    """`build` and `groups` take a candidate's number."""

    def __init__(
        self,
        bench: Bench,
        rivals: Rivals,
        build: Callable[[int], Hardware],
        groups: Callable[[int], Sequence[Group]] = lambda number: (),
    ) -> None:
        self._bench, self._mix, self._build, self._groups = bench, bench.mix, build, groups
        self._tally, self._unsettled = Tally(rivals), 0
        self.judge = Judge(rivals, bench.mix.whole_weights)
        self._running: dict[Future[Done], _Sent] = {}
        self._finished = SimpleQueue[Future[Done]]()
        self._need_weights: dict[bytes, list[bool]] = {}  # by the key of the rest of the hardware, which decides it
        self._forecast = Forecast(bench.mix)

    def run(self, candidates: Iterable[Candidate], total: int) -> Tally:
        try:
            for candidate in candidates:
                if not self.judge.dismisses(candidate.least_pj, candidate.least_cycles):
                    # Few jobs wait in line, since each knows only the rivals that finished before it was sent.
                    self._collect(self._bench.workers.slots())
                    self._bench.progress(self._tally.considered - self._unsettled, total)
                    self._start(candidate)
                self._tally.considered += 1
            self._collect(1)
        except KeyboardInterrupt:
            for future, sent in self._running.items():
                if future.done() and not future.cancelled() and not future.exception():
                    self._keep(sent, future.result().prices)
            raise
        self._bench.progress(total, total)
        return self._tally

    def _start(self, candidate: Candidate) -> None:
        bench, mix, groups = self._bench, self._mix, self._groups(candidate.number)
        cycles = np.max([candidate.layers_cycles, *(group.least_cycles for group in groups)], axis=0)
        if self.judge.dismisses(candidate.least_pj, float(mix.total(cycles))):
            return
        design = self._recalled(candidate, groups, np.array([candidate.layers_pj, cycles]))
        self._tally.mapped += 1
        if self.judge.dismisses(*(totals := mix.total(design.costs).tolist())):
            return
        if asked := [x for x in self._forecast.order(design.costs) if mix.keys[x] not in design.known]:
            pending = tuple(map(Pending, asked, mix.weights[asked].tolist(), *design.costs[:, asked].tolist()))
            job = Job(design.hardware, mix.packed, pending, bench.objective, bench.seconds, self.judge, *totals)
            self._send(job, [design.keys[x] for x in asked], partial(self._learn, design, asked))
            self._unsettled += 1
        else:
            self._finish(design)

    def _recalled(self, candidate: Candidate, groups: Sequence[Group], costs: Floats) -> _Design:
        bench, hardware = self._bench, self._build(candidate.number)
        own, shared = (design_key(x, bench.objective, bench.seconds) for x in (hardware, without_weights(hardware)))
        if shared not in self._need_weights:
            self._need_weights[shared] = [needs_weights(layer, hardware) for layer in self._mix.layers]
        keys = [own if needed else shared for needed in self._need_weights[shared]]
        known = {layer: priced for key in set(keys) for layer, priced in bench.store.get(key).items()}
        for number, layer in enumerate(self._mix.keys):
            if priced := known.get(layer):
                costs[:, number] = priced.energy_pj, priced.cycles
                self._tally.gap = max(self._tally.gap, priced.gap)
                self._tally.layers_recalled += 1
        return _Design(candidate, hardware, groups, keys, known, costs)

    def _send(self, job: Job, designs: list[bytes], then: Callable[[Done], None]) -> None:
        keys = [(design, self._mix.keys[x.layer]) for design, x in zip(designs, job.pending, strict=True)]
        future = self._bench.workers.executor.submit(jobs.run, job, jobs.model_digest())
        self._running[future] = _Sent(keys, then)
        future.add_done_callback(self._finished.put)

    def _collect(self, slots: int) -> None:
        """Take in all finished jobs, and wait until fewer than `slots` are left."""
        while len(self._running) >= slots or not self._finished.empty():
            future = self._finished.get()
            self._keep(self._running[future], (done := future.result()).prices)
            self._tally.layers_mapped += len(done.prices)
            self._running.pop(future).then(done)

    def _keep(self, sent: _Sent, prices: list[Priced]) -> None:
        self._bench.store.put((*keys, priced) for keys, priced in zip(sent.keys, prices, strict=False))

    def _learn(self, design: _Design, asked: list[int], done: Done) -> None:
        mapped, prices, rivals = asked[: len(done.prices)], done.prices, self._tally.rivals
        design.known.update((self._mix.keys[x], priced) for x, priced in zip(mapped, prices, strict=True))
        self._tally.gap = max(self._tally.gap, *(priced.gap for priced in prices))
        self._unsettled -= 1
        self._finish(design)
        if prices[-1].fits:
            self._forecast.learn(mapped, design.costs, done)
            if self._tally.rivals == rivals:
                products = ((x, priced) for x, priced in zip(mapped, prices, strict=True) if self._mix.is_product[x])
                slow = [x for x, priced in products if priced.cycles > design.costs[1, x]]
                for group in design.groups:
                    self._map_ideal(group, group.missed(slow))

    def _map_ideal(self, group: Group, layers: list[int]) -> None:
        if layers:
            pending = tuple(map(Pending, layers))
            job = Job(group.ideal, self._mix.packed, pending, Objective.LATENCY, group.seconds, Judge(Nobody()))
            self._send(job, [group.key] * len(layers), lambda done: group.learn(layers, done.prices))

    def _finish(self, design: _Design) -> None:
        tally, known = self._tally, design.known
        if all(key in known and known[key].fits for key in self._mix.keys):
            point = self._mix.point(design.candidate.number, design.candidate.area_mm2, design.hardware, known)
            tally.points.append(point)
            tally.rivals = tally.rivals.joined(point)
            self.judge = self.judge._replace(rivals=tally.rivals)
