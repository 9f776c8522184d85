"""The executor on its own, against counts and cycles worked out by hand and outputs computed point by point."""

import itertools
import math
import re
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from generators import random_layer

from tilewright.errors import UserError
from tilewright.execute import assembly, execute, run
from tilewright.execute.values import random_inputs
from tilewright.hardware import Axis, Flow, Hardware, Memory, Port
from tilewright.mapping import Cut, Loop, Mapping
from tilewright.precision import Precision
from tilewright.workload import parse_einsum
from tilewright.workload.values import reduced

PRODUCT = "O[m,k] += I[m,c] * W[c,k]"


def memory(name, operands, serves=(), width=1024, shared=False, **options):
    """A port for each operand and flow, or one for all. Elements are 8 bits wide."""
    flows = [(x, flow) for x in operands for flow in Flow]
    groups = {"all": flows} if shared else {f"{x} {flow.name}": [(x, flow)] for x, flow in flows}
    ports = tuple(Port(port, width, 8, frozenset(carried)) for port, carried in groups.items())
    return Memory(name, None, tuple(operands), serves, ports, 1.0, 1.0, **options)


def chip(*memories, axes=()):
    return Hardware("chip", axes, memories, 1.0, bits=Precision(8, 8, 8, 8))


def mapping(temporal, spatial=None, **cuts):
    """Every operand's home is `dram`."""
    loops = tuple(Loop(name, int(size)) for name, size in re.findall(r"([A-Z]+)(\d+)", temporal))
    return Mapping(spatial or {}, loops, {x: cuts.get(x, {}) | {"dram": Cut(len(loops))} for x in "WIO"})


def accesses(execution, operand, name):
    return next(x.accesses for x in execution.levels if (x.operand, x.memory) == (operand, name))


def by_definition(layer, inputs):
    identity = -math.inf if layer.reduce == "max" else 0.0
    outputs = np.full([index.extent for index in layer.output.indices], identity)

    def place(operand, point):
        at = tuple(x.offset + sum(stride * point[loop] for loop, stride in x.terms) for x in operand.indices)
        return at if all(0 <= i < x.extent for i, x in zip(at, operand.indices, strict=True)) else None

    for values in itertools.product(*map(range, layer.sizes.values())):
        point = dict(zip(layer.sizes, values, strict=True))
        places = {name: place(operand, point) for name, operand in layer.operands.items()}
        if None not in places.values():
            terms = [inputs[name][places[name]] for name in inputs]
            term = sum(terms) if layer.body.function == "add" else math.prod(terms)
            outputs[places["O"]] = (max if layer.reduce == "max" else np.add)(outputs[places["O"]], term)
    return outputs


def test_the_numpy_reference_follows_the_definition_of_a_layer():
    for seed in range(80):
        layer = random_layer(Random(seed), 300)
        inputs = random_inputs(layer, seed)
        assert np.array_equal(reduced(layer, inputs, None), by_definition(layer, inputs)), layer


@pytest.mark.parametrize(
    ("einsum", "sizes"),
    [
        ("O[0] += I[c] * W[c]", {"c": 5}),
        ("O[m] += I[m] * W[m]", {"m": 1}),
        ("O[m,k] max= I[m,c] * W[c,k]", {"m": 2, "k": 3, "c": 4}),
        ("O[m,k] += I[m,s] + W[t]", {"m": 2, "k": 3, "s": 2, "t": 3}),
        ("O[p] += I[p+r-1] + W[r]", {"p": 4, "r": 3}),
        ("O[k,p] += W[k,p+r-1] * I[r]", {"k": 2, "p": 4, "r": 3}),
    ],
)
def test_unusual_einsums_give_numpys_outputs(einsum, sizes):
    layer = parse_einsum(einsum, sizes)
    loops = " ".join(f"{name}{size}" for name, size in layer.loops)
    cuts = {x: {"buffer": Cut(1)} for x in "WIO"}
    assert execute(layer, chip(memory("buffer", "WIO"), memory("dram", "WIO")), mapping(loops, **cuts)).correct


def test_outputs_are_the_matrix_product_of_the_seeded_inputs():
    layer = parse_einsum(PRODUCT, {"m": 5, "k": 3, "c": 7})
    result = execute(layer, chip(memory("dram", "WIO")), mapping("C2 M5 C4 K3"), seed=4)
    inputs = random_inputs(layer, 4)
    assert np.array_equal(result.outputs, inputs["I"] @ inputs["W"])
    assert result.steps == 5 * 3 * 7


