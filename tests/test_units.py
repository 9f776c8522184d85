import random

import pytest

from tilewright import UserError, units


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.parse_size, "108 KiB", 884_736),
        (units.parse_size, "64kB", 512_000),
        (units.parse_size, "64 KB", 512_000),
        (units.parse_size, "1e3 B", 8_000),
        (units.parse_size, "0.5 MiB", 4_194_304),
        (units.parse_size, " 16\u00a0bits ", 16),
        (units.parse_size, "2 Mbit", 2_000_000),
        (units.parse_energy, "6 pJ", 6),
        (units.parse_energy, "1.3nJ", 1300),
        (units.parse_energy, "40 fJ", 0.04),
        (units.parse_energy, "2 µJ", 2e6),
        (units.parse_energy, 0, 0),
        (units.parse_area, "2 mm2", 2),
        (units.parse_area, "2mm²", 2),
        (units.parse_area, "282 μm^2", 0.000282),
        (units.parse_frequency, "0.7 GHz", 7e8),
        (units.parse_node, "45nm", 45),
        (units.parse_time, "2 min", 120),
        (units.parse_bandwidth, "34 GB/s", (272e9, False)),
        (units.parse_bandwidth, "8 B / cycle", (64, True)),
        (units.parse_count, "1e3", 1000),
        (units.parse_count, 1000.0, 1000),
        (units.parse_count, 2**63 + 1, 2**63 + 1),
    ],
)
def test_reads_quantities_as_people_write_them(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (units.parse_size, 1024, "1024 has no unit. Write a size like 108 KiB"),
        (units.parse_size, "64 kb", "kb is unknown"),
        (units.parse_size, "6 pJ", "pJ is unknown"),
        (units.parse_size, "1,024 B", "without commas"),
        (units.parse_size, "0.1 B", "not a whole number of bits"),
        (units.parse_energy, "nan pJ", "is not an energy"),
        (units.parse_energy, "1e999999999 pJ", "is not an energy"),
        (units.parse_count, "1__0", "is not a whole number"),
        (units.parse_count, "1.000", "1.000 has two readings"),
        (units.parse_count, "12.288", "12.288 has two readings"),
        (units.parse_count, 1.5, "is not a whole number"),
        (units.parse_count, True, "is not a whole number"),
    ],
)
def test_refuses_what_it_would_have_to_guess(parse, text, message):
    with pytest.raises(UserError, match=message):
        parse(text)


def test_exact_text_parses_to_the_same_value():
    rng = random.Random(0)
    for _ in range(300):
        value = rng.random() * 10 ** rng.randint(-12, 12)
        bits = rng.randint(1, 999) << rng.randint(0, 45)
        assert units.parse_size(units.format_size(bits, exact=True)) == bits
        assert units.parse_energy(units.format_energy(value, exact=True)) == value
        assert units.parse_area(units.format_area(value, exact=True)) == value
        assert units.parse_frequency(units.format_frequency(value, exact=True)) == value


def test_prints_three_figures_with_a_unit():
    assert units.format_size(884_736) == "108 KiB"
    assert units.format_size(12) == "12 bit"
    assert units.format_size(8_000) == "1,000 B"
    assert units.format_energy(1.8604e9) == "1.86 mJ"
    assert units.format_energy(999.9) == "1 nJ"
    assert units.format_energy(0) == "0 pJ"
    assert units.format_time(18e-6) == "18 µs"
    assert units.format_area(0.000282) == "282 µm²"
    assert units.format_count(1_814_073_344, "MAC") == "1.81 GMAC"
    assert units.format_count(12) == "12"
