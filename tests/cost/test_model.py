"""The cost model against sums done by hand and against plain enumeration."""

import itertools
from dataclasses import replace
from random import Random

import pytest
from generators import random_case
from samples import CHIP, PRODUCT, written

from tilewright.cost import Accesses, evaluate
from tilewright.cost.windows import Slide, count_fresh, count_tiled
from tilewright.errors import DoesNotFit, UserError
from tilewright.formats.hardware import load_hardware
from tilewright.mapping import Cut, Loop, Mapping
from tilewright.workload import parse_einsum
from tilewright.workload.windows import Block, Window

LAYER = parse_einsum(PRODUCT, {"m": 6, "k": 16, "c": 12})
MAPPING = Mapping(
    {"rows": (Loop("C", 4),), "columns": (Loop("K", 8),)},
    (Loop("M", 6), Loop("C", 3), Loop("K", 2)),
    {
        "W": {"registers": Cut(1), "dram": Cut(3)},
        "I": {"buffer": Cut(3), "dram": Cut(3)},
        "O": {"buffer": Cut(2, buffers=2), "dram": Cut(3)},
    },
)


@pytest.fixture
def chip(tmp_path):
    return load_hardware(written(tmp_path, CHIP))


def test_a_product_worked_by_hand(chip):
    cost = evaluate(LAYER, chip, MAPPING)
    levels = {(level.operand, level.memory): level for level in cost.levels}
    # Each weight is fetched once, and read once since it stays put under M.
    assert levels["W", "registers"].accesses == Accesses(read_down=192, write_from_above=192)
    assert levels["W", "dram"].energy_pj == pytest.approx(192 / 8 * 1300)
    # Four inputs a step fill half a word; the 72 come from DRAM in nine.
    assert levels["I", "buffer"].energy_pj == pytest.approx(36 * 8 + 9 * 10)
    # Eight 16-bit sums a step go up; they come down in two steps of three, and leave as 8-bit results.
    assert levels["O", "buffer"].accesses == Accesses(read_down=192, write_from_below=288, read_up=96)
    assert levels["O", "buffer"].energy_pj == pytest.approx(72 * 10 + 48 * 8 + 12 * 8)
    assert levels["O", "buffer"].held_bits == 2 * 48 * 16
    assert cost.mac_energy_pj == 1152 * 0.25
    assert cost.energy_pj == pytest.approx(288 + 192 + 378 + 1200 + (24 + 9 + 12) * 1300)
    assert (cost.compute_cycles, cost.spatial_stall_cycles) == (36, 0)
    assert cost.cycles == cost.compute_cycles + cost.temporal_stall_cycles


def test_counts_past_64_bits_are_exact(chip):
    size = 2**22 + 1
    layer = parse_einsum(PRODUCT, dict.fromkeys("mkc", size))
    cuts = {"W": {"registers": Cut(0), "dram": Cut(3)}} | {x: {"buffer": Cut(0), "dram": Cut(3)} for x in "IO"}
    cost = evaluate(layer, chip, Mapping({}, tuple(Loop(name, size) for name in "CMK"), cuts))
    assert cost.macs == cost.levels[1].accesses.read_down == size**3 > 2**64


def test_an_overflow_names_the_memory_and_its_tenants(chip):
    small = replace(
        chip, memories=tuple(replace(m, size_bits=1600) if m.name == "buffer" else m for m in chip.memories)
    )
    with pytest.raises(DoesNotFit, match=r"buffer holds 200 B; this mapping needs 264 B \(I 72 B, O 192 B\)"):
        evaluate(LAYER, small, MAPPING)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"temporal": (Loop("M", 5), Loop("C", 3), Loop("K", 2))}, "covers 5 of the 6 steps of M"),
        ({"spatial": {"rows": (Loop("C", 6),), "columns": (Loop("K", 8),)}}, "axis rows has 4 units"),
        ({"cuts": MAPPING.cuts | {"I": {"dram": Cut(3)}}}, "I may not bypass buffer"),
        ({"cuts": MAPPING.cuts | {"I": {"buffer": Cut(1), "dram": Cut(2)}}}, "end at all 3 loops"),
        ({"cuts": MAPPING.cuts | {"I": {"buffer": Cut(1, window=True), "dram": Cut(3)}}}, "cannot slide a window"),
    ],
)
def test_a_mapping_that_skips_work_or_hardware_is_refused(chip, change, message):
    with pytest.raises(UserError, match=message):
        evaluate(LAYER, chip, replace(MAPPING, **change))


