"""The model and the executor were written apart from docs/cost-model.md, and must count alike."""

import math
from collections import Counter
from dataclasses import replace

import pytest
from generators import features, random_case

from tilewright.commands.check import check, compare
from tilewright.cost import Accesses, evaluate
from tilewright.execute import execute
from tilewright.formats.hardware import load_hardware
from tilewright.search import Request, solve_all
from tilewright.workload import Index, parse_einsum

CASES = 400


@pytest.mark.parametrize("first", range(0, CASES, 100))
def test_counts_are_equal_on_random_mappings(first):
    for seed in range(first, first + 100):
        assert check(*random_case(seed, 1000), seed=seed).differences == (), f"seed {seed}"


def test_the_sample_has_every_feature():
    seen = Counter()
    for seed in range(CASES):
        seen.update(features(*random_case(seed, 1000)))
    assert min(seen.values()) >= 5, seen


def test_room_is_equal_where_no_tile_is_short():
    cases = [case for case in map(random_case, range(150)) if not features(*case)["short tiles"]]
    assert len(cases) >= 20
    for case in cases:
        assert all(count.model == count.executed for count in check(*case).counts), case


def test_the_array_works_in_as_many_steps_as_the_model_says_and_no_port_outruns_the_clock():
    for seed in range(60):
        layer, hardware, mapping = random_case(seed, 500)
        result = check(layer, hardware, mapping)
        cost, execution = result.cost, result.execution
        working = math.ceil(execution.steps // layer.repeats * hardware.mac_cycles) * layer.repeats
        assert working == cost.compute_cycles + cost.spatial_stall_cycles - cost.fill_cycles
        assert execution.cycles >= max(working, *(math.ceil(port.busy_cycles) for port in execution.ports))


def test_the_cycles_of_optimal_products_are_close_to_the_executors():
    sizes = [(128, 768, 768), (32, 512, 128), (1, 1000, 512), (64, 64, 64), (24, 100, 48)]
    layers = [parse_einsum("O[m,k] += I[m,c] * W[c,k]", dict(zip("mkc", x, strict=True))) for x in sizes]
    chips = {"tpu-v1": layers, "tpu-v2": layers[1:], "npu": layers[1:], "eyeriss": layers[1:], "cpu": layers[3:]}
    requests = [Request(layer, load_hardware(name)) for name, own in chips.items() for layer in own]
    pairs = zip(requests, solve_all(requests), strict=True)
    errors = [abs(check(x.layer, x.hardware, leaf.mapping).cycle_error) for x, leaf in pairs]
    assert sum(error <= 0.05 for error in errors) >= 0.9 * len(errors), errors
    assert max(errors) <= 0.15


def test_the_executor_counts_without_the_layers_own_formula_for_touched_elements(monkeypatch):
    """The model caps a padded tile with it, so a fault there would otherwise be on both sides."""
    cases = [case for case in map(random_case, range(40)) if case[1].counting.moves_padding]
    costs = [evaluate(*case) for case in cases]
    assert len(cases) >= 5
    monkeypatch.delattr(Index, "touched")
    for case, cost in zip(cases, costs, strict=True):
        assert compare(case[0], cost, execute(*case)).agrees


def test_differences_are_listed():
    layer, hardware, mapping = random_case(3)
    result = check(layer, hardware, mapping)
    first, *others = result.cost.levels
    reads, room = first.accesses.read_down, result.execution.levels[0].held_bits
    wrong = first._replace(accesses=Accesses(reads + 1, *first.accesses[1:]), held_bits=room - 1)
    spoilt = compare(layer, replace(result.cost, levels=(wrong, *others)), replace(result.execution, correct=False))
    place = f"{first.operand} in {first.memory}"
    assert not spoilt.agrees
    assert spoilt.differences == (
        "the outputs differ from NumPy's",
        f"{place}, read down: the model has {reads + 1:,} and the executor {reads:,}",
        f"{place}, bits held: the model has {room - 1:,} and the executor {room:,}",
    )
