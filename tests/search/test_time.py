"""The exact mapper under each part of the rule for time, against brute force."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from generators import with_fixed_costs
from search.brute_force import best_rank
from search.test_exact import optimum, random_request

from tilewright.cost.anatomy import Anatomy
from tilewright.hardware import Throughput, VectorUnit
from tilewright.workload import Expr, Statement


def timed_request(seed):
    """Some have a slow epilogue, and some a home for the weights alone."""
    rng, request = Random(seed), random_request(seed)
    layer, hardware = request.layer, with_fixed_costs(rng, request.hardware)
    if layer.is_product and rng.random() < 0.4:
        operations = (Throughput("arithmetic", rng.choice([0.1, 0.4, 2]), 0.1),)
        hardware = replace(
            hardware, vector_units=(VectorUnit("unit", 1, rng.choice(hardware.levels("O")).name, operations),)
        )
        layer = replace(layer, epilogue=(Statement("relu", "Relu", Expr("max", ("O", 0.0))),))
    if rng.random() < 0.4:
        *inner, dram = hardware.memories
        homes = replace(dram, name="flash", operands=("W",)), replace(dram, operands=("I", "O"))
        hardware = replace(hardware, memories=(*inner, *homes))
    return replace(request, layer=layer, hardware=hardware)


def test_the_optimum_equals_brute_force():
    seen = Counter()
    for seed in range(1000, 1150):
        request = timed_request(seed)
        hardware, nest = request.hardware, Anatomy(request.layer, request.hardware, request.residence)
        if expected := best_rank(request, 200):
            assert optimum(request) == pytest.approx(expected, rel=1e-5), seed
            seen.update(
                startup=hardware.startup_cycles > 0,
                slow=hardware.mac_cycles > 1,
                latency=hardware.memories[-1].latency_cycles > 0,
                unicast=not all(axis.multicast for axis in hardware.axes),
                epilogue=nest.vector_cycles > 0,
                side_by_side=nest.side_by_side,
            )
    assert min(seen.values()) >= 5, seen
