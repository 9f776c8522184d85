"""Limits on the tiles in a memory, against brute force."""

from dataclasses import replace
from random import Random

import pytest
from search.brute_force import best_rank
from search.test_exact import optimum, random_request

from tilewright.mapping import Loop


def test_the_optimum_within_limits_on_tiles_equals_brute_force():
    dearer = 0
    for seed in range(2000, 2160):
        free, rng = random_request(seed), Random(seed)
        tiles = tuple(
            (
                memory.name,
                tuple(Loop(name, rng.choice([1, 1, 1, 2])) for name in free.layer.sizes if rng.random() < 0.7),
            )
            for memory in free.hardware.memories[:-1]
        )
        request = replace(free, constraints=replace(free.constraints, tiles=tiles))
        if expected := best_rank(request, 300):
            assert optimum(request) == pytest.approx(expected, rel=1e-5), seed
            dearer += expected[0] > 1.001 * optimum(free)[0]
    assert dearer >= 10
