"""Off-chip traffic against figures worked out by hand: of fused plans, and along the curve over buffer sizes."""

import itertools
from pathlib import Path

import pytest
import yaml

import tilewright
from tilewright.errors import UserError
from tilewright.hardware import Schedule
from tilewright.plan.curve import Point, Traffic
from tilewright.report import plans
from tilewright.report.html import plans as pages
from tilewright.search.planner.curve import _tightened

CASES = Path(__file__).with_name("cases")
CONVOLUTIONS, SMALL = CASES / "two-convolutions.yaml", CASES / "500-bytes.yaml"
WEIGHTS, INPUT, BETWEEN, RESULT = 2 * 3 * 8 * 8, 68 * 8, 66 * 8, 64 * 8


def small_chip(size_bytes, **buffer):
    content = yaml.safe_load(SMALL.read_text())
    content["memories"][0] |= {"size": f"{size_bytes} B", **buffer}
    return content


def columns(result):
    points = result.to_dict()["curve"]["points"]
    return {str(x): {point["size_bytes"]: point[x] and point[x]["offchip_bytes"] for point in points} for x in Schedule}


@pytest.fixture(scope="module")
def traced():
    return tilewright.map(CONVOLUTIONS, SMALL, curve=True)


@pytest.mark.parametrize(
    ("workload", "least_bytes"),
    [(CASES / "upscaler.onnx", 2.60e6), (CASES / "attention.onnx", 12.58e6), ("mobilenetv2", 3.62e6)],
)
def test_an_edge_npu_moves_little_more_than_weights_inputs_and_results(workload, least_bytes):
    result = tilewright.map(workload, CASES / "npu.yaml", objective="energy", threads=1)
    assert least_bytes <= result.offchip_bits / 8 <= 1.1 * least_bytes


def test_the_curve_of_two_convolutions(traced):
    least, found = WEIGHTS + INPUT + RESULT, columns(traced)
    assert traced.curve.least_bits == 8 * least == 8 * 1440
    assert list(found["fused"]) == [128, 256, 500, 512, 1024]
    assert found["fused"][256] > found["fused"][500] == found["fused"][1024] == least
    # The tensor between the layers is written and read, until it fits whole beside one layer's weights.
    assert found["layerwise"][1024] == least + 2 * BETWEEN
    assert found["resident"][512] == found["layerwise"][512] and found["resident"][1024] == least
    assert not any(x.gap for point in traced.curve.points[2:] for x in point.traffic.values())


def test_fusion_reaches_the_least_where_the_weights_and_line_buffers_fit():
    assert columns(tilewright.map(CONVOLUTIONS, small_chip(480), curve=True))["fused"][480] == 1440
    assert columns(tilewright.map(CONVOLUTIONS, small_chip(WEIGHTS), curve=True))["fused"][WEIGHTS] > 1440


def test_each_point_is_what_map_finds_where_only_traffic_costs_energy(traced):
    for (schedule, own), flag in zip(columns(traced).items(), ("layerwise", "resident", "fuse"), strict=True):
        for size, moved in own.items():
            plan = tilewright.map(CONVOLUTIONS, small_chip(size), objective="energy", **{flag: True})
            assert plan.offchip_bits == 8 * moved, (schedule, size)


def test_energies_and_ports_do_not_move_the_curve(traced):
    dear = small_chip(500, energy="90 pJ", width="4 B") | {"mac": {"energy": "3 pJ"}}
    assert tilewright.map(CONVOLUTIONS, dear, objective="latency", curve=True).curve == traced.curve


def test_a_product_needs_its_smallest_operand_and_a_little_more():
    result = tilewright.map("O[m,k] += I[m,c] * W[c,k]", SMALL, size={"m": 64, "c": 8, "k": 8}, curve=True)
    found = columns(result)
    assert found["layerwise"] == found["resident"] == found["fused"]
    assert found["fused"][64] > found["fused"][128] == 2 * 64 * 8 + 8 * 8


def test_of_the_sizes_that_gain_nothing_only_the_chips_own_is_shown():
    assert list(columns(tilewright.map(CONVOLUTIONS, small_chip(2**20), curve=True))["fused"])[-3:] == [
        512,
        1024,
        2**20,
    ]


def test_plans_carry_over_to_more_room_and_bounds_to_less():
    apart, _, fused = Schedule
    small, large = _tightened(
        [Point(8, {apart: Traffic(90, 10), fused: Traffic(50, 10)}), Point(16, {apart: Traffic(95, 80)})]
    )
    assert [x.bits for x in large.traffic.values()] == [90, 90, 50]
    assert small.traffic[apart] == Traffic(90, 80) and small.traffic[fused] == Traffic(50, 10)


def test_no_curve_rises(traced):
    rows = [[x.bits for x in point.traffic.values()] for point in traced.curve.points]
    assert all(x >= y for line in (*rows, *zip(*rows, strict=True)) for x, y in itertools.pairwise(line))


def test_the_terminal_and_the_page_show_the_curve(traced, run):
    code, out, _ = run("map", CONVOLUTIONS, "--arch", SMALL, "--curve")
    row = next(line for line in out.splitlines() if "(now)" in line)
    assert code == 0 and " ".join(row.split()) == "500 B (now) 2.47 KiB 2.47 KiB 1.41 KiB 1.41 KiB"
    section = next(x for x in pages.page(traced).blocks if getattr(x, "title", "").startswith("Least traffic"))
    chart = section.blocks[0].blocks[0]
    assert chart.figure["data"][-1]["y"] == [8 * x for x in columns(traced)["fused"].values()]
    assert "curve" not in plans.to_json(tilewright.map(CONVOLUTIONS, SMALL))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"even": True}, "--even"),
        ({"search": "reuse"}, "--search reuse"),
        ({"chips": 2}, "several chips"),
        ({"constraints": {"format": 2, "fuse": [{"layers": ["first", "second"]}]}}, "pin a group"),
    ],
)
def test_what_cannot_go_with_a_curve_is_named(options, named):
    with pytest.raises(UserError, match=named):
        tilewright.map(CONVOLUTIONS, SMALL, curve=True, **options)


def test_a_chip_without_a_buffer_has_no_curve():
    chip = small_chip(500)
    with pytest.raises(UserError, match="resizes the buffer that all units share"):
        tilewright.map(CONVOLUTIONS, chip | {"memories": chip["memories"][1:]}, curve=True)
