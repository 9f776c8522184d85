"""Other tools' files, repeated options and the machine's own failures, as the command line meets them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from onnx_graphs import model, node
from samples import CHIP, PRODUCT, ZIGZAG_CHIP, written

import tilewright
from tilewright.formats.design import load_design
from tilewright.formats.hardware import load_hardware
from tilewright.formats.workloads import load_network
from tilewright.hardware import Schedule, Unroll
from tilewright.precision import Precision

pytestmark = pytest.mark.filterwarnings("always::UserWarning")

SMALL = (PRODUCT, "--size", "m=8,k=8,c=8")
HEADING = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,\n"
CONFIG = """\
[general]
run_name = small
[architecture_presets]
ArrayHeight: 32
ArrayWidth: 32
IfmapSramSzkB: 8
FilterSramSzkB: 8
OfmapSramSzkB: 8
Dataflow: ws
"""
ARRAY = "operational_array: {unit_energy: 0.1, unit_area: 1, dimensions: [D1], sizes: [4]}\n"
CORE = f"""\
name: little
{ARRAY}memories:
  main:
    size: 16777216
    r_cost: 5
    w_cost: 5
    area: 0
    operands: [I1, I2, O]
    served_dimensions: [D1]
"""
PORTS = """\
    ports:
      - {name: r_port_1, type: read, bandwidth_min: 64, bandwidth_max: 2048, allocation: ['I1, tl', 'I2, tl', 'O, tl', 'O, th']}
      - {name: w_port_1, type: write, bandwidth_min: 2048, bandwidth_max: 2048, allocation: ['I1, fh', 'I2, fh', 'O, fh', 'O, fl']}
"""  # noqa: E501
PORTS_OF_2024 = """\
    r_bw: 2048
    w_bw: 2048
    min_r_granularity: 64
    r_port: 1
    w_port: 1
    rw_port: 0
    ports:
      - {fh: w_port_1, tl: r_port_1}
      - {fh: w_port_1, tl: r_port_1}
      - {fh: w_port_1, tl: r_port_1, fl: w_port_1, th: r_port_1}
