from random import Random

import numpy as np
import pytest
from explore_cases import random_space, small_space
from generators import random_layer

from tilewright.explore.bounds.crossings import Bounds
from tilewright.explore.bounds.relaxations import proven_cycles, relaxations_of
from tilewright.explore.designs.generation import generate
from tilewright.explore.runs.jobs import price
from tilewright.formats.space import load_space
from tilewright.search import Objective
from tilewright.workload import parse_einsum

ODD_EINSUMS = [
    ("O[m] += I[m,c] * W[m]", {"m": 6, "c": 8}),
    ("O[k,x] += W[k,x+r] * I[r]", {"k": 4, "x": 9, "r": 3}),
    ("O[k] += W[k,x,r] * I[x+r]", {"k": 4, "x": 9, "r": 3}),
    ("O[k,x] += W[k,r] * I[x+r-3]", {"k": 4, "x": 4, "r": 4}),
    ("O[k,x,n] += W[k,r] * I[2*x+3*r]", {"k": 4, "x": 7, "r": 3, "n": 2}),
]


def optimum(layer, hardware, objective):
    """A bound must hold for any mapping, so a rare search that is cut short only makes the test milder."""
    return price(layer, hardware, objective, 2)


@pytest.mark.parametrize("seed", range(15))
def test_no_bound_exceeds_the_least_energy_or_the_least_cycles(seed):
    rng = Random(seed)
    designs = generate(load_space(random_space(rng)), 1)
    layers = [*(random_layer(rng, 1000) for _ in range(3)), parse_einsum(*ODD_EINSUMS[seed % len(ODD_EINSUMS)])]
    numbers = np.array(rng.choices(range(len(designs)), k=3))
    bounds = Bounds(designs, layers)
    highest = np.maximum(bounds.of(numbers, rough=True), bounds.of(numbers))
    for number, energies_pj, cycles in zip(numbers, *highest, strict=True):
        hardware = designs.hardware(number)
        for layer, least_pj, least_cycles in zip(layers, energies_pj, cycles, strict=True):
            if (frugal := optimum(layer, hardware, Objective.ENERGY)).fits:
                assert least_pj <= frugal.energy_pj, (layer, hardware)
                fastest = optimum(layer, hardware, Objective.LATENCY).cycles
                assert least_cycles <= fastest, (layer, hardware)
                for relaxation in relaxations_of(designs, number) if layer.macs else ():
                    priced = optimum(layer, relaxation.hardware(designs.space), Objective.LATENCY)
                    assert priced.fits and proven_cycles(priced) <= fastest, (layer, hardware, relaxation)


def test_the_bound_sees_that_a_small_buffer_means_fetching_again():
    """A product of 64³ through room for 120 elements moves many times the operands' own 3 × 64²."""
    layer = parse_einsum("O[m,k] += I[m,c] * W[c,k]", {"m": 64, "k": 64, "c": 64})
    pool = {"outside_pe": {"size": "120 B", "width": "8 bit", "energy": "0 pJ", "area": "1 um2"}}
    space = small_space(arrays="1x1", pool=pool, dram={"width": "8 bit", "energy": "1 pJ"}, bits={"partial": 8})
    designs = generate(load_space(space | {"mac": {"energy": "0 pJ", "area": "0 um2"}}), 1)
    least_pj = Bounds(designs, [layer]).of(np.array([0]))[0].item()
    assert 4 * 3 * 64**2 < least_pj <= optimum(layer, designs.hardware(0), Objective.ENERGY).energy_pj


def test_a_relaxation_sees_the_transfers_that_the_dram_cannot_hide():
    """The DRAM takes 16 cycles for each 8 channels and 8 for the results. Free buffers hide the rest of 8³."""
    designs = generate(load_space("edge"), 0.4)
    relaxation = relaxations_of(designs, 0)[0].hardware(designs.space)

    def bound_and_fastest(channels):
        layer = parse_einsum("O[m,k] += I[m,c] * W[c,k]", {"m": 8, "k": 8, "c": channels})
        fastest = min(optimum(layer, designs.hardware(x), Objective.LATENCY).cycles for x in range(len(designs)))
        return proven_cycles(optimum(layer, relaxation, Objective.LATENCY)), fastest

    assert bound_and_fastest(8) == (24, 25)
    bound, fastest = bound_and_fastest(32)
    assert 72 < bound <= fastest


@pytest.mark.parametrize(("widths", "widest"), [((8, 16), 16), ((8, 10), 20)])
def test_a_relaxation_s_port_is_as_wide_as_each_buffer_s_or_at_least_twice(widths, widest):
    """Tiles of 2 and 1 bytes take 3 accesses of 8 bits, but their mean takes 2 accesses of 9 to 11 bits each."""
    memories = [{"size": "240 B", "width": f"{x} bit", "energy": "1 pJ", "area": "1 um2"} for x in widths]
    designs = generate(load_space(small_space(pool={"outside_pe": memories})), 1)
    assert relaxations_of(designs, 0)[-1].hardware(designs.space).memories[0].ports[0].width_bits == widest
