import json
from dataclasses import replace
from functools import cache
from random import Random

import numpy as np
import pytest
from explore_cases import CONVOLUTION, PRODUCT, SIZES, mapped, random_space, small_network, small_space, undominated

import tilewright
from tilewright.cli import main
from tilewright.errors import DoesNotFit, UserError
from tilewright.explore.analysis.robustness import SCENARIOS
from tilewright.explore.designs.generation import build, generate
from tilewright.explore.designs.hierarchies import Placement
from tilewright.explore.runs.store import design_key, open_store, without_weights
from tilewright.explore.runs.workers import local_workers
from tilewright.explore.search import explorer
from tilewright.explore.search.incumbents import NoIncumbent, Point, pareto
from tilewright.explore.search.mix import LayerMix, Mix
from tilewright.explore.search.pruning import BoundedDesign, Pruning, Setup
from tilewright.formats.documents import dump_yaml
from tilewright.formats.hardware import hardware_to_dict, load_hardware
from tilewright.formats.space import load_space
from tilewright.hardware import Schedule
from tilewright.precision import Widths
from tilewright.search import Objective
from tilewright.workload import Network, parse_einsum
from tilewright.workload.widths import with_widths


def every_point(space, budget_mm2=1, objective="edp", network=None):
    designs, points = generate(load_space(space), budget_mm2), []
    for number, area_mm2 in enumerate(designs.areas_mm2):
        try:
            points.append((area_mm2, *mapped(network or small_network(), designs.hardware(number), objective)))
        except DoesNotFit:
            continue
    return points


def by_layer(network, accelerators, store):
    """Each in turn, with all that the store has from those before it."""
    accelerators, mix, zeros = list(accelerators), Mix([network], [1]), np.zeros(len(network.layers))
    unbounded = [BoundedDesign(x, round(y.area_mm2, 12), 0, 0, zeros, zeros) for x, y in enumerate(accelerators)]
    with local_workers(1) as workers:
        setup = Setup(mix, Objective.EDP, 10, store, workers)
        pruning = Pruning(setup, LayerMix(mix, accelerators[0]), NoIncumbent(), accelerators.__getitem__)
        return pruning.run(unbounded, len(unbounded)).points


@cache
def explored():
    return tilewright.explore(small_network(), small_space(), 1, workers=2, explain=True, baseline="eyeriss")


@cache
def small_points():
    return every_point(small_space())


def test_the_front_is_that_of_mapping_every_design():
    result = explored()
    assert [point[:3] for point in result.pareto] == undominated(small_points())
    assert result.gap == 0
    assert result.mapped < result.considered == len(small_points())
    assert result.chosen.edp == min(energy_pj * cycles for _, energy_pj, cycles in small_points())


@pytest.mark.parametrize(("seed", "objective"), [(0, "edp"), (1, "energy"), (3, "latency")])
def test_so_is_the_front_of_a_random_space(seed, objective):
    space = random_space(Random(seed), parts=1)
    areas = generate(load_space(space), 1).areas_mm2
    budget_mm2 = areas[min(len(areas), 40) - 1]
    result = tilewright.explore(small_network(), space, budget_mm2, objective=objective, workers=1)
    assert [point[:3] for point in result.pareto] == undominated(every_point(space, budget_mm2, objective))


@pytest.mark.parametrize("objective", ["edp", "latency"])
def test_the_best_alone_is_the_best_of_the_front(objective):
    whole, alone = (
        tilewright.explore(small_network(), small_space(), 0.008, objective=objective, best=x, workers=1)
        for x in (False, True)
    )
    assert alone.pareto == (alone.chosen,) == (whole.chosen,)
    assert alone.considered == whole.considered and alone.layers_mapped < whole.layers_mapped


def test_a_product_of_a_few_dozen_cycles_maps_fewer_designs_for_the_relaxations(monkeypatch):
    """Its designs all have the same bound from traffic, the DRAM's, and none reaches that."""
    network = Network.of(parse_einsum(PRODUCT, {"m": 8, "k": 8, "c": 8}))
    result = tilewright.explore(network, "edge", 0.55, workers=1, layerwise=True)
    assert [point[:3] for point in result.pareto] == undominated(
        every_point(replace(load_space("edge"), schedule=Schedule.LAYERWISE), 0.55, network=network)
    )
    monkeypatch.setattr(explorer, "relaxations_of", lambda designs, number: [])
    assert result.mapped < tilewright.explore(network, "edge", 0.55, workers=1, layerwise=True).mapped


