"""Designs that are judged by their plans."""

import json
import shlex
from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
import pytest
from explore_cases import chain, mapped, random_chain, random_space, small_space, undominated

import tilewright
from tilewright.errors import DoesNotFit, UserError
from tilewright.explore.bounds.plans import PlanBounds
from tilewright.explore.designs.generation import generate
from tilewright.formats.builtin.transformers import LLAMA_8B
from tilewright.formats.documents import dump_yaml, load_yaml
from tilewright.formats.hardware import load_hardware
from tilewright.formats.space import load_space
from tilewright.formats.workload_file import read_workload
from tilewright.hardware import Schedule
from tilewright.search import plan_network


def space(**changes):
    pool = {"outside_pe": {"size": ["256 B", "2 KiB"], "width": "32 bit"}}
    rules = {"levels_outside_pe": [1, 1], "levels_in_pe": 0}
    return small_space(pool=pool, rules=rules, schedule="fused", clock="10 MHz", leakage="50 uW") | changes


@cache
def every_design():
    designs = generate(load_space(space()), 0.016)
    return [(designs.hardware(number), *mapped(chain(), designs.hardware(number))) for number in range(len(designs))]


def triples(designs):
    return [(round(hardware.area_mm2, 12), energy_pj, cycles) for hardware, energy_pj, cycles in designs]


@pytest.fixture(scope="module")
def explore(tmp_path_factory):
    store = tmp_path_factory.mktemp("plans") / "store.db"
    return lambda **options: tilewright.explore(chain(), space(), 0.016, **{"store": store, "workers": 1} | options)


def test_the_front_and_the_best_are_those_of_planning_every_design(explore):
    front, best = explore(), explore(best=True)
    assert [point[:3] for point in front.pareto] == undominated(triples(every_design()))
    assert best.chosen.edp == front.chosen.edp == min(energy_pj * cycles for _, energy_pj, cycles in every_design())
    assert best.mapped < front.mapped < front.considered == len(every_design())
    assert front.remainder == best.remainder == (0, 0)
    assert best.chosen.edp < 0.7 * explore(best=True, layerwise=True, store=None).chosen.edp


@pytest.mark.parametrize(("seed", "objective", "schedule"), [(1, "energy", "fused"), (2, "latency", "resident")])
def test_so_is_the_front_of_a_random_space(seed, objective, schedule):
    rng = Random(seed)
    own, network = random_space(rng, parts=1) | {"schedule": schedule}, random_chain(rng)
    budget_mm2 = generate(load_space(own), 1).areas_mm2[:14][-1]
    designs = generate(load_space(own), budget_mm2)
    points = [(area, *mapped(network, designs.hardware(x), objective)) for x, area in enumerate(designs.areas_mm2)]
    result = tilewright.explore(network, own, budget_mm2, objective=objective, workers=1)
    assert [point[:3] for point in result.pareto] == undominated(points)


def test_no_bound_exceeds_the_least_energy_or_the_least_cycles_of_any_plan():
    seen = set()
    for seed in range(14):
        rng = Random(seed)
        extra = {"vector_unit": {"lanes": [2, 4]}} if seed % 3 == 0 else {}
        designs = generate(load_space(random_space(rng) | {"schedule": "fused"} | extra), 1)
        network = random_chain(rng)
        bounds = PlanBounds(designs, [network], [1])
        number = int(rng.choice(np.flatnonzero((bounds.handovers > 0) == (seed % 4 > 0 or bool(extra)))))
        least = np.maximum(*(bounds.of(np.array([number]), rough) for rough in (False, True)))[:, 0]
        try:
            frugal, fast = (
                plan_network(network, designs.hardware(number), objective=x, threads=1) for x in ("energy", "latency")
            )
        except DoesNotFit:
            continue
        assert least[0] <= frugal.energy_pj and least[1] <= fast.cycles, seed
        seen |= {"fused" if any(x.fused()) else "resident" for x in frugal.groups} or {"apart"}
        seen |= {"vector" for leaf in frugal.layers if leaf.mapping.unit} | {"tight"} - {
            "tight" * bool(least[0] < 0.8 * frugal.energy_pj)
        }
    assert seen >= {"fused", "resident", "apart", "vector", "tight"}


def test_the_bound_knows_what_a_capacity_saves():
    """Only a buffer for both inputs and results spares the activations, and only a large one a second pass."""
    designs = generate(load_space(space(arrays="2x2")), 1)
    apart = replace(designs, space=replace(designs.space, schedule=Schedule.LAYERWISE))
    fused, layerwise = (PlanBounds(x, [chain()], [1]).of(np.arange(len(designs)))[0] for x in (designs, apart))
    shares = [
        any({"I", "O"} <= set(x.operands) for x in designs.hardware(n).memories[:-1]) for n in range(len(designs))
    ]
    assert (fused < 0.9 * layerwise).tolist() == shares


def test_a_small_effort_says_how_much_is_open_and_a_store_goes_on(tmp_path):
    def explore(effort):
        return tilewright.explore(chain(), space(), 0.016, effort=effort, workers=1, store=tmp_path / "store.db")

    brief = explore(1e-3)
    count, margin = brief.remainder
    assert brief.mapped == 8 and count > 0 and brief.to_dict()["open"] == count
    for triple in triples(every_design()):
        assert any(all(a * (1 - margin) <= b for a, b in zip(x[:3], triple, strict=True)) for x in brief.pareto)
    assert explore(1e-3).pareto == brief.pareto
    whole = explore("all")
    assert [x[:3] for x in whole.pareto] == undominated(triples(every_design())) and whole.layers_recalled


