"""Mapping many layers: each distinct one once, on threads, within one time limit."""

import heapq
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from tilewright.cost import evaluate
from tilewright.errors import UserError
from tilewright.hardware import Hardware
from tilewright.mapping import Rules, alike
from tilewright.plan import Leaf, Plan
from tilewright.search.request import Found, Objective, Request
from tilewright.search.variants import over_variants, variants
from tilewright.workload import Network

if TYPE_CHECKING:
    from tilewright.search.mapper.solver import Solver

DEFAULT_TIME_LIMIT = 7.0

Progress = Callable[[int, int], None]


def map_network(
    network: Network,
    hardware: Hardware,
    *,
    objective: Objective = Objective.EDP,
    rules: Rules | None = None,
    strategy: str = "exact",
    even: bool = False,
    time_limit: float | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Plan:
    """Map every layer on its own. Raises the error of the first layer that cannot be mapped."""
    prepare(strategy=strategy)
    start, rules = time.perf_counter(), rules or Rules()
    requests = [
        Request(layer, hardware, Objective(objective), rules.for_layer(layer), even) for layer in network.layers
    ]
    layers = []
    for answer in solve_all(requests, strategy=strategy, time_limit=time_limit, threads=threads, progress=progress):
        if isinstance(answer, UserError):
            raise answer
        layers.append(answer)
    return Plan.layerwise(network, hardware, layers, time.perf_counter() - start)


def solve_all(
    requests: Sequence[Request],
    *,
    strategy: str = "exact",
    time_limit: float | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> list[Leaf | UserError]:
    """An answer, or the reason for having none, for each request. `progress` hears (done, distinct requests)."""
    numbers: dict[Request, int] = {}
    distinct: list[Request] = []
    places = []
    for request in requests:
        places.append(numbers.setdefault(replace(request, layer=alike(request.layer, request.hardware)), len(distinct)))
        if places[-1] == len(distinct):
            distinct.append(request)

    def solve(plain: list[Request]) -> list[Leaf | UserError]:
        batch = _Batch(plain, strategy, progress)
        batch.run(DEFAULT_TIME_LIMIT if time_limit is None else time_limit, threads or cores())
        return [batch.answers[number] for number in range(len(plain))]

    found = over_variants(distinct, solve)
    answers = (found[place] for place in places)
    return [
        answer if isinstance(answer, UserError) else answer._replace(layer=request.layer)
        for request, answer in zip(requests, answers, strict=True)
    ]


class Solved(NamedTuple):
    """A leaf, its `value` by the request's measure, and a value that no mapping goes below."""

    leaf: Leaf
    value: float
    lower_bound: float


def solve_leaves(
    requests: Sequence[Request],
    *,
    tolerance: float = 0.0,
    work: float = math.inf,
    threads: int | None = None,
    on_work: Callable[[float], None] = lambda work: None,
) -> list[Solved | UserError]:
    """Search each request until its gap is within `tolerance` or it has had `work`, in roughly nanoseconds.

    An answer depends on nothing but its request and these two limits. `on_work` hears what all of them took.
    """
    from tilewright.search.mapper.solver import Solver

    def solve(request: Request) -> Leaf | UserError:
        try:
            if request.constraints.mapping:
                found = Found(request.constraints.mapping, 0.0, 1)
            else:
                solver = Solver(request, tolerance=tolerance)
                while solver.advance() and solver.workers.spent < work:
                    pass
                spent.append(int(solver.workers.spent))
                found = solver.found()
            cost = evaluate(request.layer, request.hardware, found.mapping)
        except UserError as error:
            return error
        return Leaf(request.layer, found.mapping, cost, found.gap, found.priced)

    def valued(request: Request, leaf: Leaf) -> Solved:
        value = request.rank(leaf.cost.energy_pj, leaf.cost.cycles)[0]
        return Solved(leaf, value, value / (1 + (leaf.gap or 0.0)))

    prepare()
    spent: list[int] = []
    with ThreadPoolExecutor(threads or cores()) as pool:
        answers = over_variants(requests, lambda plain: list(pool.map(solve, plain)))
    on_work(sum(spent))
    return [x if isinstance(x, UserError) else valued(request, x) for request, x in zip(requests, answers, strict=True)]


def prepare(on_compile: Callable[[], None] = lambda: None, strategy: str = "exact") -> None:
    """Load a strategy's kernels. If they have to be compiled, `on_compile` is called first."""
    from tilewright.search.compiler.pipeline import announcing

    if strategy == "exact":
        from tilewright.search.mapper import solver

        load: Callable[[], None] = solver.prepare
    else:
        from tilewright.search import classic

        load = classic.prepare
    with announcing(on_compile):
        load()


def exact(request: Request, seconds: float) -> Found:
    """The best mapping in the space, or after `seconds` the best so far with its proven gap."""
    from tilewright.search.mapper.solver import Solver

    prepare()
    solver = Solver(request, time.monotonic() + seconds)
    while solver.advance():
        pass
    return solver.found()


def lower_bound(request: Request) -> tuple[float, float]:
    """An energy in pJ and a number of cycles that no mapping goes below. Infinite if nothing fits."""
    from tilewright.search.mapper import solver

    energies, cycles = zip(*(solver.lower_bound(variant.request) for variant in variants(request)), strict=True)
    return min(energies), min(cycles)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Batch:
    """Every request gets a first turn. After that, the next turn goes to the one with the widest gap."""

    def __init__(self, requests: list[Request], strategy: str, progress: Progress | None) -> None:
        self.requests, self.strategy, self.progress = requests, strategy, progress
        self.answers: dict[int, Leaf | UserError] = {}
        self.solvers: dict[int, Solver] = {}
        self.waiting = [(-math.inf, number) for number in range(len(requests))]
        self.lock = threading.Lock()
        self.abandoned = False

    def run(self, seconds: float, threads: int) -> None:
        prepare(strategy=self.strategy)
        self.deadline = time.monotonic() + seconds
        helpers = threads - 1 if self.strategy == "exact" else 0
        alarm = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self._halt)
        with ThreadPoolExecutor(max(helpers, 1)) as pool:
            self.helpers = pool if helpers else None  # once no layer waits, they take workers of those that are left
            try:
                alarm.start()
                futures = [pool.submit(self._work) for _ in range(min(helpers, len(self.requests) - 1))]
                self._work()
                wait(futures)
            except BaseException:
                self.abandoned = True  # so that Ctrl-C does not wait for the other threads' layers
                self._halt()
                raise
            finally:
                alarm.cancel()
        for future in futures:
            future.result()

    def _halt(self) -> None:
        """The kernels read no clock, so they have to be told when time is up."""
        with self.lock:
            self.deadline = -math.inf
            for solver in self.solvers.values():
                solver.halt()

    def _work(self) -> None:
        while True:
            with self.lock:
                if not self.waiting or self.abandoned:
                    return
                _, number = heapq.heappop(self.waiting)
            request = self.requests[number]
            try:
                found = self._turn(number, request)
                if found is None:
                    continue
                cost = evaluate(request.layer, request.hardware, found.mapping)
                answer: Leaf | UserError = Leaf(request.layer, found.mapping, cost, found.gap, found.priced)
            except UserError as error:
                answer = error
            with self.lock:
                self.answers[number] = answer
                self.solvers.pop(number, None)
                if self.progress:
                    self.progress(len(self.answers), len(self.requests))

    def _turn(self, number: int, request: Request) -> Found | None:
        """The request's answer, or None if it has been put back to wait."""
        if request.constraints.mapping:
            return Found(request.constraints.mapping, 0.0, 1)
        if self.strategy != "exact":
            from tilewright.search.classic import CLASSIC

            share = max(0.0, self.deadline - time.monotonic()) / (len(self.waiting) + 1)
            return CLASSIC[self.strategy](request, share)
        from tilewright.search.mapper.solver import Solver

        solver = self.solvers.get(number) or Solver(request, helpers=self.helpers)
        with self.lock:
            self.solvers[number], solver.workers.deadline = solver, self.deadline
        if not solver.advance():
            return solver.found()
        with self.lock:
            heapq.heappush(self.waiting, (-solver.gap, number))
        return None