@pytest.mark.parametrize("einsum", ["O[c,x] max= I[c,2*x+r]", "O[c,x] = I[c,x] + W[c,x]"])
def test_designs_that_differ_only_for_weights_share_their_pooling_and_additions(einsum):
    network = Network.of(parse_einsum(einsum, {"c": 6, "x": 9} | ({"r": 3} if "+r" in einsum else {})))
    space = small_space(arrays="2x2", unrollings=[["K", "C"], ["K", "OX"]])
    designs = generate(load_space(space), 1)
    with open_store(None) as store:
        points = by_layer(network, map(designs.hardware, range(len(designs))), store)
        keys = {design_key(without_weights(point.hardware), Objective.EDP, 10) for point in points}
        assert all(map(store.get, keys))
    assert [point[:3] for point in points] == every_point(space, network=network)
    # I and O are private, shared or absent in the PE in 5 ways, and private or shared outside.
    assert len(keys) == 5 * 2 < len(designs)


def test_an_addition_that_passes_the_weights_memories_is_not_shared():
    """A register of one byte has no room for both inputs."""
    network = Network.of(parse_einsum("O[c,x] = I[c,x] + W[c,x]", {"c": 6, "x": 9}))
    space = small_space(arrays="2x2", pool=small_space()["pool"] | {"in_pe": {"size": "1 B", "width": "8 bit"}})
    designs = generate(load_space(space), 1)
    with open_store(None) as store:
        points = by_layer(network, map(designs.hardware, range(len(designs))), store)
    assert [point[:3] for point in points] == every_point(space, network=network)


@pytest.mark.parametrize("operands", [("W",), ("W", "I")])
def test_pooling_is_not_shared_between_accelerators_that_fold_differently(operands):
    network = Network.of(parse_einsum("O[c,x] max= I[c,2*x+r]", {"c": 8, "x": 9, "r": 3}))
    space = load_space(small_space(arrays="2x2"))
    array = tuple(axis._replace(systolic=True) for axis in space.arrays[0])
    plain = build(space, array, (Placement(space.in_pe.parts[0], operands, True),), "plain")
    register, dram = plain.memories
    orders = dict.fromkeys([operands, operands[::-1]])
    folding = (replace(plain, memories=(replace(register, operands=x, folds=True), dram)) for x in orders)
    accelerators = [plain, *folding]
    with open_store(None) as store:
        prices = [point[1:3] for point in by_layer(network, accelerators, store)]
    assert prices == [mapped(network, hardware) for hardware in accelerators]
    assert len(set(prices)) == len(accelerators)


def test_pareto_agrees_with_comparing_every_pair_when_many_tie():
    rng = Random(0)
    triples = [(rng.randint(1, 6), energy := rng.randint(1, 6), rng.randint(8, 12) - energy) for _ in range(60)]
    assert [x[:3] for x in pareto(Point(*triple, None, ()) for triple in triples)] == undominated(triples)


def test_each_design_on_the_front_maps_to_the_same_numbers_from_its_file(tmp_path):
    for design in json.loads(json.dumps(explored().to_dict()))["pareto"]:
        (tmp_path / "arch.yaml").write_text(dump_yaml(design["arch"]))
        assert mapped(small_network(), tmp_path / "arch.yaml") == (design["energy_pj"], design["cycles"])
        assert load_hardware(tmp_path / "arch.yaml").area_mm2 == pytest.approx(design["area_mm2"])


def test_a_weight_counts_a_network_that_many_times():
    convolution, product, _ = small_network().layers
    result = tilewright.explore([Network.of(convolution), Network.of(product)], small_space(), 1, weights="2,1")
    assert [x.cycles for x in result.pareto] == [x.cycles for x in explored().pareto]
    assert [x.energy_pj for x in result.pareto] == pytest.approx([x.energy_pj for x in explored().pareto])


def test_a_design_that_a_layer_does_not_fit_is_passed_over():
    network = with_widths(small_network(), Widths(partial=64))
    result = tilewright.explore(network, small_space(), 1)
    assert not any(x.operands.count("O") and not x.serves for point in result.pareto for x in point.hardware.memories)
    with pytest.raises(DoesNotFit, match=r"No design of small can run every layer.*pe_O_4B"):
        rules = {"levels_in_pe": [1, 1], "levels_outside_pe": [1, 1]}
        tilewright.explore(network, small_space(rules=rules), 1)