def test_rate_and_power_keep_the_designs_that_run_so_often_within_so_much(explore):
    def watts(hardware, energy_pj, rate):
        return energy_pj * 1e-12 * rate + hardware.leakage_mw / 1000

    rate = 1e7 / np.median([cycles for *_, cycles in every_design()])
    fast = [x for x in every_design() if x[2] / 1e7 <= 1 / rate]
    power = float(np.median([watts(*x[:2], rate) for x in fast])) * 1.0001
    meeting = [x for x in fast if watts(*x[:2], rate) <= power]
    result = explore(power=power, rate=rate)
    assert [point[:3] for point in result.pareto] == undominated(triples(meeting)) != undominated(triples(fast))
    assert all(x["watts"] <= power and x["rate"] >= rate for x in result.to_dict()["pareto"])


def test_power_alone_is_that_of_running_without_a_rest(explore):
    draws = [energy_pj * 1e-12 * 1e7 / cycles + x.leakage_mw / 1000 for x, energy_pj, cycles in every_design()]
    power = float(np.quantile(draws, 0.3)) * 1.0001
    meeting = [x for x, watts in zip(every_design(), draws, strict=True) if watts <= power]
    assert [point[:3] for point in explore(power=power).pareto] == undominated(triples(meeting))


def test_if_no_design_meets_them_the_nearest_is_shown_with_what_it_lacks(explore, tmp_path):
    fewest = min(cycles for *_, cycles in every_design())
    with pytest.raises(UserError, match=r"No design meets.* reaches [\d,]+ of 100,000 inferences a second") as caught:
        explore(rate="1e5 fps", save=tmp_path / "chip.yaml")
    assert (caught.value.result.pareto, caught.value.result.chosen.cycles) == ((), fewest)
    assert not (tmp_path / "chip.yaml").exists()
    with pytest.raises(UserError, match=r"needs [\d.]+ µW at 1 a second, [\d.]+ µW too much"):
        explore(rate=1, power="10 uW")


def test_vector_units_are_part_of_a_design():
    unit = {"lanes": [1, 8]}
    result = tilewright.explore(chain(pooled=True), space(arrays="4x3", vector_unit=unit), 0.04, workers=1, best=True)
    designs = generate(load_space(space(arrays="4x3", vector_unit=unit)), 0.04)
    assert {designs.hardware(x).vector_units[0].lanes for x in range(len(designs))} == {1, 8}
    assert [designs.hardware(x).area_mm2 for x in range(len(designs))] == pytest.approx(designs.areas_mm2)
    assert [designs.hardware(x).leakage_mw for x in range(len(designs))] == pytest.approx(designs.leakages_mw())
    assert result.chosen[1:3] == mapped(chain(pooled=True), result.to_dict()["chosen"]["arch"])


def test_other_bits_give_the_answer_of_a_space_with_those_bits():
    asked = tilewright.explore(chain(), space(), 0.03, bits=16, best=True, layerwise=True, workers=1)
    written = tilewright.explore(chain(), space(bits=16), 0.03, best=True, layerwise=True, workers=1)
    assert asked.chosen == written.chosen and asked.considered == written.considered


def test_a_saved_design_has_the_command_for_its_figures_and_its_costs_follow_an_edit(run, tmp_path):
    path, own = tmp_path / "my chip.yaml", tmp_path / "space.yaml"
    own.write_text(dump_yaml(space()))
    product = "O[m,k] += I[m,c] * W[c,k]"
    options = {"size": "m=8,k=8,c=8", "bits": "W=4", "objective": "energy", "node": "7 nm", "layerwise": True}
    chosen = tilewright.explore(product, own, 0.001, best=True, save=path, workers=1, **options).chosen
    words = shlex.split(path.read_text().splitlines()[1].removeprefix("#"))
    total = json.loads(run(*words[1:], "--json").out)["total"]
    assert (total["area_mm2"], total["energy_pj"], total["cycles"]) == pytest.approx(chosen[:3])
    file = load_yaml(path)
    assert (file["node"], file["bits"]["W"], file["schedule"]) == ("7 nm", 4, "layerwise")
    file["memories"][0]["size"] = "1 MiB"
    before, after = chosen.hardware.memories[0], load_hardware(file).memories[0]
    assert after.area_mm2 > 100 * before.area_mm2 and after.read_pj > 5 * before.read_pj


def test_an_accelerator_with_a_host_has_the_figures_that_map_gives_it():
    """The epilogue that its vector unit cannot do becomes a layer of its own."""
    layer = {"einsum": "H[m,k] += X[m,c] * W[c,k]", "loops": {"m": 8, "k": 8, "c": 8}, "fused": [{"op": "Gelu"}]}
    network = read_workload({"layers": [layer]}, "the file", "dense", {})
    result = tilewright.explore(network, arch="tpu-v1", vary="clock=700MHz", workers=1)
    assert result.chosen[1:3] == mapped(network, "tpu-v1")


def test_a_language_model_needs_its_phase():
    model = LLAMA_8B | {"num_hidden_layers": 1}
    with pytest.raises(UserError, match="Add --phase prefill or --phase decode"):
        tilewright.explore(model, arch="npu", vary="clock=1GHz")
