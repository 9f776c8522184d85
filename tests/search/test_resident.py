"""Planning across layers, against trying every choice of resident tensors."""

import itertools
import math
import random
from dataclasses import replace
from functools import partial

import pytest
from samples import CHIP

import tilewright
from tilewright.cost import evaluate
from tilewright.formats.builtin.sketch import Sketch
from tilewright.formats.hardware import load_hardware
from tilewright.hardware import Schedule
from tilewright.mapping import Constraints, Residence, Rules
from tilewright.plan import Leaf
from tilewright.plan.prefetch import shortened
from tilewright.report.plans import report
from tilewright.search import Objective, Request, map_network, plan_network, solve_all

map_resident = partial(plan_network, schedule=Schedule.RESIDENT)


@pytest.fixture(scope="module")
def chip(tmp_path_factory):
    path = tmp_path_factory.mktemp("chip") / "chip.yaml"
    path.write_text(CHIP)
    hardware = load_hardware(path)

    def with_buffer(size_bytes):
        registers, buffer, dram = hardware.memories
        return replace(hardware, memories=(registers, replace(buffer, size_bits=8 * size_bytes), dram))

    return with_buffer


def residual_block(widths, rows=8, unknown=False):
    """The tensor `a` has to wait while `b` and `c` are made."""
    net = Sketch()
    a = net.dense("a", net.input("x", (rows, 8)), widths[0])
    b = net.dense("b", a, widths[1])
    if unknown:
        net.skip("odd", "Odd", [b], [b := net.declare("odd", net.shape(b)).tensor])
    c = net.dense("c", b, widths[0])
    return net.network("block", ["x"], [net.dense("y", net.combine("sum", c, a), widths[2])])


def resident_tensors(plan):
    homes = {}
    for layer in plan.layers:
        for name, operand in layer.layer.operands.items():
            home = dict(layer.mapping.residence.homes).get(name)
            assert homes.setdefault(operand.tensor, home) == home, "a tensor is read from where it was written"
    return {tensor for tensor, home in homes.items() if home}


def is_priced_by_its_mapping(leaf, hardware):
    alone, ahead = evaluate(leaf.layer, hardware, leaf.mapping), leaf.cost.overlapped_cycles
    return leaf.cost in (alone, shortened(alone, ahead))


def residence_for(network, place, kept):
    layer = network.layers[place]
    own = {operand.tensor for operand in layer.operands.values()}
    written = {earlier.output.tensor for earlier in network.layers[:place]}
    wanted = {operand.tensor for later in network.layers[place + 1 :] for operand in later.inputs}
    waiting = sum(8 * math.prod(network.tensors[tensor].shape) for tensor in (kept & written & wanted) - own)
    homes = sorted((name, "buffer") for name, operand in layer.operands.items() if operand.tensor in kept)
    return Residence(tuple(homes), (("buffer", waiting),) if waiting else ())


def every_plan(network, hardware, objective):
    inner = [layer.output.tensor for layer in network.layers[:-1]]
    subsets = [set(kept) for count in range(len(inner) + 1) for kept in itertools.combinations(inner, count)]
    requests = [
        Request(layer, hardware, objective, residence=residence_for(network, place, kept))
        for kept in subsets
        for place, layer in enumerate(network.layers)
    ]
    answers = iter(solve_all(requests, threads=1))
    for _ in subsets:
        layers = [next(answers) for _ in network.layers]
        if all(isinstance(layer, Leaf) for layer in layers):
            yield sum(layer.cost.energy_pj for layer in layers), sum(layer.cost.cycles for layer in layers)


@pytest.mark.parametrize("seed", range(12))
def test_the_plan_is_the_best_of_all_choices(chip, seed):
    rng = random.Random(seed)
    network = residual_block([rng.choice([8, 16, 24, 32]) for _ in range(3)])
    hardware, objective = chip(rng.choice([200, 320, 450, 600])), list(Objective)[seed % 3]

    plan = map_resident(network, hardware, objective=objective, threads=1)

    best = min(objective.rank(*totals)[0] for totals in every_plan(network, hardware, objective))
    in_turn = sum(layer.cost.cycles + layer.cost.overlapped_cycles for layer in plan.layers)
    assert objective.rank(plan.energy_pj, in_turn)[0] == pytest.approx(best, rel=1e-9) and plan.gap == 0
    kept = resident_tensors(plan)
    for place, layer in enumerate(plan.layers):
        assert layer.layer == network.layers[place]
        assert layer.mapping.residence == residence_for(network, place, kept)
        assert is_priced_by_its_mapping(layer, hardware)


def test_with_room_only_the_networks_own_input_and_output_cross_the_chips_edge(chip):
    plan = map_resident(residual_block([16, 16, 8]), chip(4096), objective=Objective.ENERGY)
    assert resident_tensors(plan) == {"a", "b", "c", "sum"}
    crossing = [
        layer.layer.operands[level.operand].tensor
        for layer in plan.layers
        for level in layer.cost.levels
        if level.memory == "dram"
    ]
    assert {tensor for tensor in crossing if not plan.network.tensors[tensor].constant} == {"x", "y"}


def test_the_report_lists_what_stays_on_chip(chip):
    def lines(size_bytes):
        result = tilewright.map(residual_block([16, 32, 8]), chip(size_bytes), objective="energy", resident=True)
        return [line.split() for block in report(result) for line in block.splitlines()]

    assert ["a", "buffer", "128", "B", "1", "2,", "4"] in lines(4096)
    assert ["b", "buffer", "256", "B", "2", "3"] in lines(4096)
    assert not any(line[:3] == ["Stays", "on", "chip"] for line in lines(100))


def test_what_an_operator_that_is_not_modelled_touches_leaves_the_chip(chip):
    plan = map_resident(residual_block([16, 16, 8], unknown=True), chip(4096))
    assert resident_tensors(plan) == {"a", "c", "sum"}


def test_without_room_the_plan_is_layer_by_layer(chip):
    network, hardware = residual_block([16, 16, 8]), chip(100)
    plan, apart = map_resident(network, hardware), map_network(network, hardware)
    assert not plan.groups and plan.energy_pj * plan.cycles <= apart.energy_pj * apart.cycles


def test_a_pinned_mapping_keeps_its_tensors_where_they_were(chip):
    network, hardware = residual_block([16, 16, 8]), chip(4096)
    pinned = map_network(network, hardware).layers[2].mapping
    plan = map_resident(network, hardware, rules=Rules({"c": Constraints(mapping=pinned)}))
    assert resident_tensors(plan) == {"a", "sum"}
    assert replace(plan.layers[2].mapping, residence=Residence()) == pinned


def test_out_of_time_the_plan_is_whole_and_no_worse(chip):
    network, hardware = residual_block([24, 32, 8]), chip(450)
    plan = map_resident(network, hardware, objective=Objective.ENERGY, time_limit=1e-9)
    assert plan.energy_pj <= map_network(network, hardware, objective=Objective.ENERGY, time_limit=1e-9).energy_pj
    for place, layer in enumerate(plan.layers):
        assert layer.mapping.residence == residence_for(network, place, resident_tensors(plan))
        assert is_priced_by_its_mapping(layer, hardware)
