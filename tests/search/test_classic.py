"""The classic strategies against a brute force through `evaluate`, and against the exact mapper."""

import math
import warnings
from dataclasses import replace
from random import Random

import pytest
from generators import random_hardware, random_layer
from search.brute_force import best_rank, proven

from tilewright.cost import evaluate
from tilewright.errors import DoesNotFit
from tilewright.formats.hardware import load_hardware
from tilewright.hardware import Unroll
from tilewright.mapping import Constraints, Loop, Ordered, Residence
from tilewright.search import Objective, Request
from tilewright.search.classic import CLASSIC, LongSearchWarning
from tilewright.workload import parse_einsum
from tilewright.workload.builders import Window, convolution

ENOUGH = 600.0


def random_request(seed, points, tiers=2):
    rng = Random(seed)
    layer, hardware = random_layer(rng, points), random_hardware(rng, tiers)
    moving = [name for name, size in layer.loops if size > 1]
    order = tuple(map(Ordered, rng.sample(moving, min(len(moving), rng.choice([0, 0, 0, 1, 2])))))
    residence = Residence(reserved_bits=((hardware.memories[0].name, rng.choice([0, 0, 16])),))
    if rng.random() < 0.15:
        residence = Residence(homes=(("I", hardware.levels("I")[-2:][0].name),))
    return Request(
        layer, hardware, rng.choice(list(Objective)), Constraints(order=order), rng.random() < 0.3, residence
    )


def value(strategy, request):
    try:
        found = strategy(request, ENOUGH)
    except DoesNotFit:
        return math.inf
    cost = evaluate(request.layer, request.hardware, found.mapping)
    return request.objective.rank(cost.energy_pj, cost.cycles)[0]


def product(m, k, c):
    return parse_einsum("O[m,k] += I[m,c] * W[c,k]", {"m": m, "k": k, "c": c})


def test_exhaustive_equals_a_brute_force():
    requests = [random_request(seed, 12, tiers=1) for seed in range(40)]
    settled = [(request, best) for request in requests if (best := best_rank(request, 800))]
    assert len(settled) >= 15
    for request, best in settled:
        assert value(CLASSIC["exhaustive"], request) == pytest.approx(best[0], rel=1e-9), request


@pytest.mark.parametrize("first", [0, 60])
def test_exhaustive_and_stationary_equal_the_exact_search_and_none_beats_it(first):
    for seed in range(first, first + 30):
        request = random_request(seed, 24)
        best = value(proven, request)
        for name in ("exhaustive", "stationary"):
            assert value(CLASSIC[name], request) == pytest.approx(best, rel=1e-9), (name, seed)
        for name in ("reuse", "iterative"):
            found = value(CLASSIC[name], request)
            assert found >= best * (1 - 1e-9) and math.isinf(found) == math.isinf(best), (name, seed)


@pytest.mark.parametrize("name", CLASSIC)
def test_even_mappings_cut_each_tier_at_one_place_and_never_beat_the_best_uneven_one(name):
    for seed in range(25):
        request = replace(random_request(seed, 24), even=True, residence=Residence())
        mapping, tiers = CLASSIC[name](request, ENOUGH).mapping, request.hardware.tiers()
        places = {(tiers[memory], cut.loops) for cuts in mapping.cuts.values() for memory, cut in cuts.items()}
        assert len(places) == len(dict(places)), seed
        assert value(CLASSIC[name], request) >= value(proven, replace(request, even=False)) * (1 - 1e-9)


def test_no_strategy_overfills_a_memory_that_barely_holds_an_unrolling():
    for seed in range(60):
        request = random_request(seed, 24)
        smallest = min(request.hardware.memories[:-1], key=lambda memory: memory.size_bits)
        request = replace(request, residence=Residence(reserved_bits=((smallest.name, smallest.size_bits - 64),)))
        assert value(CLASSIC["stationary"], request) == pytest.approx(value(proven, request), rel=1e-9), seed


def pinned_product():
    spatial = (("rows", (Unroll("C", 4, exact=True),)), ("columns", (Unroll("K", 4, exact=True),)))
    return Request(product(6, 8, 16), load_hardware("eyeriss"), constraints=Constraints(spatial))


def test_each_pruning_prices_fewer_mappings_and_only_exhaustive_proves_its_result():
    found = [strategy(pinned_product(), ENOUGH) for strategy in CLASSIC.values()]
    assert list(CLASSIC) == ["exhaustive", "stationary", "reuse", "iterative"]
    assert found[0].priced > found[1].priced > found[2].priced > found[3].priced > 0
    assert [x.gap for x in found] == [0, None, None, None]


@pytest.mark.parametrize("name", CLASSIC)
def test_a_pinned_unrolling_and_order_are_kept(name):
    request = pinned_product()
    request = replace(request, constraints=replace(request.constraints, order=(Ordered("M", 3), Ordered("C"))))
    mapping = CLASSIC[name](request, ENOUGH).mapping
    assert mapping.spatial == {"rows": (Loop("C", 4),), "columns": (Loop("K", 4),)}
    primes = [loop.name for loop in mapping.temporal for _ in range({2: 1, 3: 1, 4: 2, 6: 2, 12: 3}[loop.size])]
    assert primes[:3] == ["M", "C", "C"] and mapping.temporal[0].size == 3


def large_request():
    layer = convolution("conv", [Window.sliding(56, 3, padding=1)] * 2, filters=64, channels=64)
    return Request(layer, load_hardware("eyeriss"))


def test_a_search_of_hours_says_so_and_returns_a_mapping_even_without_time():
    request = large_request()
    with pytest.warns(LongSearchWarning, match="The exhaustive search of layer conv would run for hours"):
        found = CLASSIC["exhaustive"](request, 0.0)
    assert found.gap is None
    assert evaluate(request.layer, request.hardware, found.mapping).macs == request.layer.macs


def test_a_short_search_gives_no_warning():
    with warnings.catch_warnings(action="error"):
        assert CLASSIC["exhaustive"](pinned_product(), ENOUGH).gap == 0


@pytest.mark.parametrize("name", CLASSIC)
def test_a_layer_that_fits_nowhere_names_the_memory(name):
    request = replace(pinned_product(), residence=Residence(reserved_bits=(("input_spad", 190),)))
    with pytest.raises(DoesNotFit, match="input_spad holds 24 B"):
        CLASSIC[name](request, ENOUGH)