"""


@pytest.mark.parametrize(
    ("text", "macs", "note"),
    [
        (HEADING.replace("IFMAP Height", "IFMAP Width") + "c1,12,8,3,3,2,4,1,", 4320, "heading lacks IFMAP height"),
        (HEADING + "\nEncoder,\nc1,12,8,3,3,2,4,1,", 4320, 'titles: "Encoder" (line 3)'),
        (HEADING + "c1,12,9,3,3,2,4,1,2,", 10 * 4 * 9 * 8, "stride along the width"),
        (HEADING + "c1,12,8,3,3,2,4,1,stem", 4320, "Cells after the last column"),
        (HEADING + "DPN_conv1,10,10,3,3,16,16,1", 64 * 9 * 256, "depthwise: DPN_conv1"),
    ],
)
def test_topologies_that_scalesim_takes(run, tmp_path, text, macs, note):
    code, out, err = run("map", written(tmp_path, text, "net.csv"), "--arch", written(tmp_path, CHIP), "--json")
    assert (code, json.loads(out)["total"]["macs"]) == (0, macs)
    assert note in err


def test_configurations_of_scalesim_1_and_srams_that_grow(run, tmp_path):
    with pytest.warns(UserWarning, match="estimated|only 32 is used"):
        clean = load_hardware(written(tmp_path, CONFIG, "a.cfg"))
        assert load_hardware(written(tmp_path, CONFIG.replace("kB", "").replace("32\n", "32,64\n"), "b.cfg")) == clean
    assert (clean.memory("ifmap_sram").size_bits, clean.schedule) == (8 * 8192, Schedule.LAYERWISE)
    code, _, err = run("map", *SMALL, "--arch", written(tmp_path, CONFIG.replace("32", "256"), "c.cfg"))
    assert code == 0
    assert "grow to two tiles: filter_sram 128 KiB" in err


def test_a_readers_notes_are_in_every_result_and_told_once(run, tmp_path):
    arch = ("--arch", written(tmp_path, CONFIG, "a.cfg"), "--json")
    saved = ("--mapping", written(tmp_path, run("map", *SMALL, *arch).out, "result.json"))
    program = written(tmp_path, "halt\n", "program.tpu")
    for command in (("evaluate", *SMALL, *saved), ("simulate", *SMALL, *saved), ("simulate", program)):
        _, out, err = run(*command, *arch)
        assert str(json.loads(out)["notes"]).count("give no energies") == err.count("give no energies") == 1, command


def test_zigzags_files_of_2024_mean_the_same(run, tmp_path):
    def ports(text):
        hardware = load_hardware(written(tmp_path, text))
        return set(hardware.memories[0].ports), hardware.mac_pj

    older = CORE.replace("unit_", "multiplier_") + PORTS_OF_2024
    assert ports(older) == ports(CORE + PORTS)
    mapping = written(tmp_path, "- {name: default, core_allocation: [1], spatial_mapping: {D1: ['K, 2']}}", "map.yaml")
    out = run("map", *SMALL, "--arch", written(tmp_path, older), "--constraints", mapping, "--json").out
    assert json.loads(out)["layers"][0]["mapping"]["spatial"] == {"D1": [["K", 2]]}


@pytest.mark.parametrize("ports", [PORTS, PORTS_OF_2024])
def test_estimated_costs_are_those_of_zigzags_cacti(tmp_path, ports):
    (memory,) = load_hardware(
        written(tmp_path, CORE.replace("r_cost: 5", "auto_cost_extraction: true") + ports)
    ).memories
    assert (memory.read_pj, memory.write_pj, memory.area_mm2) == pytest.approx((867, 1171, 6.04), rel=1e-3)


def test_a_core_of_streams_takes_its_dram_after_a_comma(run, tmp_path):
    extra = "type: zigzag.compute\noperand_precision: {input: bf16, accumulator: fp32}\n"
    core = written(tmp_path, extra + CORE + PORTS, "core.yaml")
    dram = written(tmp_path, "type: zigzag.offchip\n" + CORE.replace("main", "dram").replace("[4]", "[0]") + PORTS)
    assert "one core of Stream's" in run("map", *SMALL, "--arch", core).err
    both = load_hardware(f"{core},{dram}")
    assert ([x.name for x in both.memories], both.bits) == (["main", "dram"], Precision(16, 16, 16, 32))
    assert "no MAC units" in run("map", *SMALL, "--arch", dram).err


@pytest.mark.parametrize(
    ("second", "unrolled", "limits"),
    [
        ((2, 6, 8, 4), "'H, 8'", (Unroll("B", 6),)),
        ((2, 6, 8, 4), "'B, 4', 'H, 2'", (Unroll("B", 4),)),
        (None, "'B, 8'", (Unroll("M", 2),)),
        (None, "'H, 2', 'D, 4'", (Unroll("M", 8),)),
    ],
)
def test_zigzags_batch_and_heads_are_our_merged_loops(tmp_path, second, unrolled, limits):
    inputs = {"x": (2, 6, 5, 8)} | ({"w": second} if second else {})
    network = load_network(model([node("MatMul", "x w", "y")], inputs, {} if second else {"w": (8, 4)}))
    mapping = written(tmp_path, f"- {{name: default, spatial_mapping: {{D2: [{unrolled}]}}}}", "map.yaml")
    design = load_design(network, written(tmp_path, ZIGZAG_CHIP), mapping)
    assert design.rules.for_layer(network.layers[0]).spatial == (("D2", limits),)


@pytest.mark.parametrize(
    ("attributes", "bits"),
    [
        ({"weight_size": 4, "act_size": 2, "output_size": 12}, {"W": 4, "I": 2, "O": 2, "partial": 12}),
        ({"act_size": 16}, {"W": 8, "I": 16, "O": 16, "partial": 32}),
    ],
)
def test_zigzags_attributes_give_a_nodes_widths(run, tmp_path, attributes, bits):
    onnx.save(model([node("MatMul", "x w", "y", **attributes)], {"x": (4, 8)}, {"w": (8, 4)}), tmp_path / "m.onnx")
    out = run("map", "m.onnx", "--arch", written(tmp_path, ZIGZAG_CHIP), "--json").out
    assert json.loads(out)["layers"][0]["bits"] == bits


@pytest.mark.parametrize(
    "pins",
    ["layers: {default: {spatial: {rows: [K, FX]}}}", "- {name: default, spatial_mapping: {D1: ['K, 4', 'FX, 1']}}"],
)
def test_a_constraint_on_a_loop_that_a_layer_lacks_gets_a_note(run, tmp_path, pins):
    nodes = [node("Conv", "x f", "y"), node("Flatten", "y", "z"), node("MatMul", "z w", "last")]
    onnx.save(model(nodes, {"x": (1, 1, 3, 3)}, {"f": (4, 1, 3, 3), "w": (4, 4)}), tmp_path / "m.onnx")
    _, out, err = run(
        "map", "m.onnx", "--arch", written(tmp_path, CHIP), "--constraints", written(tmp_path, pins, "p.yaml"), "--json"
    )
    assert "passed over: FX in last" in err
    assert any("FX in last" in note for note in json.loads(out)["notes"])


@pytest.mark.parametrize(
    ("option", "name", "text", "message"),
    [
        ("--arch", "a.yaml", "name: pair\ncores: {0: core.yaml}", "several cores for Stream.*Give one core"),
        ("--arch", "a.yaml", "arch:\n  nodes:\n  - !Memory {name: main}", "AccelForge.*tilewright show eyeriss"),
        ("--arch", "a.cfg", 'arch:\n{\n  arithmetic: {\n  name = "MACs";\n };\n};', "Timeloop in libconfig.*YAML"),
        ("--arch", "a.py", "from zigzag.classes import Core", "Python program for ZigZag.*no code"),
        (
            "--arch",
            "a.yaml",
            "architecture:\n  nodes:\n  - !Component {name: m, class: DRAM}",
            "Timeloop.*no compute unit",
        ),
        ("--arch", "a.yaml", "ERT: {tables: [{name: a}]}", "no `architecture`.*arch.yaml,ERT.yaml"),
        ("--constraints", "a.yaml", "mapping:\n- {target: store, type: temporal}", "Timeloop's targets store"),
        ("--constraints", "a.yaml", "mapping:\n  nodes:\n  - !Storage {}", "mapping for AccelForge"),
        ("--constraints", "a.yaml", "- name: default\n  inter_core_tiling: []", "mapping for Stream"),
        ("", "w.yaml", "workload:\n  einsums:\n  - name: product", "workload for AccelForge.*ONNX"),
        ("", "w.py", "workload = {0: {'operand_precision': {}}}", "Python program for ZigZag"),
    ],
)
def test_files_that_we_cannot_take_are_named_with_the_way_on(run, tmp_path, option, name, text, message):
    path = written(tmp_path, text, name)
    arguments = (*SMALL, option, path) if option else (path,)
    code, _, err = run("map", *arguments, *(("--arch", "eyeriss") * (option != "--arch")))
    assert code == 2
    assert re.search(message, err), err


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("map", ("--bits", "W=4", "--bits", "I=4"), "--bits is given 2 times. Join them"),
        ("map", ("--bits", "W=4,w=8"), "W is given as 4 and as 8"),
        ("map", ("--constraints", "a.yaml", "--constraints=b.yaml"), "--constraints is given 2 times"),
        ("map", ("--objective", "energy", "--objective", "latency"), "--objective is given 2 times. Keep one."),
        ("map", ("--size", "M=16"), "M is given as 8 and as 16"),
        ("simulate", ("--arch", "tpu-v1"), "--arch is given 2 times"),
    ],
)
def test_no_option_is_dropped(run, command, options, message):
    code, _, err = run(command, *SMALL, "--arch", "eyeriss", *options)
    assert code == 2
    assert message in err


def test_one_of_several_joined_inputs_is_not_overwritten(run, tmp_path):
    core = written(tmp_path, CORE + PORTS)
    assert "would be overwritten" in run("map", *SMALL, "--arch", f"{core},dram.yaml", "--csv", core).err


def test_timeloop_does_not_multicast_windows_that_only_overlap(run, tmp_path):
    chip = """\
