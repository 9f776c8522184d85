import json
import random
from dataclasses import replace

import pytest
import yaml
from samples import CHIP, ZIGZAG_CHIP, written

import tilewright
from tilewright import UserError
from tilewright.formats.documents import dump_yaml
from tilewright.formats.hardware import hardware_to_dict, load_hardware
from tilewright.formats.presets import presets
from tilewright.hardware import COUNTINGS, Axis, Counting, Flow, Hardware, Memory, Port, Unroll
from tilewright.hardware.technology import mac_costs, memory_costs
from tilewright.hardware.validity import flows_of
from tilewright.precision import Precision

EVERYTHING = frozenset((operand, flow) for operand in "WIO" for flow in flows_of(operand))


def edited(tmp_path, text, old, new):
    assert old in text
    return load_hardware(written(tmp_path, text.replace(old, new, 1)))


def test_a_short_file_means_what_the_manual_says(tmp_path):
    reads = frozenset(way for way in EVERYTHING if way[1].reads)
    weights = (
        Port("read", 8, 8, frozenset({("W", Flow.READ_DOWN)})),
        Port("write", 8, 8, frozenset({("W", Flow.WRITE_FROM_ABOVE)})),
    )
    buffer = Port("read", 64, 64, reads), Port("write", 64, 64, EVERYTHING - reads)
    both = ("rows", "columns")
    assert load_hardware(written(tmp_path, CHIP)) == Hardware(
        "chip",
        (Axis("rows", 4), Axis("columns", 8)),
        (
            Memory("registers", 128, ("W",), (), weights, 0.5, 0.5),
            Memory("buffer", 32768, ("W", "I", "O"), both, buffer, 8, 10, 0.02, bypass=("W",)),
            Memory("dram", None, ("W", "I", "O"), both, (Port("port", 64, 64, EVERYTHING, 0.5),), 1300, 1300),
        ),
        mac_pj=0.25,
        clock_hz=5e8,
    )


def random_accelerator(rng):
    def maybe(*choices):
        return rng.choice(choices)

    def memory(name, operands, serves):
        ways = [(operand, flow) for operand in operands for flow in flows_of(operand)]
        owner = {way: rng.randrange(3) for way in ways}
        ports = tuple(
            Port(
                f"p{n}",
                maybe(16, 24),
                maybe(8, 16),
                frozenset(x for x in ways if owner[x] == n),
                maybe(1, rng.random()),
            )
            for n in range(3)
        )
        return Memory(
            *(name, maybe(None, rng.randint(1, 2**40)), operands, serves, ports),
            *(rng.random(), maybe(0, rng.random()), maybe(0, rng.random() / 1e6)),
            *(maybe((), operands[:1]), maybe(None, 1, 4), maybe("none", "time", "neighbours")),
            *(maybe(True, False), maybe(True, False)),
        )

    dataflows = None, (), (Unroll("filters"), Unroll("C", 2), Unroll("FX", 1, exact=True))
    return Hardware(
        maybe("1e3", "no", "a: b"),
        tuple(Axis(name, rng.randint(1, 9), maybe(True, False), maybe(*dataflows)) for name in ("1", "y")),
        (memory("near", tuple(rng.sample("WIO", 2)), maybe((), ("y",))), memory("far", ("O", "W", "I"), ("y", "1"))),
        *(rng.random(), rng.random(), Precision(4, 8, 16, 24), maybe("int", "bfloat16"), maybe(0, rng.random())),
        *(maybe(None, 7e8, rng.random() * 1e9), maybe(*COUNTINGS.values(), Counting(packs_sums=True))),
    )


def test_any_accelerator_survives_being_written(tmp_path):
    for hardware in (
        *map(load_hardware, presets("accelerators")),
        *(random_accelerator(random.Random(n)) for n in range(30)),
    ):
        content = hardware_to_dict(hardware)
        for dump in (dump_yaml, json.dumps):
            assert load_hardware(written(tmp_path, dump(content))) == hardware


@pytest.mark.parametrize("name", presets("accelerators"))
def test_a_shown_accelerator_is_the_built_in_even_with_sorted_keys(name, tmp_path):
    text = tilewright.show(name).yaml
    assert load_hardware(written(tmp_path, text)) == load_hardware(name)
    assert load_hardware(written(tmp_path, yaml.safe_dump(yaml.safe_load(text)))) == load_hardware(name)


