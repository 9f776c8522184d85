"""Loop information against ZigZag's published rules, worked by hand."""

import json
import math
from dataclasses import replace
from itertools import product

import pytest
from generators import random_case

from tilewright.cost.loop_info import Bandwidth, loop_info
from tilewright.formats.hardware import load_hardware
from tilewright.hardware import Flow, Port
from tilewright.mapping import Cut, Loop, Mapping
from tilewright.report import loop_info as view
from tilewright.workload import parse_einsum


def row_stationary(weight_buffers=1):
    layer = parse_einsum("O[k,p] += W[k,c,r] * I[c,p+r]", {"k": 8, "c": 6, "p": 20, "r": 3})
    spatial = {"rows": (Loop("R", 3),), "columns": (Loop("P", 5),)}
    temporal = (Loop("K", 4), Loop("C", 6), Loop("P", 4), Loop("K", 2))
    cuts = {
        "W": {"weight_spad": Cut(2, weight_buffers), "dram": Cut(4)},
        "I": {"input_spad": Cut(2), "buffer": Cut(3), "dram": Cut(4)},
        "O": {"psum_spad": Cut(1), "buffer": Cut(3), "dram": Cut(4)},
    }
    return loop_info(layer, load_hardware("eyeriss"), Mapping(spatial, temporal, cuts))


def test_relevance():
    operands = row_stationary().operands
    assert operands["W"].relevance == {"K": "r", "P": "ir", "C": "r", "R": "r"}
    assert operands["I"].relevance == {"K": "ir", "P": "pr", "C": "r", "R": "pr"}


def test_weights_stay_in_the_scratchpad_while_the_positions_run():
    units, spad, dram = row_stationary().operands["W"].levels
    assert (units.memory, spad.memory, dram.memory) == (None, "weight_spad", "dram")
    assert spad.temporal == (Loop("K", 4), Loop("C", 6), Loop("P", 4))
    assert (spad.data_per_unit, spad.data_in_all_units, spad.roof) == (24, 72, 224 // 24)
    assert (spad.macs_served, spad.turnaround_cycles) == (96 * 15, 96)
    assert (spad.temporal_reuse, spad.spatial_reuse) == (4, 5)
    assert (spad.total_units, spad.unique_units, spad.duplicate_units) == (15, 3, 5)
    assert spad.accesses == (2880, 0, 0, 144 * 5)


def test_inputs_are_shared_along_diagonals():
    units, spad, buffer, _ = row_stationary().operands["I"].levels
    assert units.temporal_reuse == 4
    assert (spad.total_units, spad.unique_units, spad.data_in_all_units) == (15, 3 + 5 - 1, 6 * 7)
    assert spad.spatial_reuse == pytest.approx(15 / 7)
    assert buffer.data_per_unit == 6 * 22


def test_one_buffer_needs_its_bandwidth_times_the_irrelevant_loops_on_top():
    single, double = (row_stationary(buffers).operands["W"].levels[1].bandwidths for buffers in (1, 2))
    assert double == (Bandwidth("weight_spad", 24 * 16 / 96, 16), Bandwidth("dram", 72 * 16 / 96, pytest.approx(19.2)))
    assert [x.required for x in single] == [4 * x.required for x in double]


@pytest.mark.parametrize(
    ("ports", "required", "actual"),
    [
        ([("both", 64, Flow)], (12 + 8) * 16 / 12, 64),
        ([("up", 64, [Flow.WRITE_FROM_BELOW]), ("down", 64, [Flow.READ_DOWN])], 12 * 16 / 12, 64),
        ([("up", 64, [Flow.WRITE_FROM_BELOW]), ("down", 8, [Flow.READ_DOWN])], 8 * 16 / 12, 8),
    ],
)
def test_partial_sums_need_bandwidth_on_their_way_back_too(ports, required, actual):
    """In 12 steps, 12 sums go up and 8 come back."""
    layer, chip = parse_einsum("O[m] += I[m,c] * W[c]", {"m": 4, "c": 3}), load_hardware("eyeriss")
    ports = tuple(Port(name, width, 8, frozenset(product("WIO", flows))) for name, width, flows in ports)
    chip = replace(chip, memories=(chip.memories[2], replace(chip.memories[-1], ports=ports)))
    home = {"dram": Cut(3)}
    cuts = {"W": home, "I": home, "O": {"psum_spad": Cut(1, 2)} | home}
    info = loop_info(layer, chip, Mapping({}, (Loop("M", 2), Loop("M", 2), Loop("C", 3)), cuts))
    assert info.operands["O"].levels[1].bandwidths[1] == ("dram", pytest.approx(required), actual)


def test_the_levels_share_out_all_loops_and_all_reuse():
    for seed in range(200):
        layer, hardware, mapping = random_case(seed)
        info = loop_info(layer, hardware, mapping)
        json.dumps(view.to_dict(info), allow_nan=False)
        for name, operand in info.operands.items():
            levels = operand.levels
            assert sum((level.temporal for level in levels), ()) == info.temporal, seed
            assert levels[-1].macs_served == layer.iterations
            assert levels[0].total_units == math.prod(loop.size for level in levels for loop in level.spatial)
            reuse = math.prod(level.temporal_reuse * level.spatial_reuse for level in levels)
            assert reuse == pytest.approx(layer.iterations / layer.elements(name))


def test_the_nest_has_a_column_for_each_operand():
    assert view.memory_centric_nest(row_stationary()).splitlines()[2:-1] == [
        "[dram]         [dram]        [dram]",
        "               [buffer]",
        "  K 2 r          K 2 ir        K 2 r",
        "[weight_spad]                [buffer]",
        "  Ru 3 r",
        "  Pu 5 ir",
        "  P 4 ir         P 4 pr        P 4 r",
        "               [input_spad]  [psum_spad]",
        "                 Ru 3 pr       Ru 3 ir",
        "                 Pu 5 pr       Pu 5 r",
        "  C 6 r          C 6 r         C 6 ir",
        "               [MAC units]",
        "  K 4 r          K 4 ir        K 4 r",
        "[MAC units]                  [MAC units]",
    ]


def test_the_table_marks_a_port_that_is_too_slow():
    weights = view.operand_tables(row_stationary())[0]
    assert weights.splitlines()[-1].split()[-5:] == ["48", "of", "19.2", "!", "-"]
