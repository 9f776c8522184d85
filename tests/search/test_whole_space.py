"""The exact mapper against every mapping of tiny layers on deep hierarchies, listed without the mapper's own rules."""

import itertools
import math
from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from generators import features, random_hardware, random_layer
from search.brute_force import every_cut

from tilewright.cost import estimate, evaluate
from tilewright.cost.capacity import overflows
from tilewright.errors import DoesNotFit
from tilewright.hardware import COUNTINGS, Axis
from tilewright.mapping import Constraints, Loop, Mapping, Ordered, Residence, route
from tilewright.search import Objective, Request
from tilewright.search.mapper import refinement
from tilewright.search.mapper.solver import Solver
from tilewright.workload import parse_einsum

# The later seeds add the features that few cases have.
SEEDS = *range(24), 28, 31, 36, 38, 42, 46, 47, 50, 54, 76, 98, 111, 123, 183, 225, 270
MOST_MAPPINGS = 150
FEATURES = (
    *(
        "two levels on the chip",
        "three levels on the chip",
        "a shared memory",
        "bypass",
        "two buffers",
        "reserved room",
    ),
    *("too little room for some mappings", "nothing fits", "a ragged tile wins", "three loops on an axis"),
    *("strides", "dilation", "padding", "groups", "transposed convolution", "pooling or element-wise", "repeats"),
    *("windows in time", "windows between neighbours", "systolic axes", "whole tiles", "even", "a pinned order"),
    *(f"{name} counting" for name in COUNTINGS),
    *(*Objective, "a weighted sum"),
)


def unrollings(request):
    """Any factors that fit the axes and the loops, less the corners that docs/mapper.md names."""
    layer, axes = request.layer, request.hardware.axes
    loops = {name: size for name, size in layer.loops if size > 1}
    every = list(itertools.product(*(range(1, size + 1) for size in loops.values())))
    taps = {loop for index in layer.windows(layer.windowed) for loop in index.loops if loop not in layer.output.loops}
    for chosen in itertools.product(*([x for x in every if math.prod(x) <= axis.size] for axis in axes)):
        for number, (name, size) in enumerate(loops.items()):
            factors = [x[number] for x in chosen if x[number] > 1]
            units = math.prod(factors)
            idle = len(factors) > 1 and size % units
            if units > size or (idle and (name in taps or request.hardware.counting == COUNTINGS["zigzag"])):
                break
        else:
            pairs = (zip(loops, x, strict=True) for x in chosen)
            yield {axis.name: tuple(Loop(*x) for x in own if x[1] > 1) for axis, own in zip(axes, pairs, strict=True)}