def test_partial_sums_come_back_down_in_all_periods_but_the_first():
    layer = parse_einsum(PRODUCT, {"m": 4, "k": 1, "c": 3})
    hardware = chip(memory("sums", "O"), memory("dram", "WIO"))
    result = execute(layer, hardware, mapping("M2 M2 C3", O={"sums": Cut(1)}))
    assert accesses(result, "O", "sums") == (8, 12, 12, 8)
    assert accesses(result, "O", "dram") == (8, 12, 0, 0)
    assert accesses(
        execute(replace(layer, repeats=5), hardware, mapping("M4 C3", O={"sums": Cut(1)})), "O", "dram"
    ) == (0, 20, 0, 0)


def test_padding_and_skipped_inputs_never_move():
    layer = parse_einsum("O[p] += W[r] * I[3*p+r-1]", {"p": 3, "r": 2})  # reads 0, 2, 3 and 5 of 6 inputs
    result = execute(layer, chip(memory("buffer", "I"), memory("dram", "WIO")), mapping("R2 P3", I={"buffer": Cut(2)}))
    assert accesses(result, "I", "dram")[Flow.READ_DOWN] == 4


@pytest.mark.parametrize(
    ("window", "reads", "writes"), [("none", 4 * 3, 12), ("time", 4 * 3, 12), ("neighbours", 4 + 2, 12)]
)
def test_neighbours_pass_a_window_along(window, reads, writes):
    layer = parse_einsum("O[p] += W[r] * I[p+r]", {"p": 4, "r": 3})
    hardware = chip(memory("register", "I", window=window), memory("dram", "WIO", ("x",)), axes=(Axis("x", 4),))
    cut = Cut(0, window=window != "none")
    result = execute(layer, hardware, mapping("R3", {"x": (Loop("P", 4),)}, I={"register": cut}))
    assert result.correct
    assert accesses(result, "I", "dram")[Flow.READ_DOWN] == reads
    assert accesses(result, "I", "register")[Flow.WRITE_FROM_ABOVE] == writes


def test_a_diagonal_is_read_once():
    layer = parse_einsum("O[p] += W[r] * I[p+r]", {"p": 4, "r": 3})
    hardware = chip(memory("dram", "WIO", ("x", "y")), axes=(Axis("x", 4), Axis("y", 3)))
    result = execute(layer, hardware, mapping("", {"x": (Loop("P", 4),), "y": (Loop("R", 3),)}))
    assert accesses(result, "I", "dram")[Flow.READ_DOWN] == 6


def weight_tiles(buffers, reuse):
    """Four tiles of 8 weights, which each take 8 cycles to fetch and are then used for 8 × `reuse` steps."""
    layer = parse_einsum(PRODUCT, {"m": reuse, "k": 4, "c": 8})
    hardware = chip(memory("buffer", "W"), memory("dram", "WIO", width=8))
    return execute(layer, hardware, mapping(f"C8 M{reuse} K4", W={"buffer": Cut(2, buffers)}))


def test_one_buffer_exposes_each_transfer_less_a_cycle():
    assert weight_tiles(1, 2).cycles == 64 + 8 + 3 * 7


def test_two_buffers_expose_only_the_first_transfer():
    result = weight_tiles(2, 2)
    assert result.cycles == 64 + 8
    assert ("dram", "W READ_DOWN", 32) in result.ports
    assert next(x.held_bits for x in result.levels if x.memory == "buffer") == 2 * 8 * 8


def test_flows_that_share_a_port_take_turns():
    layer = parse_einsum("O[m] += I[m] * W[m]", {"m": 50})
    assert execute(layer, chip(memory("dram", "WIO")), mapping("M50")).cycles == 50
    assert execute(layer, chip(memory("dram", "WIO", shared=True)), mapping("M50")).cycles == 150


def test_transfers_shorter_than_a_cycle_keep_a_shared_port_busy():
    """Each step moves three elements, and the port takes four in three cycles."""
    layer, dram = parse_einsum("O[m] += I[m] * W[m]", {"m": 400}), memory("dram", "WIO", shared=True)
    dram = replace(dram, ports=(dram.ports[0]._replace(rate=4 / 3),))
    assert execute(layer, chip(dram), mapping("M400")).cycles == 400 * 3 * 3 // 4


