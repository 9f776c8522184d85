"""The advice of `map`, against editing the file and mapping again."""

import re
from random import Random

import pytest
from explore_cases import CONVOLUTION, PRODUCT, chain

import tilewright
from tilewright.explore.analysis.advice import advice
from tilewright.hardware import Schedule
from tilewright.report.limits import bottlenecks
from tilewright.search import Objective

PARTS = ("axis rows", "axis columns", "sram size", "sram bandwidth", "dram bandwidth")


def chip(sizes, doubled="", schedule="layerwise"):
    rows, columns, size, inner, outer = (x * (1 + (part == doubled)) for part, x in zip(PARTS, sizes, strict=True))
    shared = {"operands": ["W", "I", "O"], "serves": "all", "width": "64 bit"}
    return {
        "mac": {"energy": "1 pJ"},
        "schedule": schedule,
        "array": [
            {"name": "rows", "size": rows, "dataflow": "reduction"},
            {"name": "columns", "size": columns, "dataflow": "filters"},
        ],
        "memories": [
            {"name": "sram", "size": f"{size} B", "energy": "4 pJ", "rate": inner, **shared},
            {"name": "dram", "size": "unlimited", "energy": "200 pJ", "rate": outer, **shared},
        ],
    }


def test_the_quoted_gain_is_that_of_the_edited_file_and_nearly_the_largest():
    named = set()
    for seed in range(16):
        rng = Random(seed)
        sizes = [rng.choice(x) for x in ([2, 4, 16], [2, 8], [64, 4096], [0.25, 1, 8], [1 / 32, 1 / 4, 2])]
        layers = [(PRODUCT, "m=32,k=16,c=64"), (PRODUCT, "m=2,k=4,c=256"), (CONVOLUTION, "k=32,c=2,x=64,r=3")]
        einsum, size = rng.choice(layers)
        result = tilewright.map(einsum, chip(sizes), size=size)
        true = {x: 1 - tilewright.map(einsum, chip(sizes, x), size=size).cycles / result.cycles for x in PARTS}
        best, *_ = gains = advice(result, Objective.EDP, Schedule.LAYERWISE)
        assert [gain.cycles for gain in gains] == pytest.approx([true[gain.doubling.part] for gain in gains])
        assert best.cycles >= max(true.values()) - 0.02, (seed, true)
        named.add(best.doubling.part)
    assert named >= {"axis rows", "axis columns", "sram bandwidth", "dram bandwidth"}


def test_a_larger_buffer_is_planned_with_the_groups_that_it_allows():
    sizes = (16, 16, 512, 8, 1 / 32)
    before, after = (tilewright.map(chain(), chip(sizes, x, "resident")) for x in ("", "sram size"))
    assert after.groups and not before.groups
    assert f"Twice the size of sram would save {1 - after.cycles / before.cycles:.1%}" in " ".join(bottlenecks(before))


def test_idle_units_are_not_blamed_on_a_busy_port():
    """Four filters leave most columns idle, and the rows alone can take more of the work."""
    text = " ".join(bottlenecks(tilewright.map(PRODUCT, chip((8, 32, 8192, 8, 8)), size="m=64,k=4,c=64")))
    assert re.match(r"Twice the rows would save \d\d\.\d% of the cycles", text) and "is the limit" not in text


def test_pinned_loops_stay_pinned():
    pins = {"layers": {"default": {"spatial": {"rows": ["C 8"]}}}}
    result = tilewright.map(PRODUCT, chip((8, 32, 8192, 8, 8)), size="m=64,k=4,c=64", constraints=pins)
    assert "Twice the rows would" not in " ".join(bottlenecks(result))