def orders(left, pinned):
    """Every sequence of factors, whether they divide or not."""
    if all(steps == 1 for steps in left.values()):
        yield ()
    for name in [name for name in pinned if left[name] > 1][:1] or left:
        for size in range(2, left[name] + 1):
            yield from ((Loop(name, size), *rest) for rest in orders(left | {name: -(-left[name] // size)}, pinned))


def nests(request):
    """Each unrolling and order, with the ways to cut each operand."""
    layer = request.layer
    routes = {x: route(layer, request.hardware, x, request.residence) for x in layer.operands}
    for spatial in unrollings(request):
        left = {name: -(-size // Mapping(spatial, (), {}).unrolled(name)) for name, size in layer.loops}
        for temporal in orders(left, [name for name, _ in request.constraints.order]):
            if request.hardware.counting == COUNTINGS["zigzag"] and is_ragged(layer, Mapping(spatial, temporal, {})):
                continue
            yield spatial, temporal, [list(every_cut(layer, x, routes[x], temporal, 0)) for x in routes]


def every_mapping(request):
    tiers = request.hardware.tiers()
    for spatial, temporal, ways in nests(request):
        for chosen in itertools.product(*ways):
            places = {(tiers[name], cut.loops) for cuts in chosen for name, cut in list(cuts.items())[:-1]}
            if not request.even or len(places) == len(dict(places)):
                cuts = dict(zip(request.layer.operands, chosen, strict=True))
                yield Mapping(spatial, temporal, cuts, request.residence)


def simplifications(rng, request):
    """The request, and then ever plainer ones. The levels are the last to go."""
    while True:
        yield request
        hardware = request.hardware
        memory = rng.choice(hardware.memories[:-1])
        operands = memory.operands[1:] if memory.buffers and not memory.bypass else memory.operands
        if hardware.axes[1:] and rng.random() < 0.3:
            gone = hardware.axes[-1].name
            memories = [replace(m, serves=tuple(x for x in m.serves if x != gone)) for m in hardware.memories]
            hardware = replace(hardware, axes=hardware.axes[:-1], memories=tuple(memories))
        elif operands or len(hardware.memories) > 2:
            plainer = replace(memory, buffers=memory.buffers or rng.choice([1, 1, 2]), bypass=(), operands=operands)
            memories = (plainer if m is memory else m for m in hardware.memories)
            hardware = replace(hardware, memories=tuple(m for m in memories if m.operands))
        else:
            return
        reserved = tuple(x for x in request.residence.reserved_bits if x[0] == hardware.memories[0].name)
        request = replace(request, hardware=hardware, residence=Residence(reserved_bits=reserved))


def tiny_case(seed):
    """A request, made plainer until its mappings are few enough."""
    rng = Random(seed)
    while True:
        layer, hardware = random_layer(rng, rng.choice([6, 8, 10, 15, 21])), random_hardware(rng, 3)
        memories = [
            replace(m, size_bits=m.size_bits and rng.choice([32, 48, 64, 96, 160, 256])) for m in hardware.memories
        ]
        axes = hardware.axes[: seed % 3] if seed % 5 else (Axis("D1", 12),)
        memories = [replace(m, serves=tuple(x.name for x in axes if x.name in m.serves)) for m in memories[:-1]]
        dram = replace(hardware.memories[-1], serves=tuple(axis.name for axis in axes))
        if not any(axis.systolic for axis in axes):
            memories = [replace(m, whole_tiles=False, folds=False) for m in memories]
        if seed % 4 == 3:
            layer = parse_einsum("O[x] += I[x+r] * W[r]", {"x": rng.choice([3, 4, 5]), "r": rng.choice([2, 3])})
            memories = [
                replace(m, window=rng.choice(["time", "neighbours"])) if "I" in m.operands else m for m in memories
            ]
        hardware = replace(hardware, axes=axes, memories=(*memories, dram))
        order = (Ordered(rng.choice(list(layer.sizes))),) if rng.random() < 0.15 else ()
        reserved = Residence(reserved_bits=((memories[0].name, 8),) * (rng.random() < 0.5))
        exchange = rng.choice([None, None, 1.0, 300.0])
        goal = rng.choice(list(Objective))
        request = Request(layer, hardware, goal, Constraints(order=order), rng.random() < 0.2, reserved, exchange)
        for plainer in simplifications(rng, request):
            counts = itertools.accumulate(math.prod(map(len, ways)) for *_, ways in nests(plainer))
            if all(count <= MOST_MAPPINGS for count in counts):
                return plainer


def is_ragged(layer, mapping):
    return any(mapping.steps(name) > -(-size // mapping.unrolled(name)) for name, size in layer.loops)


def solved(request, labels):
    solver = Solver(request)
    if labels:
        solver.problem.track_shared_memories()
    solver.advance(math.inf)
    return solver.conclude()


def test_nothing_that_evaluate_accepts_beats_the_mapper(monkeypatch):
    monkeypatch.setattr(refinement, "LEAST_WORK", 1e9)
    monkeypatch.setattr(refinement, "LEAST_GAIN", 0.0)
    compared = Counter()
    for seed in SEEDS:
        request = tiny_case(seed)
        mappings = list(every_mapping(request))
        layer, hardware = request.layer, request.hardware
        costs = ((x, estimate(layer, hardware, x)) for x in mappings)
        ranks = [
            (request.rank(cost.energy_pj, cost.cycles), is_ragged(layer, x))
            for x, cost in costs
            if not any(overflows(hardware, x, cost.levels))
        ]
        if not ranks:
            with pytest.raises(DoesNotFit):
                solved(request, labels=seed % 2)
            compared["nothing fits"] += 1
            continue
        found = solved(request, labels=seed % 2)
        cost, least = evaluate(layer, hardware, found.mapping), min(ranks)[0][0]
        tie_breaker = min(second for (first, second), _ in ranks if first <= least * (1 + 1e-12))
        assert request.rank(cost.energy_pj, cost.cycles) == pytest.approx((least, tie_breaker), rel=1e-6), seed
        assert found.gap == 0
        depth = max(map(len, found.mapping.cuts.values())) - 1
        used = features(layer, hardware, found.mapping) | {
            "two levels on the chip": depth >= 2,
            "three levels on the chip": depth >= 3,
            "a shared memory": any(len(m.operands) > 1 for m in hardware.memories[:-1]),
            "too little room for some mappings": len(ranks) < len(mappings),
            "a ragged tile wins": all(ragged for (first, _), ragged in ranks if first <= least * (1 + 1e-9)),
            "three loops on an axis": any(len(loops) > 2 for loops in found.mapping.spatial.values()),
            "two buffers": any(cut.buffers > 1 for cuts in found.mapping.cuts.values() for cut in cuts.values()),
            "even": request.even,
            "a pinned order": bool(request.constraints.order),
            "reserved room": bool(request.residence.reserved_bits),
            request.objective if request.exchange is None else "a weighted sum": True,
        }
        compared.update({name: int(flag) for name, flag in used.items()})
    assert [feature for feature in FEATURES if not compared[feature]] == []
