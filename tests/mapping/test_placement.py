"""Vector units and packed groups, against hand counts, the executor and NumPy."""

from dataclasses import replace

import numpy as np
import pytest

from tilewright.commands.check import check
from tilewright.errors import UserError
from tilewright.formats.hardware import hardware_from_dict, hardware_to_dict, load_hardware
from tilewright.formats.mappings import MappingEntry, mapping_from, mapping_to_dict
from tilewright.hardware import Schedule
from tilewright.mapping import Residence, alike, can_do, packings, placed, unit_for
from tilewright.search import Request, solve_all
from tilewright.workload import Expr, Operation, Statement, builders, parse_einsum, values
from tilewright.workload.body import softmax

UNIT = {
    "name": "vector",
    "lanes": 64,
    "memory": "buffer",
    "operations": {"arithmetic": {"energy": "0.5 pJ"}, "special": {"rate": 0.25, "energy": "3 pJ"}},
}
WINDOWS = [builders.Window.sliding(8, 3, padding=1)] * 2


def chip(size="64 KiB", **unit):
    shared = {"operands": ["W", "I", "O"], "serves": "all"}
    return load_hardware(
        {
            "mac": {"energy": "1 pJ"},
            "array": [{"name": "rows", "size": 16}],
            "memories": [
                {"name": "buffer", "size": size, "width": "256 B", "word": "1 B", "energy": "256 pJ", **shared},
                {"name": "dram", "size": "unlimited", "width": "256 B", "energy": "9 nJ", **shared},
            ],
            "vector_units": [UNIT | unit],
        }
    )


def softmax_layer(rows, length):
    return replace(parse_einsum("O[g,r] += I[g,r]", {"g": rows, "r": length}), body=softmax("I"), row="R")


def best(layer, hardware, **request):
    (answer,) = solve_all([Request(layer, hardware, **request)], threads=1)
    if isinstance(answer, UserError):
        raise answer
    return answer


def read_from(memory, cost):
    return sum(level.accesses.read_down for level in cost.levels if (level.operand, level.memory) == ("I", memory))


def test_a_softmax_takes_the_time_and_energy_that_the_manual_works_out():
    cost = best(softmax_layer(32, 256), chip()).cost
    assert cost.unit == "vector"
    assert cost.compute_cycles == cost.vector_cycles == 32 * 256 * 11 // 64
    assert cost.vector_energy_pj == 32 * 256 * 7.5
    assert cost.energy_pj == pytest.approx(cost.vector_energy_pj + sum(level.energy_pj for level in cost.levels))


@pytest.mark.parametrize(("length", "passes"), [(512, 1), (1024, 3)])
def test_a_row_that_finds_no_room_comes_in_for_each_pass(length, passes):
    assert read_from("dram", best(softmax_layer(4, length), chip("1 KiB")).cost) == 4 * length * passes


def test_what_depends_only_on_a_rows_sum_is_done_once_a_row():
    root = Expr("sqrt", (Expr("row_sum", (Expr("mul", ("I", "I")),)),))
    layer = replace(softmax_layer(4, 100), body=Expr("mul", ("I", root)))
    assert best(layer, chip()).cost.vector_energy_pj == 400 * 3 * 0.5 + 4 * 3


def test_an_epilogue_pays_on_the_first_unit_and_parts_layers_that_differ_in_it():
    plain = builders.matrix_product("x", rows=8, columns=16, depth=4)
    fused = replace(plain, epilogue=(Statement("e", "Exp", Expr("exp", ("O",))),))
    first, second = solve_all([Request(plain, chip()), Request(fused, chip())], threads=1)
    assert second.cost.energy_pj - first.cost.energy_pj == pytest.approx(8 * 16 * 3)
    assert (second.cost.unit, second.cost.vector_cycles) == ("", 8 * 16 * 4 // 64)
    assert alike(plain, load_hardware("eyeriss")) == alike(fused, load_hardware("eyeriss"))


def test_tpu_v1_leaves_a_softmax_to_the_host_whose_operands_cannot_stay_on_the_chip():
    tpu, layer = load_hardware("tpu-v1"), softmax_layer(8, 128)
    assert can_do(tpu, {Operation.SIGMOID}) and not can_do(tpu, {Operation.SPECIAL})
    assert unit_for(builders.pooling("p", WINDOWS, channels=4), tpu) == "activation"
    assert {level.memory for level in best(layer, tpu).cost.levels} == {"host"}
    with pytest.raises(UserError, match="I cannot stay in unified_buffer"):
        best(layer, tpu, residence=Residence((("I", "unified_buffer"),)))


@pytest.mark.parametrize("name", ["tpu-v1", "tpu-v2"])
@pytest.mark.parametrize(
    "layer",
    [
        builders.pooling("pool", WINDOWS, channels=24),
        parse_einsum("O[m,k] = I[m,k] + W[k]", {"m": 50, "k": 30}, "add"),
        builders.convolution("depthwise", WINDOWS, filters=1, channels=1, groups=12),
    ],
    ids=lambda layer: layer.name,
)
def test_the_executor_agrees_and_the_mapping_survives_a_file(name, layer):
    hardware = load_hardware(name)
    mapping, cost = best(layer, hardware)[1:3]
    assert mapping.unit or mapping.packed == 12
    assert cost.macs == layer.macs
    assert check(layer, hardware, mapping).differences == ()
    assert mapping_from(MappingEntry.model_validate(mapping_to_dict(mapping, hardware))) == mapping


def test_packed_groups_give_the_same_values_once_the_weights_off_the_diagonal_are_zero():
    layer = builders.convolution("grouped", WINDOWS, filters=3, channels=2, groups=6, batch=2)
    packed, _ = placed(layer, load_hardware("tpu-v1"), packed=3)
    flat = {x: np.random.default_rng(0).normal(size=layer.operands[x].view.elements) for x in "WI"}
    apart, together = ({x: values.read(own.operands[x].view, flat[x]) for x in "WI"} for own in (layer, packed))
    together["W"] = together["W"] * np.eye(3)[None, :, :, None, None, None, None]
    expected = values.reduced(layer, apart, None)
    assert np.allclose(values.reduced(packed, together, None).reshape(expected.shape), expected)


def test_only_arrays_that_cannot_unroll_groups_pack_them():
    layer = builders.convolution("depthwise", WINDOWS, filters=1, channels=1, groups=96)
    assert [packings(layer, load_hardware(x)) for x in ("tpu-v1", "tpu-v2", "eyeriss")] == [(1, 24), (1, 12), (1,)]


def test_units_and_schedules_survive_a_file():
    for name in ("tpu-v1", "tpu-v2", "eyeriss"):
        assert hardware_from_dict(hardware_to_dict(load_hardware(name))) == load_hardware(name)
    assert (load_hardware("eyeriss").schedule, chip().schedule) == (Schedule.LAYERWISE, Schedule.FUSED)
    assert chip(area="2 mm2").area_mm2 == 2


@pytest.mark.parametrize(
    ("unit", "message"),
    [
        ({"memory": "sram"}, "works from sram, and needs a memory that holds I and O: buffer, dram"),
        ({"operations": {}}, "it does nothing"),
        ({"operations": {"specal": {"energy": "1 pJ"}}}, "Did you mean special"),
    ],
)
def test_a_unit_that_cannot_work_is_refused(unit, message):
    with pytest.raises(UserError, match=message):
        chip(**unit)
