"""The four strategies: which mappings each prices, and how it spends its time."""

import itertools
import math
import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NoReturn

from tilewright.hardware import Unroll
from tilewright.search.classic.walker import Method, Walker, prepare
from tilewright.search.core.symmetry import kind
from tilewright.search.misfit import why_nothing_fits
from tilewright.search.request import Found, Request, Strategy
from tilewright.search.space import Candidate, axis_options, axis_rules, candidates
from tilewright.units import format_count

METHODS = {
    "exhaustive": Method(),
    "stationary": Method(stationary=True),
    "reuse": Method(stationary=True, reuse=True),
    "iterative": Method(stationary=True, iterative=True),
}

BATCH = 1024  # unrollings that are listed and sorted at a time
SAMPLES = 4
OWN_SHARE = 0.8  # of the time limit; a search that has not ended by then spends the rest iteratively
MOVES_AN_HOUR = 2e10  # the order of magnitude on one core
UNROLLINGS_AN_HOUR = 2e7


class LongSearchWarning(UserWarning):
    """A strategy would need hours for a layer, and will stop at its time limit."""


def search(name: str, request: Request, seconds: float) -> Found:
    """The best mapping that a strategy prices in time. Only an exhaustive search that ends proves anything."""
    if request.constraints.mapping:
        return Found(request.constraints.mapping, 0.0, 1)
    prepare()
    start = time.monotonic()
    walker, method = Walker(request), METHODS[name]
    walker.use(method)
    unrollings = _distinct(request)
    first = list(itertools.islice(unrollings, BATCH)) or _no_mapping(request)
    _warn_if_long(name, request, walker, first)
    own_deadline = start + seconds * (1 if method.iterative else OWN_SHARE)
    ended = _go_through(walker, itertools.chain(first, unrollings), own_deadline)
    proven = ended and walker.complete and walker.best is not None and name == "exhaustive"
    if not method.iterative and not (ended and walker.best):
        walker.use(METHODS["iterative"])
        _go_through(walker, itertools.chain(first, unrollings), start + seconds)
    if walker.best is None:
        _go_through(walker, candidates(_least_unrolled(request)), math.inf)
    return Found(walker.best or _no_mapping(request), 0.0 if proven else None, walker.mappings_priced)


def _no_mapping(request: Request) -> NoReturn:
    raise why_nothing_fits(request)


def _go_through(walker: Walker, unrollings: Iterable[Candidate], deadline: float) -> bool:
    """Search unrollings, the fullest of each batch first. False if time ran out."""
    remaining = iter(unrollings)
    while batch := sorted(itertools.islice(remaining, BATCH), key=lambda x: math.prod(x.steps.values())):
        for number, candidate in enumerate(batch):
            if (number and time.monotonic() >= deadline) or not walker.search(candidate, deadline):
                return False
    return True


def _distinct(request: Request) -> Iterator[Candidate]:
    """The request's candidates, less those that only trade loops between axes that the same memories serve."""
    hardware = request.hardware
    kinds = [axis.name if axis.systolic else kind(hardware, axis) for axis in hardware.axes]
    seen = set()
    for candidate in candidates(request):
        unrolled: dict[object, int] = {}
        for family, option in zip(kinds, candidate.spatial.values(), strict=True):
            for loop, size in option:
                unrolled[family, loop] = unrolled.get((family, loop), 1) * size
        if (key := (frozenset(unrolled.items()), *candidate.steps.values())) not in seen:
            seen.add(key)
            yield candidate


def _least_unrolled(request: Request) -> Request:
    """The request with only the unrolling that the user pinned, which leaves the smallest tiles."""
    least = ((axis.name, axis_rules(request, axis).pinned) for axis in request.hardware.axes)
    spatial = tuple((axis, tuple(Unroll(*loop, exact=True) for loop in option)) for axis, option in least)
    return replace(request, constraints=replace(request.constraints, spatial=spatial))


def _warn_if_long(name: str, request: Request, walker: Walker, first: list[Candidate]) -> None:
    samples = first[:: math.ceil(len(first) / SAMPLES)]
    count = len(first)
    if count == BATCH:
        count = math.prod(len(axis_options(request, axis)) for axis in request.hardware.axes)
    moves = count * sum(map(walker.estimate_moves, samples)) / len(samples)
    if (hours := moves / MOVES_AN_HOUR + count / UNROLLINGS_AN_HOUR) >= 1:
        warnings.warn(
            f"The {name} search of layer {request.layer.name} would run for hours (roughly {hours:.1g}, over up to "
            f"{format_count(count)} unrollings). It stops at the time limit with the best mapping so far. "
            f"Pin the unrolling or the order, or use the exact search.",
            LongSearchWarning,
            stacklevel=3,
        )


CLASSIC: dict[str, Strategy] = {name: partial(search, name) for name in METHODS}