def test_doublings_cover_every_part_and_are_really_mapped():
    chosen, answers = explored().chosen, explored().answers
    hardware = chosen.hardware
    parts = len(hardware.axes) + sum(
        len(x.ports) + (len(x.ports) > 1) + (x.size_bits is not None) for x in hardware.memories
    )
    assert len(answers.doublings) == parts
    wider = replace(hardware, axes=(hardware.axes[0]._replace(size=2 * hardware.axes[0].size), hardware.axes[1]))
    assert dict(answers.doublings)["axis D1"][1:3] == mapped(small_network(), wider)
    assert [sum(shares.values()) for shares in answers.limits] == pytest.approx([1, 1, 1])
    assert answers.limits.energy["MACs"] == pytest.approx(
        sum(layer.macs for layer in small_network().layers) * hardware.mac_pj / chosen.energy_pj
    )


def test_robustness_finds_the_best_design_of_the_space_with_other_costs():
    assert len(explored().answers.robustness) == len(SCENARIOS)
    dearer = every_point(small_space(dram={"width": "32 bit", "energy": "332.8 pJ"}))
    least = min(energy_pj * cycles for _, energy_pj, cycles in dearer)
    smallest = tilewright.explore(small_network(), small_space(), 1, pick=1, explain=True)
    for result in (explored(), smallest):
        outcome = next(x for x in result.answers.robustness if x.scenario == "DRAM energy +30%")
        assert (outcome.rival or outcome.point).edp == pytest.approx(least)
        assert outcome.survives == (outcome.point.edp == pytest.approx(least))
    assert not outcome.survives


def test_a_design_at_the_budget_does_not_survive_larger_memories():
    budget_mm2 = explored().pareto[2].area_mm2
    result = tilewright.explore(small_network(), small_space(), budget_mm2, pick=3, explain=True)
    outcome = next(x for x in result.answers.robustness if x.scenario == "memory area +30%")
    assert (outcome.fits, outcome.survives) == (False, False)
    assert outcome.rival.area_mm2 <= budget_mm2


def test_the_baseline_has_its_own_shape_the_pool_s_memories_and_all_the_area():
    baseline, area_mm2, space = explored().baseline, explored().chosen.area_mm2, load_space(small_space())
    hardware = baseline.hardware
    assert [x.operands for x in hardware.memories] == [x.operands for x in load_hardware("eyeriss").memories]
    pool = {(x.size_bits, x.read_pj, x.area_mm2) for x in space.in_pe.parts + space.outside_pe.parts}
    assert {(x.size_bits, x.read_pj, x.area_mm2) for x in hardware.memories[:-1]} <= pool
    larger = replace(hardware, axes=tuple(axis._replace(size=axis.size + 1) for axis in hardware.axes))
    assert baseline.area_mm2 <= area_mm2
    assert area_mm2 < larger.area_mm2 or [axis.size for axis in hardware.axes] in ([2, 2], [4, 3])
    assert baseline[1:3] == mapped(small_network(), hardware_to_dict(hardware))


def test_any_accelerator_can_be_examined_without_a_search():
    result = tilewright.explore(parse_einsum(CONVOLUTION, SIZES), arch="eyeriss")
    assert result.chosen[1:3] == mapped(parse_einsum(CONVOLUTION, SIZES), "eyeriss")
    assert (result.considered, {x.survives for x in result.answers.robustness}) == (0, {None})


def test_the_command_prints_the_front_and_saves_the_pick(tmp_path, capsys):
    space, saved = tmp_path / "space.yaml", tmp_path / "picked.yaml"
    space.write_text(dump_yaml(small_space()))
    command = ["explore", PRODUCT, "--size", "m=8,k=8,c=8", "--space", str(space), "--area", "0.005 mm²", "--pick", "2"]
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--save", str(saved), "--json"])
    front = json.loads(capsys.readouterr().out)["pareto"]
    assert hardware_to_dict(load_hardware(saved)) == front[1]["arch"]
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--explain"])
    text = capsys.readouterr().out
    assert all(x in text for x in (f"{len(front)} on the front", " *2 ", "axis D1", "DRAM energy +30%"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"area": None}, "Give an area budget"),
        ({"area": "2"}, "--area: 2 has no unit"),
        ({"area": "-1 mm2"}, "is no budget"),
        ({"weights": "1,2"}, "2 values for 1 workloads"),
        ({"weights": "nan"}, '"nan" is not a weight'),
        ({"pick": 999}, r"the front has at most \d+ designs"),
        ({"pick": 1, "best": True}, "--best finds no front"),
        ({"area": None, "arch": "eyeriss", "best": True}, "--best searches a space"),
        ({"pick": 1, "arch": "eyeriss"}, "Keep one"),
        ({"save": __file__}, "exists already"),
        ({"workers": 0}, "--workers is 0"),
        ({"workers": 1, "scheduler": "nonsense://127.0.0.1:0"}, "--workers counts local processes"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UserError, match=message):
        tilewright.explore(small_network(), small_space(), **{"area": 0.004} | options)


