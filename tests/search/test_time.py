"""The searches under the rule for time, on hardware with fixed costs: against brute force."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from generators import with_fixed_costs
from search.brute_force import best_rank
from search.test_exact import optimum, random_request


def test_the_optimum_with_fixed_costs_equals_brute_force():
    seen = Counter()
    for seed in range(1000, 1120):
        request = random_request(seed)
        hardware = with_fixed_costs(Random(seed), request.hardware)
        request = replace(request, hardware=hardware)
        if expected := best_rank(request, 200):
            assert optimum(request) == pytest.approx(expected, rel=1e-5), seed
            seen.update(
                startup=hardware.startup_cycles > 0,
                slow=hardware.mac_cycles > 1,
                latency=hardware.memories[-1].latency_cycles > 0,
                unicast=not all(axis.multicast for axis in hardware.axes),
            )
    assert min(seen.values()) >= 5, seen
