import itertools
from dataclasses import replace
from random import Random

import pytest

import tilewright
from tilewright.errors import UserError
from tilewright.formats.hardware import hardware_to_dict, load_hardware
from tilewright.hardware.technology import mac_costs, memory_costs
from tilewright.precision import Precision

KIB = 8 * 1024


@pytest.mark.parametrize(("kib", "expected"), [(8, (6.14, 7.88, 0.0263)), (128, (32.3, 26.1, 0.430))])
def test_the_table_has_cacti_s_figures(kib, expected):
    assert memory_costs(kib * KIB, 64, 45)[:3] == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    ("low", "middle", "high"),
    [
        ((64 * KIB, 64, 45), (108 * KIB, 64, 45), (128 * KIB, 64, 45)),
        ((32 * KIB, 64, 45), (32 * KIB, 96, 45), (32 * KIB, 128, 45)),
        ((32 * KIB, 64, 22), (32 * KIB, 64, 28), (32 * KIB, 64, 32)),
    ],
)
def test_a_memory_between_two_of_the_table_costs_between_them(low, middle, high):
    assert all(a < b < c for a, b, c in zip(*(memory_costs(*x)[:3] for x in (low, middle, high)), strict=True))


def test_area_rises_with_size_at_every_node_and_width():
    for node, width in itertools.product((5, 12, 22, 28, 45, 90), (32, 100, 2048)):
        areas = [memory_costs(64 * width * 2**power, width, node).area_mm2 for power in range(12)]
        assert areas == sorted(areas)


def test_a_narrow_word_pays_for_32_bits():
    assert memory_costs(8 * KIB, 8, 45) == memory_costs(8 * KIB, 32, 45)


def test_a_register_file_is_flip_flops_and_a_comparator_for_each_word():
    assert memory_costs(16, 16, 40) == pytest.approx((16 * 0.009, 16 * 0.009, 16 * 5.98e-6, 16 * 7.4e-5), rel=1e-3)
    energy_pj = 8 * 0.009 + 16 * 4 / 32 * 0.02947
    assert memory_costs(128, 8, 40)[:3] == pytest.approx((energy_pj, energy_pj, (128 * 5.98 + 2 * 71) / 1e6), rel=1e-3)


def test_a_mac_has_its_sources_figures():
    assert mac_costs(Precision(32, 32, 32, 32), 45)[0] == pytest.approx(3.1 + 0.1)
    assert mac_costs(Precision(8, 8, 8, 16), 45)[0] == pytest.approx(0.2 + 0.05, rel=0.03)
    assert mac_costs(Precision(32, 32, 32, 32), 40)[1] == pytest.approx((6350 + 278) / 1e6)


@pytest.mark.parametrize(
    ("memory", "message"),
    [
        ((KIB, 64, 130), "estimated from 5 to 90 nm, and the node is 130 nm"),
        ((64, 8, 3), "estimated from 5 to 90 nm, and the node is 3 nm"),
        ((2**16 * KIB, 64, 45), "covers up to 32 MiB .* this is 64 MiB with 64 bit"),
        ((2**10 * KIB, 4096, 45), "words of up to 2048 bit"),
        ((8, 16, 45), "a word of 16 bit does not fit in 1 B"),
    ],
)
def test_what_cacti_does_not_cover_is_refused(memory, message):
    with pytest.raises(UserError, match=message):
        memory_costs(*memory)


def test_every_step_to_a_smaller_node_saves_energy_and_area():
    nodes, bits = (90, 65, 45, 28, 22, 21.9, 16, 12, 10, 7, 6, 5), Precision(8, 8, 8, 16)
    figures = [(*memory_costs(64 * KIB, 64, x)[:3], *memory_costs(64, 8, x), *mac_costs(bits, x)) for x in nodes]
    assert all(list(column) == sorted(set(column), reverse=True) for column in zip(*figures, strict=True))
    assert figures[5] == pytest.approx(figures[4], rel=0.02)


def test_sram_shrinks_with_its_cell_and_less_than_logic():
    sram, logic = (
        [costs(node).area_mm2 for node in (22, 5)]
        for costs in (lambda x: memory_costs(1024 * KIB, 64, x), lambda x: mac_costs(Precision(8, 8, 8, 16), x))
    )
    assert sram[1] / sram[0] == pytest.approx(0.021 / 0.092, rel=2e-3)
    assert logic[1] / logic[0] < 0.6 * sram[1] / sram[0]


