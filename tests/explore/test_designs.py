import itertools
import math
from dataclasses import replace
from random import Random

import pytest
from explore_cases import random_space, small_space

from tilewright.errors import UserError
from tilewright.explore.designs.generation import NoDesign, generate
from tilewright.explore.designs.hierarchies import count_stacks, stacks
from tilewright.explore.designs.places import Place, place_of
from tilewright.formats.hardware import hardware_to_dict, load_hardware
from tilewright.formats.space import load_space

GROUPS = [group for size in (1, 2, 3) for group in itertools.combinations("WIO", size)]


def every_set_of_memories(pool, space):
    """Each operand picks its parts; those that picked the same part then share it in every possible way."""
    bits = {"W": space.bits.W, "I": space.bits.I, "O": space.bits.partial}
    picks = [
        parts
        for count in range(pool.least_levels, pool.most_levels + 1)
        for parts in itertools.permutations(pool.parts, count)
        if all(a.size_bits < b.size_bits >= space.size_ratio * a.size_bits for a, b in itertools.pairwise(parts))
    ]
    for picked in itertools.product(picks, repeat=3):
        users = {
            part: sorted(x for x, parts in zip("WIO", picked, strict=True) if part in parts) for part in pool.parts
        }
        ways = [
            [
                [(part, group) for group in groups]
                for count in range(4)
                for groups in itertools.combinations(GROUPS, count)
                if sorted(itertools.chain(*groups)) == operands
                and all(sum(map(bits.get, group)) <= part.size_bits for group in groups)
            ]
            for part, operands in users.items()
        ]
        for chosen in itertools.product(*ways):
            yield frozenset(itertools.chain(*chosen)), picked


def brute_force(space, budget_mm2):
    inner, outer = (list(every_set_of_memories(pool, space)) for pool in (space.in_pe, space.outside_pe))
    for array, (in_pe, below), (outside, above) in itertools.product(space.arrays, inner, outer):
        units = math.prod(axis.size for axis in array)
        area = units * (space.mac_area_mm2 + sum(x.area_mm2 for x, _ in in_pe)) + sum(x.area_mm2 for x, _ in outside)
        pairs = [(low[-1], high[0]) for low, high in zip(below, above, strict=True) if low and high]
        even = len(set(map(len, below))) == len(set(map(len, above))) == 1
        if (
            space.least_share * budget_mm2 <= area <= budget_mm2
            and all(high.size_bits >= space.size_ratio * units * low.size_bits for low, high in pairs)
            and space.hierarchies in ("all", "even" if even else "uneven")
        ):
            yield array, in_pe, outside


@pytest.mark.parametrize("seed", range(12))
def test_the_generator_makes_each_valid_design_once(seed):
    rng = Random(seed)
    space = load_space(random_space(rng))
    areas = generate(space, 1).areas_mm2
    budget_mm2 = areas[len(areas) * 2 // 3] + 1e-9
    space = replace(space, least_share=seed % 2 * 0.75, hierarchies=("all", "even", "uneven")[seed % 3])
    if not (expected := set(brute_force(space, budget_mm2))):
        with pytest.raises(NoDesign):
            generate(space, budget_mm2)
        return
    designs = generate(space, budget_mm2)
    made = [
        (space.arrays[array], *(frozenset(level[:2] for level in x) for x in (designs.inner[pe], designs.outer[chip])))
        for array, pe, chip, _ in designs.choices
    ]
    assert len(set(made)) == len(made)
    assert set(made) == expected
    assert list(designs.areas_mm2) == sorted(designs.areas_mm2)
    for number in rng.choices(range(len(designs)), k=5):
        hardware = designs.hardware(number)
        assert hardware.area_mm2 == pytest.approx(designs.areas_mm2[number])
        assert load_hardware(hardware_to_dict(hardware)) == hardware


@pytest.mark.parametrize("levels", [0, 1, 2, 3, [1, 2], [2, 3]])
def test_stacks_are_counted_without_being_made(levels):
    pool = {"outside_pe": {"size": ["3 B", "6 B", "16 B"], "width": "8 bit"}}
    space = load_space(small_space(pool=pool, rules={"levels_outside_pe": levels, "size_ratio": 2.5}))
    assert count_stacks(space, in_pe=False) == len(list(stacks(space, in_pe=False)))


def test_area_counts_every_instance_and_the_macs():
    memory = {"width": "16 bit", "energy": "1 pJ"}
    pool = {
        "in_pe": memory | {"size": "4 B", "area": "10 um2"},
        "outside_pe": memory | {"size": "1 KiB", "area": "1 mm2"},
    }
    rules = {"levels_in_pe": [1, 1], "levels_outside_pe": [1, 1], "banks": 4}
    space = small_space(arrays="4x3", pool=pool, rules=rules, mac={"energy": "1 pJ", "area": "100 um2"})
    designs = generate(load_space(space), 100)
    assert designs.areas_mm2[[0, -1]] == pytest.approx([12 * 110e-6 + 4, 12 * 130e-6 + 12])
    buffer = designs.hardware(0).memory("buffer_WIO_4KiB")
    assert (buffer.ports[0].width_bits, buffer.ports[0].word_bits, buffer.read_pj) == (64, 16, 4)


def test_edge_has_ten_thousand_designs_under_two_square_millimetres():
    assert len(generate(load_space("edge"), 2)) >= 10_000


def test_a_budget_that_nothing_fits_names_a_budget_that_works():
    space = load_space(small_space())
    with pytest.raises(UserError, match=r"Nothing in small fits 0\.001 mm²: its smallest design takes 0\.00377 mm²"):
        generate(space, 0.001)
    assert generate(space, 0.00377).areas_mm2 == pytest.approx([4 * 678.2e-6 + 1055e-6])


def test_a_budget_that_no_design_fills_names_the_rule():
    with pytest.raises(UserError, match=r"No design of small uses 75\.0% or more of 1 mm²\. Lower least_share"):
        generate(load_space(small_space(rules={"least_share": "75%"})), 1)


def test_rules_that_nothing_keeps_are_refused():
    with pytest.raises(UserError, match="No hierarchy keeps the rules"):
        generate(load_space(small_space(rules={"levels_outside_pe": [2, 2]})), 1)


def test_too_many_hierarchies_are_refused_with_their_count():
    pool = {"outside_pe": {"size": [f"{kib} KiB" for kib in range(1, 51)], "width": "64 bit"}}
    with pytest.raises(UserError, match=rf"{50**3 + 3 * 50**2 + 50:,} hierarchies outside the PE .* pool > outside_pe"):
        generate(load_space(small_space(pool=pool)), 100)


def test_too_many_designs_are_refused_with_their_count():
    pool = {
        "in_pe": {"size": [f"{size} B" for size in range(4, 14)], "width": "8 bit"},
        "outside_pe": {"size": "8 KiB", "width": [f"{bits} bit" for bits in range(32, 42)]},
    }
    count = 2 * (10**3 + 3 * 10**2 + 10) ** 2
    with pytest.raises(UserError, match=rf"has {count:,} designs .* limit is 2,000,000\. List fewer arrays"):
        generate(load_space(small_space(pool=pool, rules={"levels_in_pe": [1, 1], "levels_outside_pe": [1, 1]})), 100)


def test_every_operands_outermost_memory_is_off_the_chip():
    tpu = load_hardware("tpu-v1")
    assert {memory.name for memory in tpu.memories if place_of(tpu, memory) is Place.DRAM} == {"weight_dram", "host"}