counting: timeloop
mac: {energy: 1 pJ}
array: [{name: x, size: 4}, {name: y, size: 3}]
memories:
  - {name: spad, size: 16 B, operands: [W, I, O], serves: [], width: 8 bit, energy: 1 pJ}
  - {name: column, size: 16 B, operands: [I], serves: [y], width: 8 bit, energy: 0}
  - {name: buffer, size: unlimited, operands: [W, I, O], serves: all, width: 8 bit, energy: 6 pJ}
"""
    pins = written(tmp_path, "layers: {default: {spatial: {x: [Q 4], y: [S 3]}}}", "pins.yaml")
    files = ("--arch", written(tmp_path, chip), "--constraints", pins)
    (layer,) = json.loads(run("map", "O[q]+=W[s]*I[q+s]", "--size", "q=4,s=3", *files, "--json").out)["layers"]
    assert [x["accesses"]["read_down"] for x in layer["levels"] if x["operand"] == "I"][-1] == 12


def test_loop_information_takes_a_layer_of_the_result():
    result = tilewright.map(PRODUCT, "eyeriss", size="m=8,k=8,c=8")
    assert result.loop_info(result.layer(1)) == result.loop_info(1)


def test_a_window_that_the_next_cut_splits_is_named(run, tmp_path):
    chip = CHIP.replace("operands: [W], serves: []", "operands: [I], window: time, serves: []")
    cuts = "{W: {dram: 2}, O: {buffer: 2, dram: 2}, I: {registers: 1, buffer: 1, dram: 2}}"
    pins = (
        f"layers: {{default: {{mapping: {{temporal: [[R, 3], [P, 8]], cuts: {cuts}, windows: {{I: [registers]}}}}}}}}"
    )
    files = ("--arch", written(tmp_path, chip), "--mapping", written(tmp_path, pins, "pins.yaml"))
    err = run("evaluate", "O[p] += W[r] * I[p+r]", "--size", "p=8,r=3", *files).err
    assert "the window of I in registers slides along P, so buffer must hold that loop too" in err


@pytest.mark.parametrize(
    "arguments",
    [
        ("simulate", PRODUCT, "--size", "m=4e9,k=8,c=8", "--arch", "tpu-v1"),
        ("map", "O[p] += I[4000000000*p + r] * W[r]", "--size", "p=4e9,r=3", "--arch", "eyeriss"),
    ],
)
def test_sizes_beyond_the_machine_end_in_a_short_message(run, arguments):
    code, _, err = run(*arguments)
    assert (code, err.count("\n")) == (2, 1), err


def test_a_lack_of_memory_ends_in_a_short_message(run, monkeypatch):
    monkeypatch.setattr("tilewright.commands.show.presets", lambda: bytearray(2**60))
    code, out, err = run("show", "eyeriss")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert "more memory than the machine has" in err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a full device")
@pytest.mark.parametrize(("redirection", "message"), [("> /dev/full", "No space left"), (">&-", "output is closed")])
def test_an_output_that_cannot_be_written_ends_in_a_short_message(redirection, message):
    command = f'"$0" -m tilewright show eyeriss {redirection}'
    done = subprocess.run(["sh", "-c", command, sys.executable], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
