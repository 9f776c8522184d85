"""The exact mapper against brute force where zeros or a macro change the costs, so that no bound assumes density."""

import math
from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from generators import random_hardware, random_layer
from search.brute_force import best_rank, proven
from sparse_cases import in_memory, with_densities, with_zeros

from tilewright.cost import evaluate
from tilewright.errors import DoesNotFit
from tilewright.hardware.zeros import Zeros
from tilewright.search import Objective, Request, exact, lower_bound
from tilewright.search.classic import CLASSIC
from tilewright.sparsity import Density, Sparsity


def dense_request(rng):
    """Memories are tight, so that what fits decides the optimum."""
    while not (layer := random_layer(rng, rng.choice([12, 16, 24]))).is_product:
        pass
    while not 0 < len((hardware := random_hardware(rng, rng.choice([1, 1, 1, 2]))).axes) < 3:
        pass
    memories = (replace(m, size_bits=m.size_bits and m.size_bits // rng.choice([1, 2, 4])) for m in hardware.memories)
    return Request(layer, replace(hardware, memories=tuple(memories)), rng.choice(list(Objective)))


def sparse_request(seed):
    request = dense_request(rng := Random(seed))
    layer, hardware = with_densities(rng, request.layer), with_zeros(rng, request.hardware)
    if seed % 3 == 0:  # units that wait for each other, which chance alone seldom gives a layer this small
        layer = replace(layer, sparsity=Sparsity(Density(0.5), Density(0.6), Density(0.2)))
        hardware = replace(hardware, zeros=Zeros(skips=("W", "I"), lookahead=2))
    return replace(request, layer=layer, hardware=hardware)


def macro_request(seed):
    rng = Random(seed)
    while len((request := dense_request(rng)).hardware.axes) < 2:
        pass
    return replace(request, hardware=in_memory(rng, request.hardware))


def compared(request, limit=250):
    """The optimum's cost once it has been checked; None if there are too many mappings, or none that fits."""
    if not (expected := best_rank(request, limit)):
        return None
    if expected[0] == math.inf:
        with pytest.raises(DoesNotFit):
            exact(request, 60)
        return None
    found = proven(request, 60)
    cost = evaluate(request.layer, request.hardware, found.mapping)
    primary, secondary = request.rank(cost.energy_pj, cost.cycles)
    assert (found.gap, primary, secondary) == (0, pytest.approx(expected[0], 1e-9), pytest.approx(expected[1], 1e-5))
    least_energy, least_cycles = lower_bound(request)
    assert least_energy <= cost.energy_pj and least_cycles <= cost.cycles
    return cost


def test_sparse_optima_equal_brute_force():
    seen = Counter()
    for seed in range(120):
        if cost := compared(sparse_request(seed)):
            seen["spared MACs"] += cost.spared_macs > 0
            seen["imbalance"] += cost.imbalance_cycles > 0
            seen["compressed tiles"] += any(level.spared.write_from_above for level in cost.levels)
            seen["compressed outputs"] += any(level.spared.read_up for level in cost.levels)
    assert min(seen.values()) >= 3, seen


def test_optima_in_memory_equal_brute_force():
    costs = [cost for seed in range(25) if (cost := compared(macro_request(seed)))]
    assert len(costs) >= 8
    assert {"ADCs", "adder trees"} <= {name for cost in costs for name in cost.macro_energy_pj}


def larger_request(seed):
    rng = Random(seed)
    while not (layer := random_layer(rng, 240)).is_product or layer.iterations < 40:
        pass
    hardware = random_hardware(rng)
    memories = (replace(m, size_bits=m.size_bits and m.size_bits // rng.choice([1, 2, 4])) for m in hardware.memories)
    hardware = with_zeros(rng, replace(hardware, memories=tuple(memories)))
    return Request(with_densities(rng, layer), hardware, rng.choice(list(Objective)))


def agrees_with_exhaustive(request):
    """That strategy has none of the bounds that the mapper prunes with. False if it does not end in a second."""
    try:
        walked = CLASSIC["exhaustive"](request, 1.0)
    except DoesNotFit:
        return False
    costs = [evaluate(request.layer, request.hardware, x.mapping) for x in (walked, proven(request, 60))]
    theirs, ours = (request.rank(cost.energy_pj, cost.cycles)[0] for cost in costs)
    assert ours == pytest.approx(theirs, 1e-9) if walked.gap == 0 else ours <= theirs * (1 + 1e-9)
    return walked.gap == 0


@pytest.mark.filterwarnings("ignore::tilewright.search.classic.LongSearchWarning")
def test_no_bound_hides_the_optimum_of_a_larger_layer():
    assert sum(agrees_with_exhaustive(larger_request(seed)) for seed in range(20)) >= 5


def test_a_density_of_one_gives_the_dense_result():
    for seed in range(25):
        request = dense_request(rng := Random(seed))
        layer = replace(request.layer, sparsity=Sparsity(Density(1.0), Density(1.0, 4), Density(1.0, even=True)))
        full = replace(request, layer=layer, hardware=with_zeros(rng, request.hardware))
        try:
            mapping = proven(request, 60).mapping
        except DoesNotFit:
            continue
        assert proven(full, 60).mapping == mapping
        assert evaluate(layer, full.hardware, mapping) == evaluate(request.layer, request.hardware, mapping)
