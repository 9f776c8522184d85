"""What docs/mapper.md says of the answer: its example, and that little outside the proof can beat it."""

import re
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
from search.brute_force import proven
from tpu.machines import configuration

import tilewright
from tilewright.cost import evaluate
from tilewright.errors import UserError
from tilewright.formats.hardware import load_hardware
from tilewright.formats.workloads import load_network
from tilewright.hardware import Unroll
from tilewright.mapping import Constraints, Loop, Ordered
from tilewright.mapping.nest import loop_nest
from tilewright.search import Objective, Request, exact, solve_all
from tilewright.workload import parse_einsum

PRODUCT, CONVOLUTION = "O[m,k] += I[m,c] * W[c,k]", "O[k,p,q] += I[c,p+r,q+s] * W[k,c,r,s]"


def value(request, mapping):
    cost = evaluate(request.layer, request.hardware, mapping)
    return request.rank(cost.energy_pj, cost.cycles)[0]


def test_the_example(tmp_path):
    page = (Path(__file__).parents[2] / "docs/mapper.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    (tmp_path / "tiny.yaml").write_text(blocks["yaml"])
    layer, hardware = parse_einsum(PRODUCT, {"m": 7, "k": 7, "c": 4}), load_hardware(str(tmp_path / "tiny.yaml"))
    best, dividing = (search(Request(layer, hardware, Objective.ENERGY), 60).mapping for search in (exact, proven))
    assert loop_nest(layer, hardware, best) == blocks["nest"].splitlines()
    costs = [evaluate(layer, hardware, mapping) for mapping in (best, dividing)]
    reads = [sum(x.accesses.read_down for x in cost.levels if x.memory == "dram") for cost in costs]
    assert reads == [28 + 2 * 28, 28 + 7 * 28]
    assert f"{reads[0]} bytes, and takes {costs[0].energy_pj / 1000:.1f} nJ" in page and f"{reads[1]} bytes" in page


@pytest.mark.parametrize("seed", range(6))
def test_no_borrowed_or_pinned_mapping_beats_the_optimum_of_an_awkward_size_by_two_percent(seed):
    rng = Random(seed)
    hardware = load_hardware(["eyeriss", "tpu-v2", "cpu"][seed % 3])
    equation, sizes = PRODUCT, {loop: rng.choice([49, 53, 77, 121, 169, 187, 361]) for loop in "mkc"}
    if seed % 2:
        side = rng.choice([11, 13, 17, 19])
        equation, sizes = CONVOLUTION, {"k": rng.randint(9, 40), "c": rng.randint(3, 20), "p": side, "q": side}
    kernel = {"r": 3, "s": 3} if seed % 2 else {}
    request = Request(parse_einsum(equation, sizes | kernel), hardware, rng.choice([Objective.EDP, *Objective]))
    best = exact(request, 600).mapping
    larger = ({loop: -(-size // unit) * unit for loop, size in sizes.items()} | kernel for unit in (4, 6))
    rivals = [proven(replace(request, layer=parse_einsum(equation, each)), 600).mapping for each in larger]
    spatial = tuple((axis, tuple(Unroll(*x, exact=True) for x in loops)) for axis, loops in best.spatial.items())
    for loop in rng.sample([loop for loop in map(str.upper, sizes) if loop not in "PQ"], 2):
        order = (Ordered(loop, size),) if best.steps(loop) >= 2 * (size := rng.choice([3, 5, 7])) else ()
        rivals.append(exact(replace(request, constraints=Constraints(spatial, order)), 600).mapping)
    compared = 0
    for rival in rivals:
        sizes = request.layer.sizes
        clipped = {axis: tuple(Loop(x, min(n, sizes[x])) for x, n in own) for axis, own in rival.spatial.items()}
        rival = replace(rival, spatial=clipped)
        if all(rival.unrolled(loop) <= size for loop, size in request.layer.loops):
            assert value(request, best) <= 1.02 * value(request, rival)
            compared += 1
    assert compared >= 3


def test_a_convolutions_whole_patch_goes_on_the_rows():
    request = Request(load_network("vgg16").layers[0], load_hardware("tpu-v2"))
    best = exact(request, 60).mapping
    assert set(best.spatial["rows"]) == {Loop("C", 3), Loop("FY", 3), Loop("FX", 3)}
    assert evaluate(request.layer, request.hardware, best).cycles <= 25_357


def test_a_patch_of_144_takes_one_fold_of_a_large_array(tmp_path):
    """3,902 cycles are the simulator's."""
    header = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,\n"
    (layers := tmp_path / "layer.csv").write_text(header + "k3, 58, 58, 3, 3, 16, 32, 1,\n")
    (array := tmp_path / "array.cfg").write_text(configuration(256, 256, "ws", kilobytes=4096))
    assert tilewright.map(layers, array, objective="latency").cycles == 3902


def with_dataflows(*dataflows):
    hardware = load_hardware("eyeriss")
    return replace(hardware, axes=tuple(x._replace(dataflow=y) for x, y in zip(hardware.axes, dataflows, strict=True)))


@pytest.mark.parametrize(
    ("rows", "columns", "m", "expected"),
    [
        (Unroll("M", 6, True), Unroll("K"), 8, {"rows": 6}),
        (Unroll("positions", 6, True), Unroll("K"), 8, {"rows": 6}),
        (Unroll("M", 6, True), Unroll("K"), 5, {"rows": 5}),
        (Unroll("M", 4, True), Unroll("M", 4, True), 10, {"rows": 4, "columns": 2}),
        (Unroll("OX", 6, True), Unroll("K"), 8, {}),
    ],
)
def test_an_exact_size_in_a_dataflow_is_exact_as_far_as_the_loop_goes(rows, columns, m, expected):
    request = Request(parse_einsum(PRODUCT, {"m": m, "k": 8, "c": 8}), with_dataflows((rows,), (columns,)))
    spatial = exact(request, 60).mapping.spatial
    assert {axis: size for axis, loops in spatial.items() for name, size in loops if name == "M"} == expected


@pytest.mark.parametrize(
    ("dataflow", "asked", "message"),
    [
        ((Unroll("M", 6, True),), Unroll("M", 4, True), "M on rows by exactly 6, and the constraints ask for 4"),
        ((Unroll("M", 6, True),), Unroll("K"), "M on rows by exactly 6, and the constraints allow 1"),
        ((Unroll("M", 6, True), Unroll("K", 4, True)), None, "12 units and its dataflow unrolls exactly 24"),
    ],
)
def test_what_contradicts_an_exact_dataflow_is_refused(dataflow, asked, message):
    constraints = Constraints((("rows", (asked,)),) if asked else ())
    layer = parse_einsum(PRODUCT, {"m": 8, "k": 8, "c": 8})
    with pytest.raises(UserError, match=message):
        exact(Request(layer, with_dataflows(dataflow, None), constraints=constraints), 60)


def test_a_budget_of_work_that_runs_out_gives_the_same_answers_on_any_threads():
    layers = load_network("resnet18").layers[:3]
    requests = [Request(layer, load_hardware("eyeriss"), Objective.ENERGY) for layer in layers]
    one, three = (solve_all(requests, threads=threads, work=1e8) for threads in (1, 3))
    assert one == three
    assert any(leaf.gap for leaf in one)