def test_window_sums_equal_enumeration():
    rng = Random(0)
    for _ in range(2000):
        outputs, kernel, stride, spacing = rng.randint(1, 20), rng.randint(1, 7), rng.randint(1, 4), rng.randint(1, 4)
        offset, extent = rng.randint(-6, 2), rng.randint(1, 70)
        tile = Block(rng.randint(1, outputs + 1), rng.randint(1, kernel + 1))
        tiles = {}
        for output, tap in itertools.product(range(outputs), range(kernel)):
            if 0 <= (element := stride * output + spacing * tap + offset) < extent:
                tiles.setdefault((output // tile.outputs, tap // tile.taps), set()).add(element)
        window = Window(outputs, kernel, stride, spacing, offset, extent)
        assert count_tiled(window, tile) == (sum(map(len, tiles.values())), len(tiles))


def test_a_sliding_window_fetches_what_its_last_tile_lacked():
    def under(window, output, tap, length):
        outputs = range(output, min(output + length.outputs, window.outputs))
        taps = range(tap, min(tap + length.taps, window.kernel))
        elements = {window.offset + window.stride * o + window.spacing * f for o in outputs for f in taps}
        return elements & set(range(window.extent))

    rng = Random(0)
    for _ in range(1500):
        outputs, kernel, stride, spacing = rng.randint(1, 40), rng.randint(1, 9), rng.randint(1, 3), rng.randint(1, 3)
        extent = max(1, 1 + stride * (outputs - 1) + spacing * (kernel - 1) - rng.randint(0, 8))
        window = Window(outputs, kernel, stride, spacing, -rng.randint(0, 4), extent, touched=extent)
        tile = Block(rng.randint(1, 4), rng.randint(1, 3))
        step = Block(tile.outputs * rng.randint(1, 3), tile.taps * rng.randint(1, 2))
        slide = Slide(tile, tile, step, rng.random() < 0.4, rng.randint(2, 6), False)
        expected = 0
        for output, tap in itertools.product(range(0, outputs, tile.outputs), range(0, kernel, tile.taps)):
            last = (output, tap - step.taps) if slide.along_taps else (output - step.outputs, tap)
            follows = (tap // step.taps if slide.along_taps else output // step.outputs) % slide.run
            expected += len(under(window, output, tap, tile) - (under(window, *last, tile) if follows else set()))
        assert count_fresh(window, slide) == expected, (window, slide)


def test_a_window_over_billions_of_outputs_is_counted_in_closed_form():
    outputs, one = 4 * 10**9, Block(1, 5)
    window = Window(outputs, 5, 1, 1, 0, outputs + 4, touched=outputs + 4)
    assert count_fresh(window, Slide(one, one, one, False, 1000, False)) == outputs // 1000 * (5 + 999)


def test_merging_loops_changes_no_cost_and_leaves_none_to_merge():
    shortened = 0
    for seed in range(300):
        layer, hardware, mapping = random_case(seed)
        merged = mapping.merged()
        assert evaluate(layer, hardware, merged) == evaluate(layer, hardware, mapping), seed
        cuts = [cut for own in merged.cuts.values() for cut in own.values()]
        for place, (inner, outer) in enumerate(itertools.pairwise(merged.temporal), 1):
            assert inner.name != outer.name or any(place in (x.loops, x.loops + x.window) for x in cuts), seed
        shortened += len(merged.temporal) < len(mapping.temporal)
    assert shortened > 10


def test_time_exposed_on_the_limiting_port_is_counted_once(chip):
    """With single buffers and all else fast, the array and the DRAM take turns."""
    fast = (replace(m, ports=tuple(port._replace(rate=1e3) for port in m.ports)) for m in chip.memories[:-1])
    cuts = MAPPING.cuts | {"W": {"registers": Cut(3), "dram": Cut(3)}, "O": {"buffer": Cut(3), "dram": Cut(3)}}
    cost = evaluate(LAYER, replace(chip, memories=(*fast, chip.memories[-1])), replace(MAPPING, cuts=cuts))
    dram_cycles = (192 + 72 + 96) // 4
    assert cost.cycles == pytest.approx(dram_cycles + 36, abs=3)