def test_two_ports_cost_about_what_zigzag_s_own_cacti_run_gives():
    assert memory_costs(2048 * KIB, 2048, 22, ports=2)[:3] == pytest.approx((867, 1171, 6.04), rel=0.12)


def test_more_ports_never_cost_less_and_always_take_more_area():
    for power, width, node in itertools.product(range(3, 15), (8, 100, 2048), (7, 45)):
        costs = [memory_costs(width * 2**power, width, node, ports) for ports in (1, 2, 3, 4, 6)]
        assert all(list(column) == sorted(column) for column in zip(*costs, strict=True))
        assert costs[-1].area_mm2 > costs[1].area_mm2 >= costs[0].area_mm2


PRODUCT, SIZE = "O[m,k] += I[m,c] * W[c,k]", "m=8,k=8,c=8"


def chip(buffer=(), **changes):
    shared = {"operands": ["W", "I", "O"], "serves": "all", "width": "64 bit"}
    memories = [
        {"name": "buffer", "size": "32 KiB", **shared, **dict(buffer)},
        {"name": "dram", "size": "unlimited", "energy": "100 pJ", **shared},
    ]
    return {"node": "45 nm", "clock": "1 MHz", "array": [{"name": "rows", "size": 4}], "memories": memories} | changes


def test_an_estimated_mac_follows_the_widths_in_use_and_a_given_one_does_not():
    wide = tilewright.map(PRODUCT, chip(), size=SIZE, bits=32)
    assert wide.layers[0].cost.mac_energy_pj == pytest.approx(512 * (3.1 + 2 * 0.1))
    assert wide.hardware.area_mm2 == load_hardware(chip(bits=32)).area_mm2
    given = tilewright.map(PRODUCT, chip(mac={"energy": "1 pJ", "area": "1 mm2"}), size=SIZE, bits=32)
    assert (given.layers[0].cost.mac_energy_pj, given.hardware.mac_area_mm2) == (512, 1)


def test_a_written_file_keeps_estimates_open_and_all_else_as_it_was():
    rng, written = Random(0), set()

    def some(**keys):
        return {key: value for key, value in keys.items() if rng.random() < 0.4}

    for _ in range(200):
        static = {"area": rng.choice([0, "1 mm2"]), "leakage": rng.choice([0, "2 mW"])}
        buffer = some(read_energy="1 pJ", write_energy="2 pJ", node="7 nm", banks=2, ports="shared", **static)
        unit = {"name": "v", "lanes": 4, "memory": "buffer"} | some(
            operations={"special": {"energy": "1 pJ"}}, **static
        )
        hardware = load_hardware(
            chip(buffer, mac=some(energy="1 pJ", **static), vector_units=[unit], **some(leakage="1 W"))
        )
        file = hardware_to_dict(hardware)
        assert load_hardware(file) == hardware
        costs = {"read_energy", "write_energy", "area"}
        assert costs & file["memories"][0].keys() == costs & buffer.keys()
        written.add(len(costs & buffer.keys()))
    assert written == {0, 1, 2, 3}


def test_a_cost_that_was_changed_in_python_is_written():
    hardware = load_hardware(chip())
    changed = replace(hardware, mac_pj=9.0, memories=(replace(hardware.memories[0], read_pj=1.0), hardware.memories[1]))
    assert load_hardware(hardware_to_dict(changed)) == changed


def test_power_is_dynamic_energy_over_time_and_all_leakage():
    hardware = load_hardware(chip({"leakage": "3 mW"}, mac={"leakage": "500 uW"}, leakage="0.005 W"))
    assert hardware.leakage_mw == pytest.approx(3 + 4 * 0.5 + 5)
    # A millijoule in a tenth of a second.
    assert hardware.power(1e9, 100_000) == hardware.power(1e9, 100_000, rate=30) == pytest.approx((0.02, 1e9, 10))
    assert hardware.power(1e9, 100_000, rate=2) == pytest.approx((0.012, 5e9, 2))
    assert replace(hardware, clock_hz=None).power(1e9, 100_000) is None


def test_leakage_is_estimated_only_along_with_area():
    assert load_hardware(chip()).leakage_mw > 0
    assert load_hardware(chip({"area": "1 mm2"}, mac={"area": "1 um2"})).leakage_mw == 0