def test_eyeriss_has_its_published_figures():
    eyeriss = load_hardware("Eyeriss")
    assert eyeriss.units == 168
    assert [memory.size_bits // 16 for memory in eyeriss.memories[:4]] == [12, 224, 24, 55_296]
    (link,) = eyeriss.memory("dram").ports
    assert link.width_bits * link.rate * eyeriss.clock_hz == pytest.approx(64 * 60e6)


def test_a_node_fills_in_only_what_is_left_out(tmp_path):
    text = CHIP.replace("mac: {energy: 0.25 pJ}", "node: 45 nm")
    chip = edited(tmp_path, text, "read_energy: 8 pJ, ", "")
    buffer = chip.memory("buffer")
    assert (buffer.read_pj, buffer.write_pj, buffer.area_mm2) == (
        memory_costs(32768, 64, 45, len(buffer.ports)).read_pj,
        10,
        0.02,
    )
    assert (chip.mac_pj, chip.mac_area_mm2) == mac_costs(chip.bits, 45)[:2]
    assert chip.memory("dram").area_mm2 == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("size: 4 KiB", "siez: 4 KiB", "memories > buffer: the key siez is unknown. Did you mean size?"),
        ("memories:", "memory:", "the key memory is unknown. Did you mean memories?"),
        ("4 KiB", "4096", "buffer > size: 4096 has no unit"),
        ("4 KiB", "0 KiB", "buffer > size: 0 KiB is too small"),
        ("4 KiB", "-4 KiB", "too small"),
        ("4 KiB", "", "buffer > size: it is empty"),
        ("0.5 pJ", "-1 pJ", "registers > energy: -1 pJ is too small"),
        ("rows, size: 4", "rows, size: 0", "array > rows > size: 0 is too small"),
        ("rows, size: 4", "rows, size: 4, dataflow: [K 5]", "axis rows has 4 units"),
        ("rows, size: 4", "rows, size: 4, dataflow: [K, 4]", '"4" is not a loop'),
        ("name: columns", "name: rows", "two axes are called rows"),
        ("operands: [W],", "operands: [],", "memory registers: it holds nothing"),
        ("operands: [W],", "operands: [X],", "found 'X'. It should be 'W', 'I' or 'O'"),
        ("serves: []", "serves: [row]", "it serves row, which is no axis"),
        ("serves: [], ", "", "registers: serves is missing"),
        ("width: 8 bit, ", "", "memory registers: its width is missing"),
        (", energy: 0.5 pJ", "", "memory registers: its energy is missing"),
        ("mac: {energy: 0.25 pJ}", "", "the MAC's costs are missing"),
        ("clock: 500 MHz", "", "memory dram: A bandwidth per second needs a clock"),
        ("width: 8 bit", "width: 8 bit, word: 16 bit", "less than its word"),
        (
            "width: 8 bit",
            "width: 8 bit, ports: [{name: r, carries: read}]",
            "no port carries the write_from_above of W",
        ),
        ("width: 8 bit", "width: 8 bit, ports: [{name: r, carries: I}]", 'cannot carry "I"'),
        ("width: 8 bit", "width: 8 bit, ports: [{name: r, carrys: W}]", "Did you mean carries?"),
        (
            "width: 8 bit",
            "width: 8 bit, ports: [{name: a, carries: W}, {name: b, carries: read}]",
            "a and b both carry",
        ),
        ("width: 8 bit", "width: 8 bit, ports: both", "'separate' or 'shared'"),
        ("width: 8 bit", "width: 8 bit, bypass: [I]", "I may bypass it but is not among its operands"),
        ("format: 1", "format: 3\nnovelty: 1", "has format 3 and this version reads formats 1 to 2"),
    ],
)
def test_a_mistake_is_named_with_its_file_place_and_fix(tmp_path, old, new, message):
    with pytest.raises(UserError, match=rf"file\.yaml.*{message}"):
        edited(tmp_path, CHIP, old, new)


def test_every_operand_needs_a_home_that_feeds_the_whole_array(tmp_path):
    chip = load_hardware(written(tmp_path, CHIP))
    with pytest.raises(UserError, match="registers is the outermost that holds W, so it must serve the whole array"):
        load_hardware(replace(chip, memories=chip.memories[:1]))


def test_a_misspelt_built_in_gets_a_suggestion():
    with pytest.raises(UserError, match=r"Did you mean eyeriss\?"):
        load_hardware("eyeris")


def test_a_zigzag_file_loads_as_it_is(tmp_path):
    chip = load_hardware(written(tmp_path, ZIGZAG_CHIP))
    assert chip.axes == (Axis("D1", 4, dataflow=(Unroll("K", 4), Unroll("M", 2))), Axis("D2", 8, systolic=True))
    assert (chip.mac_pj, chip.hop_pj_per_bit, chip.bits) == (0.1, 0, Precision(8, 8, 8, 16))
    assert chip.counting == COUNTINGS["zigzag"]
    ports = (
        Port("r_port_1", 16, 8, frozenset({("W", Flow.READ_DOWN)})),
        Port("w_port_1", 16, 16, frozenset({("W", Flow.WRITE_FROM_ABOVE)})),
    )
    assert chip.memories[0] == Memory("near", 4096, ("W",), ("D1",), ports, 1, 2, 0.5, buffers=2)
    assert chip.area_mm2 == 32 * 0.25 + 8 * 0.5


def test_a_zigzag_file_may_repeat_a_key_and_leave_costs_to_cacti(tmp_path):
    assert edited(tmp_path, ZIGZAG_CHIP, "r_cost: 1\n", "r_cost: 1\n    r_cost: 3\n").memories[0].read_pj == 3
    near = edited(tmp_path, ZIGZAG_CHIP, "r_cost: 1\n", "auto_cost_extraction: true\n").memories[0]
    assert (near.read_pj, near.write_pj, near.area_mm2) == pytest.approx(
        (0.2448, 0.256426, 0.001153), rel=1e-3
    )  # ZigZag's


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("unit_energy: 0.1", "is_imc: true", "an in-memory array needs an imc_type"),
        ("r_cost: 1\n", "rcost: 1\n", "memories > near: the key rcost is unknown. Did you mean r_cost?"),
        ("r_cost: 1\n", "r_cost: null\n", "memory near: its costs are missing"),
        ("sizes: [4, 8]", "sizes: [4]", "2 dimensions and 1 sizes"),
        ("type: read,", "type: write,", 'is a write port and cannot carry "I2, tl"'),
        ("'I2, tl'", "'I1, tl'", "Write one of its operands"),
        ("size: 4096", "size: 0", "near > size: 0 is too small"),
        ("systolic_dimensions: [D2]", "systolic_dimensions: [D3]", "no dimension D3"),
    ],
)
def test_a_zigzag_file_that_we_cannot_model_is_refused_by_name(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        edited(tmp_path, ZIGZAG_CHIP, old, new)
