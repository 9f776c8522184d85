"""Mapping many layers: each distinct one once, in each of its variants."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.hardware import Hardware
from tilewright.mapping import Rules, alike
from tilewright.plan import Leaf, Plan
from tilewright.search.batch import Batch, Budget, leaf_of
from tilewright.search.request import Found, Objective, Request
from tilewright.search.variants import over_variants, variants
from tilewright.workload import Network

DEFAULT_WORK = 1.4e10  # for the exact mapper, in roughly nanoseconds of one core
DEFAULT_TIME_LIMIT = 7.0  # for the classic strategies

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
    work: float = DEFAULT_WORK,
) -> Plan:
    """Map every layer on its own. Raises the error of the first layer that cannot be mapped."""
    prepare(strategy=strategy)
    start, rules = time.perf_counter(), rules or Rules()
    requests = [
        Request(layer, hardware, Objective(objective), rules.for_layer(layer), even) for layer in network.layers
    ]
    layers = []
    for answer in solve_all(
        requests, strategy=strategy, time_limit=time_limit, threads=threads, progress=progress, work=work
    ):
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
    work: float = DEFAULT_WORK,
) -> list[Leaf | UserError]:
    """An answer, or the reason for having none, for each request. `progress` hears (done, distinct requests).

    Without a time limit the exact mapper gets a fixed amount of work, and so gives the same answers on any machine.
    """
    numbers: dict[Request, int] = {}
    distinct: list[Request] = []
    places = []
    for request in requests:
        places.append(numbers.setdefault(replace(request, layer=alike(request.layer, request.hardware)), len(distinct)))
        if places[-1] == len(distinct):
            distinct.append(request)

    def solve(plain: list[Request]) -> list[Leaf | UserError]:
        prepare(strategy=strategy)
        if strategy != "exact":
            return _solve_classically(
                plain, strategy, DEFAULT_TIME_LIMIT if time_limit is None else time_limit, progress
            )
        budget = Budget(work=work) if time_limit is None else Budget(seconds=time_limit)
        return Batch(plain, budget, threads or cores(), progress).solve()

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

    def valued(request: Request, leaf: Leaf) -> Solved:
        value = request.rank(leaf.cost.energy_pj, leaf.cost.cycles)[0]
        return Solved(leaf, value, value / (1 + (leaf.gap or 0.0)))

    prepare()
    budget = Budget(work_each=work, tolerance=tolerance)

    def solve(plain: list[Request]) -> list[Leaf | UserError]:
        batch = Batch(plain, budget, threads or cores(), None)
        answers = batch.solve()
        on_work(int(sum(batch.spent)))
        return answers

    answers = over_variants(requests, solve)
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
    solver.advance(math.inf)
    return solver.conclude()


def lower_bound(request: Request) -> tuple[float, float]:
    """An energy in pJ and a number of cycles that no mapping goes below. Infinite if nothing fits."""
    from tilewright.search.mapper import solver

    energies, cycles = zip(*(solver.lower_bound(variant.request) for variant in variants(request)), strict=True)
    return min(energies), min(cycles)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _solve_classically(
    requests: Sequence[Request], strategy: str, seconds: float, progress: Progress | None
) -> list[Leaf | UserError]:
    """One after another, each with an equal share of the time that is left."""
    from tilewright.search.classic import CLASSIC

    deadline, answers = time.monotonic() + seconds, list[Leaf | UserError]()
    for done, request in enumerate(requests):
        share = max(0.0, deadline - time.monotonic()) / (len(requests) - done)
        try:
            answers.append(leaf_of(request, CLASSIC[strategy](request, share)))
        except UserError as error:
            answers.append(error)
        if progress:
            progress(done + 1, len(requests))
    return answers
