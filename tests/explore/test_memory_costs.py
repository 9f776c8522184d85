import itertools

import pytest

from tilewright.errors import UserError
from tilewright.formats.memory_costs import mac_costs, memory_costs
from tilewright.precision import Precision

KIB = 8 * 1024


@pytest.mark.parametrize(("kib", "expected"), [(8, (6.14, 7.88, 0.0263)), (128, (32.3, 26.1, 0.430))])
def test_the_table_has_cacti_s_figures(kib, expected):
    assert memory_costs(kib * KIB, 64, 45) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    ("low", "middle", "high"),
    [
        ((64 * KIB, 64, 45), (108 * KIB, 64, 45), (128 * KIB, 64, 45)),
        ((32 * KIB, 64, 45), (32 * KIB, 96, 45), (32 * KIB, 128, 45)),
        ((32 * KIB, 64, 22), (32 * KIB, 64, 28), (32 * KIB, 64, 32)),
    ],
)
def test_a_memory_between_two_of_the_table_costs_between_them(low, middle, high):
    assert all(a < b < c for a, b, c in zip(*(memory_costs(*x) for x in (low, middle, high)), strict=True))


def test_area_rises_with_size_at_every_node_and_width():
    for node, width in itertools.product((22, 28, 45, 90), (32, 100, 2048)):
        areas = [memory_costs(64 * width * 2**power, width, node).area_mm2 for power in range(12)]
        assert areas == sorted(areas)


def test_a_narrow_word_pays_for_32_bits():
    assert memory_costs(8 * KIB, 8, 45) == memory_costs(8 * KIB, 32, 45)


def test_a_register_file_is_flip_flops_and_a_comparator_for_each_word():
    assert memory_costs(16, 16, 40) == pytest.approx((16 * 0.009, 16 * 0.009, 16 * 5.98e-6), rel=1e-3)
    energy_pj = 8 * 0.009 + 16 * 4 / 32 * 0.02947
    assert memory_costs(128, 8, 40) == pytest.approx((energy_pj, energy_pj, (128 * 5.98 + 2 * 71) / 1e6), rel=1e-3)


def test_a_mac_has_its_sources_figures():
    assert mac_costs(Precision(32, 32, 32, 32), 45)[0] == pytest.approx(3.1 + 0.1)
    assert mac_costs(Precision(8, 8, 8, 16), 45)[0] == pytest.approx(0.2 + 0.05, rel=0.03)
    assert mac_costs(Precision(32, 32, 32, 32), 40)[1] == pytest.approx((6350 + 278) / 1e6)


@pytest.mark.parametrize(
    ("memory", "message"),
    [
        ((KIB, 64, 130), "CACTI holds from 22 to 90 nm, and the node is 130 nm"),
        ((64, 8, 7), "CACTI holds from 22 to 90 nm, and the node is 7 nm"),
        ((2**16 * KIB, 64, 45), "covers up to 32 MiB .* this is 64 MiB with 64 bit"),
        ((2**10 * KIB, 4096, 45), "words of up to 2048 bit"),
        ((8, 16, 45), "a word of 16 bit does not fit in 1 B"),
    ],
)
def test_what_cacti_does_not_cover_is_refused(memory, message):
    with pytest.raises(UserError, match=message):
        memory_costs(*memory)