def test_urgent_transfers_that_fill_one_port_do_not_leave_another_idle():
    """Inputs take a whole access of the buffer each, during which DRAM has time left for the outputs."""
    layer, dram = parse_einsum("O[m] += I[m] * W[m]", {"m": 4000}), memory("dram", "WIO", width=8, shared=True)
    dram = replace(dram, ports=(dram.ports[0]._replace(rate=4 / 3),))
    buffer = memory("buffer", "WIO")
    link = frozenset({("W", Flow.WRITE_FROM_ABOVE), ("I", Flow.WRITE_FROM_ABOVE), ("O", Flow.READ_UP)})
    ports = (Port("link", 1024, 8, link), *(port for port in buffer.ports if not port.carries & link))
    cuts = {"W": {"buffer": Cut(0)}, "I": {"buffer": Cut(0)}, "O": {"buffer": Cut(1, 2)}}
    result = execute(layer, chip(replace(buffer, ports=ports), dram), mapping("M50 M80", **cuts))
    assert result.cycles == pytest.approx(4000 * 3 * 3 / 4, rel=0.02)


def test_an_array_that_folds_pays_its_wavefront_for_each_tile():
    layer = parse_einsum(PRODUCT, {"m": 6, "k": 2, "c": 4})

    def cycles(folds):
        hardware = chip(memory("cell", "W", folds=folds), memory("dram", "WIO", ("x",)), axes=(Axis("x", 4, True),))
        return execute(layer, hardware, mapping("M6 K2", {"x": (Loop("C", 4),)}, W={"cell": Cut(1, 2)})).cycles

    assert (cycles(False), cycles(True)) == (1 + 12 + 3, 1 + 12 + 2 * 3)


def forget_partial_sums(machine):
    machine.links["returns"] = 0


def fetch_the_same_tile(machine):
    machine.counters["stride"] = 0


def skip_a_step(machine):
    machine.loops["size"][0] -= 1


def refill_a_buffer_in_use(machine):
    machine.links["span"][1] -= 2


def drop_the_overlap(machine):
    machine.transfers["end"] = machine.transfers["keeps"]


@pytest.mark.parametrize(
    "fault", [forget_partial_sums, fetch_the_same_tile, skip_a_step, refill_a_buffer_in_use, drop_the_overlap]
)
def test_a_wrong_schedule_gives_wrong_outputs(fault, monkeypatch):
    layer = parse_einsum("O[p] += W[c,r] * I[c,p+r]", {"p": 4, "r": 3, "c": 2})
    hardware = chip(memory("buffer", "WIO", window="time"), memory("dram", "WIO"))
    cuts = {"W": {"buffer": Cut(1)}, "I": {"buffer": Cut(1, window=True)}, "O": {"buffer": Cut(1)}}
    assert execute(layer, hardware, mapping("R3 P4 C2", **cuts)).correct

    def faulty(nest):
        built = assembly.assemble(nest)
        fault(built.machine)
        return built

    monkeypatch.setattr(run, "assemble", faulty)
    assert not execute(layer, hardware, mapping("R3 P4 C2", **cuts)).correct


def test_progress_rises_to_one(monkeypatch):
    monkeypatch.setattr(run, "_POINTS_BETWEEN_REPORTS", 1000)
    shares = []
    layer = parse_einsum(PRODUCT, {"m": 8, "k": 8, "c": 8})
    assert execute(layer, chip(memory("dram", "WIO")), mapping("C8 K8 M8"), progress=shares.append).correct
    assert len(shares) > 2 and shares == sorted(shares) and shares[-1] == 1


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((4096, 4096, 4096), "68,719,476,736 points and the limit is 8,589,934,592. Execute a smaller layer"),
        ((1024, 1024, 1024), "1,073,741,824 steps and the limit is 268,435,456. Unroll more"),
        ((1, 10000, 10000), "elements in its tensors or buffers and the limit is 67,108,864"),
        ((1, 1, 10**7), "10,000,000 points along one index and the limit is 8,388,608"),
    ],
)
def test_too_much_work_is_refused_at_once(sizes, message):
    layer = parse_einsum(PRODUCT, dict(zip("mkc", sizes, strict=True)))
    with pytest.raises(UserError, match=message):
        execute(layer, chip(memory("dram", "WIO")), mapping("M{} K{} C{}".format(*sizes)))


def test_a_mapping_that_leaves_out_work_is_refused():
    with pytest.raises(UserError, match="covers 2 of the 4 steps of C"):
        execute(parse_einsum(PRODUCT, {"m": 1, "k": 1, "c": 4}), chip(memory("dram", "WIO")), mapping("C2"))
