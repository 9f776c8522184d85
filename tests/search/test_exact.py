"""The exact mapper against brute force, and the laws that an optimum obeys."""

import math
import threading
import time
from collections import defaultdict
from dataclasses import replace
from operator import le
from random import Random

import pytest
from generators import random_hardware, random_layer, random_mapping, roomy
from search.brute_force import proven

import tilewright
from tilewright.cost import evaluate
from tilewright.errors import DoesNotFit, UserError
from tilewright.formats.hardware import load_hardware
from tilewright.formats.workloads import load_network
from tilewright.hardware import Axis, Unroll
from tilewright.mapping import Constraints, Loop, Mapping, Ordered
from tilewright.precision import Precision
from tilewright.search import Objective, Request, exact, lower_bound, map_network, solve_all, solve_leaves
from tilewright.search.mapper import entry, solver, workers
from tilewright.search.records.layout import reserved
from tilewright.search.records.pools import FACTORS, Pools
from tilewright.search.space import candidates
from tilewright.workload import parse_einsum

NOTHING = (math.inf, math.inf)


def random_request(seed, points=None):
    """Memories are tight, so that capacity decides the optimum."""
    rng = Random(seed)
    layer = random_layer(rng, points or rng.choice([12, 24, 48]))
    hardware = random_hardware(rng, 2 if points else rng.choice([1, 1, 2]))
    memories = [
        replace(m, size_bits=m.size_bits and m.size_bits // rng.choice([1, 2, 4, 8])) for m in hardware.memories
    ]
    order = tuple(map(Ordered, rng.sample(list(layer.sizes), 2))) if rng.random() < 0.15 else ()
    hardware = replace(hardware, memories=tuple(memories))
    return Request(layer, hardware, rng.choice(list(Objective)), Constraints(order=order), rng.random() < 0.25)


def optimum(request):
    try:
        found = proven(request, 60)
    except DoesNotFit:
        return NOTHING
    assert found.gap == 0
    cost = evaluate(request.layer, request.hardware, found.mapping)
    return request.rank(cost.energy_pj, cost.cycles)


def product(m, k, c):
    return parse_einsum("O[m,k] += I[m,c] * W[c,k]", {"m": m, "k": k, "c": c})


def test_no_random_mapping_of_the_space_beats_the_optimum_or_the_bound():
    compared = 0
    for seed in range(150):
        rng = Random(seed)
        layer, hardware = random_layer(rng, 2000), roomy(random_hardware(rng))
        request = Request(layer, hardware, rng.choice(list(Objective)))
        space = {
            (str({x: sorted(y) for x, y in spatial.items()}), *steps.values()) for spatial, steps in candidates(request)
        }
        best, (least_energy, least_cycles) = optimum(request)[0], lower_bound(request)
        for mapping in (random_mapping(rng, layer, hardware) for _ in range(10)):
            steps = [mapping.steps(name) for name, size in layer.loops if size > 1]
            if (
                str({x: sorted(y) for x, y in mapping.spatial.items()}),
                *steps,
            ) in space and not mapping.residence.homes:
                cost = evaluate(layer, hardware, mapping)
                assert best <= request.rank(cost.energy_pj, cost.cycles)[0] * (1 + 1e-9), seed
                assert least_energy <= cost.energy_pj and least_cycles <= cost.cycles, seed
                compared += 1
    assert compared > 300


def test_the_bounds_prune_nothing_that_a_search_of_each_unrolling_finds():
    for seed in range(60):
        request = replace(random_request(seed, 3000), constraints=Constraints())
        every = list(candidates(request))
        pins = (
            tuple(
                (axis, tuple(Unroll(name, size, exact=True) for name, size in loops)) for axis, loops in spatial.items()
            )
            for spatial, _ in Random(seed).sample(every, min(len(every), 12))
        )
        best = optimum(request)[0]
        least = request.objective.rank(*lower_bound(request))[0]
        assert least <= best, seed
        for spatial in pins:
            assert best <= optimum(replace(request, constraints=Constraints(spatial)))[0] * (1 + 1e-9), seed


def with_axes(*sizes):
    """Eyeriss's memories around axes that all are interchangeable."""
    hardware = load_hardware("eyeriss")
    axes = tuple(Axis(f"D{number}", size) for number, size in enumerate(sizes))
    memories = (replace(m, serves=tuple(axis.name for axis in axes if m.serves)) for m in hardware.memories)
    return replace(hardware, axes=axes, memories=tuple(memories))


@pytest.mark.parametrize("axes", [(4, 3, 4), (4, 2, 2), (6, 3, 2), (3, 4, 2, 2)])
def test_the_survey_skips_only_unrollings_that_need_more_units_for_the_same_steps(axes):
    for sizes in [(3, 10, 7), (10, 14, 20), (21, 16, 9)]:
        request = Request(product(*sizes), with_axes(*axes))
        rows = solver.Solver(request).workers.survey(entry.SURVEY, 1e15)[:, FACTORS:]
        kept = [tuple(units) for units in rows.reshape(len(rows), 3, -1).prod(axis=2).astype(int).tolist()]
        every = {tuple(map(Mapping(spatial, (), {}).unrolled, "MKC")) for spatial, _ in candidates(request)}
        alike = defaultdict(list)
        for units in every:
            alike[tuple(-(-size // n) for size, n in zip(sizes, units, strict=True))].append(units)
        needed = [x for own in alike.values() for x in own if not any(y != x and all(map(le, y, x)) for y in own)]
        assert sorted(kept) == sorted(needed), sizes


@pytest.mark.parametrize("objective", Objective)
def test_without_any_energy_the_fastest_mapping_wins(objective):
    hardware = load_hardware("eyeriss")
    memories = tuple(replace(m, read_pj=0, write_pj=0) for m in hardware.memories)
    layer, free = product(24, 56, 40), replace(hardware, memories=memories, mac_pj=0, hop_pj_per_bit=0)
    fastest, _ = optimum(Request(layer, hardware, Objective.LATENCY))
    assert evaluate(layer, free, proven(Request(layer, free, objective), 60).mapping).cycles == fastest


def test_a_layer_that_meets_none_of_the_hardwares_energy_is_mapped_for_speed():
    hardware = load_hardware("eyeriss")
    hardware = replace(hardware, memories=tuple(replace(m, read_pj=0, write_pj=0) for m in hardware.memories))
    layer = parse_einsum("O[c,x] max= I[c,2*x+r]", {"c": 64, "x": 900, "r": 3})
    fastest, _ = optimum(Request(layer, hardware, Objective.LATENCY))
    assert evaluate(layer, hardware, proven(Request(layer, hardware), 60).mapping).cycles == fastest


def test_a_halt_before_the_first_mapping_does_not_spoil_it():
    request = Request(load_network("resnet18").layers[2], load_hardware("cpu"))
    search = solver.Solver(request)
    search.halt()
    search.advance()
    assert search.gap < 0.1


def test_an_interrupt_stops_the_other_threads(monkeypatch):
    started, halted = threading.Event(), []

    def advance(self, work):
        if threading.current_thread() is threading.main_thread():
            started.wait(60)
            raise KeyboardInterrupt
        started.set()
        halted.append(any(self.search["budget"]["halted"] or time.sleep(0.01) for _ in range(3000)))
        raise UserError("halted")

    monkeypatch.setattr(solver.Solver, "advance", advance)
    requests = [Request(product(6, 56, c), load_hardware("eyeriss")) for c in (8, 9)]
    with pytest.raises(KeyboardInterrupt):
        solve_all(requests, time_limit=math.inf, threads=2)
    assert halted == [True]


def test_more_memory_or_fewer_constraints_never_make_the_optimum_worse():
    for seed in range(120):
        request = random_request(seed, 3000)
        memories = tuple(replace(m, size_bits=m.size_bits and 3 * m.size_bits) for m in request.hardware.memories)
        best = optimum(request)[0] * (1 + 1e-9)
        assert optimum(replace(request, hardware=replace(request.hardware, memories=memories)))[0] <= best, seed
        assert optimum(replace(request, constraints=Constraints(), even=False))[0] <= best, seed


def test_labels_change_no_optimum():
    tracked = 0
    for seed in range(100):
        request = random_request(seed, 1000)
        search = solver.Solver(request)
        search.problem.track_shared_memories()
        if search.search["sweep"]["tracked_count"] and (expected := optimum(request)) != NOTHING:
            search.advance(math.inf)
            assert search.incumbent["value"] * request.layer.repeats ** (
                1 + (request.objective == "edp")
            ) == pytest.approx(expected[0], rel=1e-9), seed
            tracked += 1
    assert tracked > 30


def test_the_answer_does_not_depend_on_the_threads():
    network, hardware = load_network("alexnet"), load_hardware("npu")
    one, four = (map_network(network, hardware, threads=threads, time_limit=600) for threads in (1, 4))
    assert one.layers == four.layers
    assert {layer.gap for layer in one.layers} == {0}


def test_workers_find_what_one_search_alone_does(monkeypatch):
    requests = [random_request(seed, 3000) for seed in range(80)]
    monkeypatch.setattr(solver, "FIRST_BATCH", 1 << 20)
    alone = list(map(optimum, requests))
    monkeypatch.setattr(solver, "FIRST_BATCH", 1)
    for seed, (request, (primary, secondary)) in enumerate(zip(requests, alone, strict=True)):
        assert optimum(request) == (pytest.approx(primary, rel=1e-9), pytest.approx(secondary, rel=1e-5)), seed


def test_one_layer_gets_the_same_answer_on_any_number_of_threads():
    request = Request(product(192, 1536, 640), load_hardware("eyeriss"), Objective.ENERGY)
    one, two, five = (solve_all([request], threads=threads, time_limit=600) for threads in (1, 2, 5))
    assert one == two == five


def test_a_search_that_is_cut_short_proves_its_gap(monkeypatch):
    request = Request(load_network("alexnet").layers[0], load_hardware("eyeriss"))
    best = optimum(request)[0]
    monkeypatch.setattr(solver, "SLICE", 1e5)
    found = exact(request, 0)
    cost = evaluate(request.layer, request.hardware, found.mapping)
    assert found.gap > 0
    assert best <= cost.energy_pj * cost.cycles <= best * (1 + found.gap)
    assert optimum(request)[0] == pytest.approx(best, rel=1e-9)


def test_a_lattice_too_large_for_the_pools_still_gets_a_mapping_and_a_gap(monkeypatch):
    request = Request(product(720, 720, 720), load_hardware("cpu"))
    best = optimum(request)[0]
    pools = reserved(Pools, 1)
    pools["most_points"] = 5000
    monkeypatch.setattr(workers.workspace, "pools", pools)
    found = exact(request, 60)
    cost = evaluate(request.layer, request.hardware, found.mapping)
    assert 0 < found.gap < 0.1
    assert best * (1 - 1e-9) <= cost.energy_pj * cost.cycles <= best * (1 + found.gap)


def test_a_lattice_of_tens_of_millions_of_points_is_mapped_nearly_as_well_as_any():
    sizes = {"b": 60, "k": 720, "c": 360, "p": 120, "q": 120, "r": 6, "s": 6}
    layer = parse_einsum("O[b,k,p,q] += I[b,c,p+r,q+s] * W[k,c,r,s]", sizes)
    assert 0 < exact(Request(layer, load_hardware("cpu")), 60).gap < 0.03


def test_a_coarse_lattice_still_tiles_loops_of_prime_sizes():
    def energy_per_mac(b, k, c, p):
        sizes = {"b": b, "k": k, "c": c, "p": p, "q": p, "r": 3, "s": 3}
        layer = parse_einsum("O[b,k,p,q] += I[b,c,p+r,q+s] * W[k,c,r,s]", sizes)
        (solved,) = solve_leaves([Request(layer, load_hardware("cpu"), Objective.ENERGY)], tolerance=0.01)
        return solved.value / layer.macs

    assert energy_per_mac(127, 1021, 509, 251) <= 1.02 * energy_per_mac(128, 1024, 512, 256)


def test_a_bound_holds_after_a_survey_that_was_cut_short(monkeypatch):
    request = Request(product(96, 120, 360), load_hardware("eyeriss"))
    search, complete = solver.Solver(request), solver.Solver(request).least_bound(Objective.LATENCY)
    with monkeypatch.context() as patch:
        patch.setattr(solver, "LONGEST_SURVEY_SLICE", 3e5)
        search.least_bound(Objective.ENERGY)
    assert not search.surveyed
    assert search.least_bound(Objective.LATENCY) == pytest.approx(complete, rel=1e-9)


def test_pins_are_kept():
    spatial = (("rows", (Unroll("C", 5, exact=True),)), ("columns", (Unroll("K", 7, exact=True),)))
    constraints = Constraints(spatial, (Ordered("K", 2), Ordered("M")))
    mapping = exact(Request(product(6, 56, 40), load_hardware("eyeriss"), constraints=constraints), 60).mapping
    assert mapping.spatial == {"rows": (Loop("C", 5),), "columns": (Loop("K", 7),)}
    assert mapping.temporal[0] == Loop("K", 2)
    after = [loop.name for loop in mapping.temporal[1:]]
    assert mapping.steps("M", 1 + after.count("M")) == 6


def test_an_upper_limit_allows_that_loop_up_to_that_size():
    constraints = Constraints((("rows", ()), ("columns", (Unroll("K", 7),))))
    request = Request(product(6, 56, 40), load_hardware("eyeriss"), constraints=constraints)
    assert {candidate.spatial["rows"] for candidate in candidates(request)} == {()}
    assert {candidate.spatial["columns"] for candidate in candidates(request)} == {
        (),
        *((Loop("K", size),) for size in range(2, 8)),
    }


@pytest.mark.parametrize("dataflow", [None, (Unroll("reduction"),)])
@pytest.mark.parametrize(
    ("rule", "sizes"), [(Unroll("C", 3), {1, 2, 3}), (Unroll("C", 1, True), {1}), (Unroll("C", 4, True), {4})]
)
def test_a_loops_own_rule_wins_over_its_kinds(dataflow, rule, sizes):
    hardware = load_hardware("eyeriss")
    hardware = replace(hardware, axes=tuple(axis._replace(dataflow=dataflow) for axis in hardware.axes))
    constraints = Constraints((("rows", (Unroll("reduction"), rule)), ("columns", ())))
    request = Request(product(6, 56, 40), hardware, constraints=constraints)
    assert {Mapping(spatial, (), {}).unrolled("C") for spatial, _ in candidates(request)} == sizes


def test_constraints_may_be_a_files_content_or_a_result():
    pins = {"layers": {"default": {"spatial": {"rows": ["C 5"], "columns": []}}}}
    result = tilewright.map("O[k] += I[c] * W[c,k]", "eyeriss", size="k=8,c=10", constraints=pins)
    assert result.layers[0].mapping.spatial == {"rows": (Loop("C", 5),), "columns": ()}
    again = tilewright.map("O[k] += I[c] * W[c,k]", "eyeriss", size="k=8,c=10", constraints=result)
    assert again.layers[0].mapping == result.layers[0].mapping


def test_a_search_halted_from_the_start_has_a_mapping_and_a_true_gap():
    request = Request(load_network("alexnet").layers[0], load_hardware("eyeriss"))
    search = solver.Solver(request)
    search.halt()
    while search.advance():
        pass
    cost, best = evaluate(request.layer, request.hardware, search.conclude().mapping), optimum(request)[0]
    assert best <= cost.energy_pj * cost.cycles <= best * (1 + search.gap) * (1 + 1e-9)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (Constraints((("rows", (Unroll("M", 8, True),)),)), "M has 6 steps and the constraints unroll 8"),
        (Constraints((("rows", (Unroll("K", 13, True),)),)), "axis rows has 12 units"),
        (Constraints((("rows", (Unroll("OX", 2, True),)),)), "name loop OX, and its loops are M, K, C"),
        (Constraints((("D1", ()),)), "name axis D1; eyeriss has rows, columns"),
        (Constraints(order=(Ordered("M", 7),)), "runs 7 steps of M, which has 6"),
        (Constraints(order=(Ordered("M"), Ordered("M"))), "lists M after all of it has run"),
        (
            Constraints((("rows", (Unroll("M", 3, True),)),), (Ordered("M", 6),)),
            "does not go with any allowed unrolling",
        ),
    ],
)
def test_constraints_that_contradict_the_layer_are_refused(constraints, message):
    with pytest.raises(UserError, match=message):
        exact(Request(product(6, 56, 40), load_hardware("eyeriss"), constraints=constraints), 60)


def test_when_nothing_fits_the_error_names_the_memory_and_the_fix():
    hardware = load_hardware("eyeriss")
    memories = [
        replace(m, serves=("rows",), size_bits=128) if m.name == "weight_spad" else m for m in hardware.memories
    ]
    request = Request(product(6, 56, 40), replace(hardware, memories=tuple(memories)))
    pinned = Constraints((("rows", (Unroll("K", 12, exact=True),)),))
    with pytest.raises(DoesNotFit) as error:
        exact(replace(request, constraints=pinned), 60)
    assert str(error.value) == (
        "Layer einsum: weight_spad holds 16 B; this unrolling needs 24 B (W 24 B). "
        "Unroll K on rows by 8 or less, or enlarge weight_spad to 24 B."
    )
    with pytest.raises(DoesNotFit, match=r"input_spad holds 24 B; the smallest tile needs 32 B"):
        exact(replace(request, layer=replace(request.layer, bits=request.layer.bits._replace(I=256))), 60)


@pytest.mark.parametrize("even", [False, True])
def test_partial_sums_that_overflow_a_shared_register_are_refused_under_any_number_of_levels(even):
    hardware = load_hardware("eyeriss")
    *_, buffer, dram = hardware.memories
    levels = [replace(buffer, name=f"l{n}", size_bits=48 << 3 * n, serves=(), bypass=()) for n in range(5)]
    layer = replace(product(96, 120, 360), bits=Precision(16, 16, 16, 32))
    with pytest.raises(DoesNotFit, match="l0 holds 6 B; the smallest tile needs 8 B"):
        exact(Request(layer, replace(hardware, memories=(*levels, dram)), even=even), 60)


def test_a_home_that_is_too_small_is_asked_to_hold_no_partial_sums_needlessly():
    hardware = load_hardware("eyeriss")
    *inner, dram = hardware.memories
    needed_bits = 16 * (6 * 56 + 56 * 40 + 6 * 40)

    def request(size_bits):
        layer = replace(product(6, 56, 40), bits=Precision(16, 16, 16, 32))
        return Request(layer, replace(hardware, memories=(*inner, replace(dram, size_bits=size_bits))))

    assert optimum(request(needed_bits)) != NOTHING
    with pytest.raises(DoesNotFit, match=r"the layer needs 5\.5 KiB"):
        exact(request(needed_bits - 8), 60)


def test_primes_cost_what_their_round_neighbours_do():
    def energy_per_mac(layer):
        return optimum(Request(layer, load_hardware("eyeriss"), Objective.ENERGY))[0] / layer.macs

    assert energy_per_mac(product(1009, 1013, 1019)) <= 1.02 * energy_per_mac(product(1024, 1024, 1024))


def test_a_short_tile_takes_no_cycles_for_its_overshoot():
    hardware = load_hardware("eyeriss")
    memories = tuple(replace(m, ports=tuple(port._replace(rate=1e3) for port in m.ports)) for m in hardware.memories)
    hardware = replace(hardware, axes=tuple(axis._replace(size=8) for axis in hardware.axes), memories=memories)
    # Seven steps, after a cycle for each input's first fetch.
    assert optimum(Request(product(7, 7, 7), hardware, Objective.LATENCY))[0] == 2 + 7


@pytest.mark.parametrize("limits", [{"tolerance": 0.03}, {"work": 0}])
def test_a_limited_search_brackets_the_optimum(limits):
    layers = load_network("alexnet").layers[:2]
    requests = [Request(layer, load_hardware("eyeriss"), exchange=300.0) for layer in layers]
    answers = solve_leaves(requests, **limits)
    assert answers == solve_leaves(requests, threads=1, **limits)
    for best, limited in zip(solve_leaves(requests), answers, strict=True):
        assert limited.lower_bound <= best.value * (1 + 1e-12) and best.value <= limited.value * (1 + 1e-12)
        assert limited.leaf.gap <= limits.get("tolerance", math.inf) + 1e-12
