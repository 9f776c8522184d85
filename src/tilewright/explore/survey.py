"""The search through designs: skip what a bound rules out, recall what is stored, and map the rest."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from tilewright.explore import jobs
from tilewright.explore.bounds import Bounds
from tilewright.explore.designs import AREA_DECIMALS, Designs, Floats, Indices
from tilewright.explore.goals import Leader, Nobody, Point, Rivals, Staircase, best_of, pareto
from tilewright.explore.jobs import MARGIN, Job, Pending, Priced
from tilewright.explore.store import Store, design_key, digest, needs_weights, without_weights
from tilewright.explore.workers import Workers
from tilewright.hardware import Hardware
from tilewright.search import Objective
from tilewright.workload import Layer, Network

Progress = Callable[[int, int], None]

_BOUNDS_AT_ONCE = 50_000  # designs times layers


class Mix:
    """Networks with weights, and their distinct layers."""

    def __init__(self, networks: Sequence[Network], weights: Sequence[float]) -> None:
        self.networks, self.network_weights = tuple(networks), tuple(weights)
        self._runs = [[layer.anonymous() for layer in network.layers] for network in networks]
        total = Counter[Layer]()
        for layers, weight in zip(self._runs, weights, strict=True):
            for layer in layers:
                total[layer] += weight  # type: ignore[assignment]
        self.layers, self.weights = tuple(total), np.array(list(total.values()), float)
        self.is_product = np.array([layer.combine == "mac" for layer in self.layers])
        self.needs_weights = [needs_weights(layer) for layer in self.layers]
        self.keys = [digest(repr(layer)) for layer in self.layers]
        key_of = dict(zip(self.layers, self.keys, strict=True))
        self._keys_run = [[key_of[layer] for layer in layers] for layers in self._runs]

    def point(self, candidate: "Candidate", hardware: Hardware, prices: dict[bytes, Priced]) -> Point:
        """Each network is summed in the order of its layers, as `map` sums it, so that the last digits agree too."""
        totals = tuple(
            (sum(prices[key].energy_pj for key in keys), sum(prices[key].cycles for key in keys))
            for keys in self._keys_run
        )
        energy_pj, cycles = (
            sum(weight * figure for weight, figure in zip(self.network_weights, figures, strict=True))
            for figures in zip(*totals, strict=True)
        )
        gap = max(prices[key].gap for key in self.keys)
        return Point(candidate.area_mm2, energy_pj, cycles, hardware, totals, gap, candidate.number)


class Candidate(NamedTuple):
    number: int
    area_mm2: float
    build: Callable[[], Hardware]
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


class _Started(NamedTuple):
    candidate: Candidate
    hardware: Hardware
    designs: dict[bool, bytes]  # its keys in the store, by whether a layer needs weights
    known: dict[bytes, Priced]
    asked: list[int]


@dataclass(frozen=True)
class Surveyor:
    """Prices designs for one mix of networks."""

    mix: Mix
    objective: Objective
    seconds: float
    store: Store
    workers: Workers
    progress: Progress = lambda done, total: None

    def front(self, designs: Designs) -> tuple[tuple[Point, ...], Tally]:
        """Only a design that is no larger can beat another, so by rising area each meets nearly all its rivals."""
        candidates = self._candidates(designs, Bounds(designs, self.mix.layers), np.arange(len(designs)))
        tally = self._settle(candidates, len(designs), Staircase())
        return pareto(tally.points), tally

    def best(self, designs: Designs, at_most: float = math.inf) -> Point | None:
        """The best design under the objective, if its figure is `at_most` this."""
        bounds, numbers = Bounds(designs, self.mix.layers), np.arange(len(designs))
        figures = [
            self.objective.rank(x.least_pj, x.least_cycles)[0] for x in self._candidates(designs, bounds, numbers)
        ]
        numbers = np.argsort(figures, kind="stable")[: np.count_nonzero(np.array(figures) <= at_most)]
        tally = self._settle(self._candidates(designs, bounds, numbers), len(numbers), Leader(self.objective, at_most))
        return best_of((x for x in tally.points if not tally.rivals.beat(x.energy_pj, x.cycles)), self.objective)

    def points(self, accelerators: Sequence[Hardware]) -> list[Point | None]:
        """Any accelerators in full; None for one that a layer does not fit."""
        zeros = np.zeros(len(self.mix.layers))
        candidates = (
            Candidate(
                number, round(x.area_mm2, AREA_DECIMALS), partial(accelerators.__getitem__, number), 0, 0, zeros, zeros
            )
            for number, x in enumerate(accelerators)
        )
        found = {point.number: point for point in self._settle(candidates, len(accelerators), Nobody()).points}
        return [found.get(number) for number in range(len(accelerators))]

    def _candidates(self, designs: Designs, bounds: Bounds, numbers: Indices) -> Iterator[Candidate]:
        batch = max(1, _BOUNDS_AT_ONCE // len(self.mix.layers))
        for start in range(0, len(numbers), batch):
            chosen = numbers[start : start + batch]
            energies_pj, cycles = bounds.of(chosen)
            totals = ((x * self.mix.weights).sum(axis=1).tolist() for x in (energies_pj, cycles))
            builders = (partial(designs.hardware, number) for number in chosen.tolist())
            areas = designs.areas_mm2[chosen].tolist()
            yield from map(Candidate, chosen.tolist(), areas, builders, *totals, energies_pj, cycles)

    def _settle(self, candidates: Iterable[Candidate], total: int, rivals: Rivals) -> Tally:
        tally, running = Tally(rivals), dict[Future[list[Priced]], _Started]()
        try:
            for candidate in candidates:
                if not _hopeless(tally, candidate.least_pj, candidate.least_cycles):
                    # Few jobs wait in line, since each knows only the rivals that finished before it was sent.
                    while len(running) >= 2 * self.workers.available():
                        self._collect(running, tally)
                    self.progress(tally.considered - len(running), total)
                    self._start(candidate, running, tally)
                tally.considered += 1
            while running:
                self._collect(running, tally)
        except KeyboardInterrupt:
            for future, started in running.items():
                if future.done() and not future.cancelled() and not future.exception():
                    self._keep(started, future.result())
            raise
        self.progress(total, total)
        return tally

    def _start(self, candidate: Candidate, running: dict[Future[list[Priced]], _Started], tally: Tally) -> None:
        if _hopeless(tally, candidate.least_pj, candidate.least_cycles):
            return
        mix, hardware = self.mix, candidate.build()
        designs = {
            whole: design_key(hardware if whole else without_weights(hardware), self.objective, self.seconds)
            for whole in set(mix.needs_weights)
        }
        known = {layer: priced for design in designs.values() for layer, priced in self.store.get(design).items()}
        energies_pj, cycles = candidate.layers_pj.copy(), candidate.layers_cycles.copy()
        recalled = [number for number, layer in enumerate(mix.keys) if layer in known]
        for number in recalled:
            energies_pj[number], cycles[number], gap = known[mix.keys[number]]
            tally.gap = max(tally.gap, gap)
        tally.mapped += 1
        tally.layers_recalled += len(recalled)
        least_pj, least_cycles = float((energies_pj * mix.weights).sum()), float((cycles * mix.weights).sum())
        # The heaviest products raise the bound the most. Other layers have little reuse to miss, so they go last.
        order = np.lexsort((-energies_pj * mix.weights, ~mix.is_product))
        asked = [x for x in order.tolist() if mix.keys[x] not in known]
        started = _Started(candidate, hardware, designs, known, asked)
        if not asked:
            self._finish(started, tally)
        elif not _hopeless(tally, least_pj, least_cycles):
            pending = tuple(
                Pending(mix.layers[x], *(float(y[x]) for y in (mix.weights, energies_pj, cycles))) for x in asked
            )
            job = Job(
                hardware,
                pending,
                least_pj,
                least_cycles,
                tally.rivals,
                self.objective,
                self.seconds,
                jobs.model_digest(),
            )
            running[self.workers.executor.submit(jobs.run, job)] = started

    def _collect(self, running: dict[Future[list[Priced]], _Started], tally: Tally) -> None:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            self._keep(running[future], future.result())
            tally.layers_mapped += len(future.result())
            tally.gap = max(tally.gap, *(priced.gap for priced in future.result()))
            self._finish(running.pop(future), tally)

    def _keep(self, started: _Started, prices: list[Priced]) -> None:
        mix, mapped = self.mix, list(zip(started.asked, prices, strict=False))
        for whole, design in started.designs.items():
            if fresh := {mix.keys[number]: priced for number, priced in mapped if mix.needs_weights[number] == whole}:
                self.store.put(design, fresh)
                started.known.update(fresh)

    def _finish(self, started: _Started, tally: Tally) -> None:
        if all(key in started.known and started.known[key].fits for key in self.mix.keys):
            tally.points.append(self.mix.point(started.candidate, started.hardware, started.known))
            tally.rivals = tally.rivals.joined(tally.points[-1])


def _hopeless(tally: Tally, least_pj: float, least_cycles: float) -> bool:
    return math.isinf(least_pj) or tally.rivals.beat(least_pj * MARGIN, least_cycles * MARGIN)