def refused_before_the_search(message, space, **options):
    def progress(done, total):
        pytest.fail("the search has started")

    with pytest.raises(UserError, match=message):
        tilewright.explore(small_network(), space, 1, progress=progress, **options)


@pytest.mark.parametrize(
    ("unrolling", "message"),
    [
        (["filter", "reduction"], r"unrolls FILTER, which is no loop of the workloads.*Did you mean filters\?"),
        ([["free"], "K"], "unrolls FREE"),
        (["OX", "FY"], "unrolls only FY, OX, and no product has such a loop. List some of C, K, M, R, X, filters"),
    ],
)
def test_an_unrolling_that_would_leave_the_array_idle_is_refused(unrolling, message):
    refused_before_the_search(message, small_space(unrollings=[unrolling]))


def test_a_space_may_list_usual_loops_that_a_workload_lacks():
    fronts = (
        tilewright.explore(small_network(), small_space(unrollings=[["K", loops]]), 0.004, workers=1).pareto
        for loops in (["r"], ["r", "FX"])
    )
    own, wider = ([point[:3] for point in front] for front in fronts)
    assert own == wider


@pytest.mark.parametrize(("kept", "lacking"), [("in_pe", "outside_pe"), ("outside_pe", "in_pe")])
def test_a_baseline_that_the_pool_cannot_build_is_refused_at_once(kept, lacking):
    space = small_space(pool={kept: small_space()["pool"][kept]}, rules={})
    refused_before_the_search(f"has nothing {lacking} for", space, baseline="eyeriss")


def test_a_pick_or_a_baseline_that_no_front_could_serve_is_refused_at_once():
    refused_before_the_search(f"has at most {len(small_points())} designs", small_space(), pick=len(small_points()) + 1)
    tiny = {"size": "256 B", "width": "32 bit", "area": "0.6 mm2"}
    space = small_space(pool={"in_pe": tiny, "outside_pe": tiny}, rules={"levels_outside_pe": [1, 1]})
    refused_before_the_search("eyeriss cannot be built from the pool of small in", space, baseline="eyeriss")


def test_a_pick_past_the_front_still_gives_the_front_and_saves_nothing(tmp_path, capsys):
    space, saved, table = (tmp_path / name for name in ("space.yaml", "picked.yaml", "front.csv"))
    space.write_text(dump_yaml(small_space()))
    front = tilewright.explore(PRODUCT, space, 0.005, size="m=8,k=8,c=8").to_dict()["pareto"]
    command = ["explore", PRODUCT, "--size", "m=8,k=8,c=8", "--space", str(space), "--area", "0.005 mm²", "--json"]
    with pytest.raises(SystemExit, match="2"):
        main([*command, "--pick", str(len(front) + 1), "--save", str(saved), "--csv", str(table)])
    printed = capsys.readouterr()
    assert json.loads(printed.out)["pareto"] == front
    assert f"the front has {len(front)} designs" in printed.err
    assert len(table.read_text().splitlines()) == len(front) + 1 and not saved.exists()


def test_a_baseline_too_large_for_the_pick_loses_neither_the_front_nor_the_file(tmp_path):
    large = {"size": "4 B", "width": "16 bit", "area": "0.01 mm2"}
    space = small_space(arrays="2x2", pool=small_space()["pool"] | {"in_pe": large})
    with pytest.raises(UserError, match="eyeriss cannot be built") as caught:
        tilewright.explore(small_network(), space, 0.05, pick=1, baseline="eyeriss", save=tmp_path / "chip.yaml")
    result = caught.value.result
    assert [point[:3] for point in result.pareto] == undominated(every_point(space, 0.05))
    assert load_hardware(tmp_path / "chip.yaml").area_mm2 == pytest.approx(result.pareto[0].area_mm2)


def test_no_file_may_play_two_parts(tmp_path):
    space, new = tmp_path / "space.yaml", tmp_path / "new"
    space.write_text(dump_yaml(small_space()))
    refused_before_the_search("is an input or another output", space, store=space)
    refused_before_the_search("is an input or another output", space, store=new, save=new)
    refused_before_the_search("Cannot write", space, save=new / "chip.yaml")
    assert list(tmp_path.iterdir()) == [space]
