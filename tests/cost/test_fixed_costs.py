"""Start-up, latency, lost bandwidth, slow MACs and axes without multicast: by hand, in the model and the executor."""

import pytest
from samples import PRODUCT

from tilewright.commands.check import check
from tilewright.errors import UserError
from tilewright.formats.hardware import hardware_to_dict, load_hardware
from tilewright.mapping import Cut, Loop, Mapping
from tilewright.workload import parse_einsum

LAYER = parse_einsum(PRODUCT, {"m": 64, "k": 4, "c": 32})


def chip(top=(), axis=(), dram=(), mac=()):
    every = {"operands": ["W", "I", "O"], "serves": "all", "energy": "1 pJ"}
    return load_hardware(
        {
            "clock": "1 GHz",
            "mac": {"energy": "1 pJ", **dict(mac)},
            "array": [{"name": "lanes", "size": 4, **dict(axis)}],
            "memories": [
                {"name": "buffer", "size": "64 KiB", "width": "1 KiB", "rate": 1e4, **every},
                {"name": "dram", "size": "unlimited", "width": "4 B", **every, **dict(dram)},
            ],
            **dict(top),
        }
    )


def run(hardware, buffers=1):
    """Eight tiles of 256 inputs come from the DRAM, each in 64 cycles, and each feeds 256 steps."""
    cuts = {x: {"buffer": Cut(3), "dram": Cut(3)} for x in "WO"} | {"I": {"buffer": Cut(2, buffers), "dram": Cut(3)}}
    result = check(
        LAYER, hardware, Mapping({"lanes": (Loop("K", 4),)}, (Loop("C", 32), Loop("M", 8), Loop("M", 8)), cuts)
    )
    assert result.agrees
    return result


@pytest.mark.parametrize(
    ("change", "buffers", "more"),
    [
        ({"top": {"startup": "2 us"}}, 1, 2000),
        ({"mac": {"cycles": 3}}, 1, 2 * 2048),
        ({"dram": {"efficiency": "50%"}}, 1, (2048 + 128 + 256) // 4),
        ({"dram": {"latency": "100 ns"}}, 1, 8 * 100),
        ({"dram": {"latency": "100 cycles"}}, 2, 100),
    ],
)
def test_each_fixed_cost_adds_what_it_should(change, buffers, more):
    plain, changed = run(chip(), buffers), run(chip(**change), buffers)
    assert changed.execution.cycles - plain.execution.cycles == pytest.approx(more, abs=2)


def test_without_multicast_an_input_is_read_for_each_unit():
    def reads(hardware):
        return {x.operand: x.accesses.read_down for x in run(hardware).cost.levels if x.memory == "buffer"}

    shared = reads(chip())
    assert reads(chip(axis={"multicast": False})) == shared | {"I": 4 * shared["I"]}


@pytest.mark.parametrize(("counting", "held", "reads"), [("tilewright", 3, 6), ("timeloop", 3, 12), ("timeloop", 1, 6)])
def test_timeloop_multicasts_only_equal_windows(counting, held, reads):
    """Four outputs and three taps are unrolled. A column holds the three inputs of one output, or a unit holds one."""
    plain = {"width": "1 B", "energy": "1 pJ"}
    hardware = load_hardware(
        {
            "counting": counting,
            "mac": {"energy": "1 pJ"},
            "array": [{"name": "x", "size": 4}, {"name": "y", "size": 3}],
            "memories": [
                {"name": "near", "size": "16 B", "operands": ["I"], "serves": ["y"] if held == 3 else [], **plain},
                {"name": "far", "size": "unlimited", "operands": ["W", "I", "O"], "serves": "all", **plain},
            ],
        }
    )
    cuts = {"W": {"far": Cut(0)}, "I": {"near": Cut(0), "far": Cut(0)}, "O": {"far": Cut(0)}}
    mapping = Mapping({"x": (Loop("Q", 4),), "y": (Loop("S", 3),)}, (), cuts)
    result = check(parse_einsum("O[q] += W[s] * I[q + s]", {"q": 4, "s": 3}), hardware, mapping)
    assert result.agrees
    assert [x.accesses.read_down for x in result.cost.levels if x[:2] == ("I", "far")] == [reads]


def test_the_fixed_costs_are_saved_and_read_back():
    hardware = chip(
        {"startup": "1.5 ns"}, {"multicast": False}, {"latency": "60 ns", "efficiency": 0.85}, {"cycles": 2}
    )
    assert (hardware.startup_cycles, hardware.memories[-1].latency_cycles) == (2, 60)
    assert load_hardware(hardware_to_dict(hardware)) == hardware


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"top": {"startup": 500}}, "500 has no unit. Write a duration like 500 cycles or 2 us"),
        ({"top": {"startup": "-1 us"}}, "out of range"),
        ({"top": {"startup": "1 us", "clock": None}}, "needs a clock"),
        ({"dram": {"efficiency": 85}}, "85 is not above 0 and at most 100%"),
        ({"mac": {"cycles": 0.5}}, "cycles"),
        ({"axis": {"systolic": True, "multicast": False}}, "is systolic"),
    ],
)
def test_a_fixed_cost_that_makes_no_sense_is_refused(change, message):
    with pytest.raises(UserError, match=message):
        chip(**change)


def test_two_buffers_hide_a_latency_only_if_it_is_shorter_than_a_period():
    """A buffer is asked for, filled and used in 1000 + 64 + 256 cycles, and the two serve eight tiles."""
    result = run(chip(dram={"latency": "1000 cycles"}), 2)
    assert result.execution.cycles > 4 * (1000 + 64 + 256)
    assert result.cost.phases.steady == (7 * (1000 + 64) + 2048) / 2
