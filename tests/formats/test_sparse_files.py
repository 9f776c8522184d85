"""Zeros and in-memory macros in our hardware file and in the other tools'."""

import re
import shlex
from copy import deepcopy
from pathlib import Path
from random import Random

import pytest
import yaml
from generators import random_hardware
from sparse_cases import in_memory, with_zeros

import tilewright
from tilewright.errors import UserError
from tilewright.formats.hardware import hardware_to_dict, load_hardware
from tilewright.formats.workload_file import network_yaml
from tilewright.formats.workloads import load_network
from tilewright.hardware.macro import Draw, drawn_pj
from tilewright.units import format_energy

PRODUCT = "O[m,k] += I[m,c] * W[c,k]"
MACRO = yaml.safe_load("""
macro: {kind: analog, serial_bits: 2, converter_bits: 6}
array: [{name: rows, size: 16}, {name: columns, size: 8}]
memories:
  - {name: cells, size: 8 bit, operands: W, serves: [], width: 8 bit, read_energy: 0, write_energy: 0.1 pJ}
  - {name: sram, size: 1 MiB, operands: [W, I, O], serves: all, width: 256 bit, energy: 20 pJ}
""")
DIGITAL = {key: MACRO[key] for key in ("array", "memories")} | {"mac": {"energy": "1 pJ"}}


def changed(content, path, value):
    content = part = deepcopy(content)
    *steps, last = path
    for step in steps:
        part = part[step]
    part[last] = value
    return content


def test_what_is_written_is_read_back():
    for seed in range(20):
        hardware = random_hardware(rng := Random(seed))
        hardware = in_memory(rng, hardware) if seed % 2 and len(hardware.axes) > 1 else with_zeros(rng, hardware)
        again = load_hardware(hardware_to_dict(hardware))
        assert (again.zeros, again.macro, again.confidence) == (hardware.zeros, hardware.macro, hardware.confidence)
        for one, other in zip(again.memories, hardware.memories, strict=True):
            assert (one.formats, set(one.sparing)) == (other.formats, set(other.sparing))


def test_an_edit_of_a_written_macro_changes_its_clock_area_and_energy():
    before = load_hardware(MACRO)
    after = load_hardware(changed(hardware_to_dict(before), ("macro", "converter_bits"), 8))
    assert load_hardware(hardware_to_dict(before)) == before
    assert after.clock_hz < before.clock_hz and after.area_mm2 > before.area_mm2 and after.mac_pj > before.mac_pj


@pytest.mark.parametrize(
    ("content", "path", "value", "message"),
    [
        (DIGITAL, ("memories", 1, "formats"), {"W": "csr"}, "csr is no format"),
        (DIGITAL, ("memories", 1, "formats"), {"W": "4:2"}, "the pattern 4:2 is impossible"),
        (DIGITAL, ("memories", 1, "formats"), {"W": "run-length 99 bit"}, "Give an index 1 to 32 bits"),
        (DIGITAL, ("memories", 1, "formats"), {"W": "bitmask 2 bit"}, "Write `bitmask` alone"),
        (DIGITAL, ("memories", 0, "formats"), {"I": "bitmask"}, "I, which it does not hold"),
        (DIGITAL, ("memories", 0, "gates"), {"W": "W"}, "only on the zeros of I. For its own, give it a format"),
        (DIGITAL, ("mac", "pattern"), "2:4", "Add `skips: W`"),
        (DIGITAL, ("mac",), {"energy": 0, "gates": "I", "skips": "I"}, "both gates and skips I"),
        (DIGITAL, ("mac",), {"energy": 0, "skips": "I", "lookahead": 4, "compacts": 8}, "Keep one"),
        (DIGITAL, ("confidence",), "100%", "less than 100%"),
        (MACRO, ("macro", "rows"), "height", "its rows are height, which is no axis"),
        (MACRO, ("macro", "serial_bits"), 9, "Give 1 to 8"),
        (MACRO, ("macro", "converter_bits"), None, "its converters have no bits"),
        (MACRO, ("macro", "kind"), "digital", "it has no converters"),
        (MACRO, ("clock",), "1 GHz", "it runs at up to .* Leave the clock out"),
        (MACRO, ("mac",), {"energy": "1 pJ"}, "follows from the macro"),
        (MACRO, ("mac",), {"gates": "I"}, "cannot gate or skip single MACs"),
        (MACRO, ("node",), "7 nm", "fitted to 28 nm"),
        (MACRO, ("array", 0, "dataflow"), ["filters"], "cannot unroll filters, only reduction"),
    ],
)
def test_a_bad_key_is_explained(content, path, value, message):
    with pytest.raises(UserError, match=message):
        load_hardware(changed(content, path, value))


def test_a_macro_takes_its_inputs_in_turns_and_pays_for_what_is_in_use():
    def cost(size, **options):
        return tilewright.map(PRODUCT, MACRO, size=size, objective="energy", **options).layers[0].cost

    full, half, narrow = cost("m=5,c=16,k=8"), cost("m=5,c=8,k=8"), cost("m=5,c=16,k=8", bits="I=4")
    assert (full.compute_cycles, narrow.compute_cycles) == (5 * 4, 5 * 2)
    assert full.mac_energy_pj == pytest.approx(full.macs * load_hardware(MACRO).mac_pj)
    assert full.mac_energy_pj == pytest.approx(sum(full.macro_energy_pj.values()))
    # A converter for each bit of each column fires in every cycle, however few rows are in use.
    conversions, each_pj = 5 * 4 * 8 * 8, (100 * 6 + 0.001 * 4**6) * 0.9**2 / 1000
    assert full.macro_energy_pj["ADCs"] == half.macro_energy_pj["ADCs"] == pytest.approx(conversions * each_pj)
    assert half.macro_energy_pj["DACs"] == pytest.approx(full.macro_energy_pj["DACs"] / 2)


@pytest.mark.parametrize("arch", [MACRO, [DIGITAL, MACRO]])
def test_the_page_splits_the_macros_energy(arch):
    page = tilewright.map(PRODUCT, arch, size="m=5,c=16,k=8", objective="energy").to_html()
    conversions, each_pj = 5 * 4 * 8 * 8, (100 * 6 + 0.001 * 4**6) * 0.9**2 / 1000
    assert "ADCs" in page and format_energy(conversions * each_pj) in page


def test_a_macros_peak_names_the_widths_that_it_holds_for():
    assert "TOP/s/W at 8 × 8 bit" in tilewright.map(PRODUCT, MACRO, size="m=5,c=16,k=8", bits="I=4").to_html()


def test_the_simulator_refuses_a_macro_by_name():
    with pytest.raises(UserError, match="cannot be simulated: it is an in-memory macro"):
        tilewright.simulate(PRODUCT, MACRO, size="m=5,c=16,k=8")


def test_an_adder_tree_switches_only_the_branches_in_use():
    """Four inputs of 8 bits meet in two adders of 8 and one of 9. Three leave one of the former with a single input."""
    full, half = 6 * 0.7e-3 * 0.81, 3 * 0.7e-3 * 0.81
    trees = [drawn_pj(Draw(trees=1, tree_bits=8, tree_depth=2), rows, 1) for rows in (4, 3, 1)]
    assert trees == pytest.approx([25 * full, 17 * full + 8 * half, 17 * half])


def test_a_macro_refuses_a_mapping_that_its_wires_cannot_carry():
    result = tilewright.map(PRODUCT, MACRO, size="m=4,c=4,k=4").to_dict()
    assert tilewright.evaluate(PRODUCT, MACRO, result, execute=True).agrees
    result["layers"][0]["mapping"]["spatial"]["rows"].append(["M", 2])
    with pytest.raises(UserError, match="rows of an in-memory macro unrolls only reduction loops, and M is none"):
        tilewright.evaluate(PRODUCT, MACRO, result)


def zigzag_memory(operands, served, **keys):
    ways = [f"{x}, {way}" for x in operands for way in ("fh", "tl", "fl", "th")[: 4 if x == "O" else 2]]
    port = {"name": "rw", "type": "read_write", "bandwidth_min": 8, "bandwidth_max": 8, "allocation": ways}
    return {
        "r_cost": 0,
        "w_cost": 1,
        "area": 0,
        "operands": operands,
        "ports": [port],
        "served_dimensions": served,
    } | keys


def test_zigzags_second_dimension_is_the_rows_and_deep_cells_pay_for_choosing():
    array = {"is_imc": True, "imc_type": "analog", "input_precision": [8, 8], "bit_serial_precision": 2}
    array |= {"adc_resolution": 6, "dimensions": ["D1", "D2"], "sizes": [8, 16]}
    memories = {
        "cells": zigzag_memory(["I2"], [], size=32),
        "dram": zigzag_memory(["I1", "I2", "O"], ["D1", "D2"], size=10**9),
    }
    theirs, ours = (
        load_hardware({"name": "imc", "operational_array": array, "memories": memories}),
        load_hardware(MACRO),
    )
    assert (theirs.clock_hz, theirs.mac_pj, theirs.area_mm2) == (ours.clock_hz, ours.mac_pj, ours.area_mm2)
    assert theirs.memory("cells").read_pj == pytest.approx(8 * (1 + 4) * 0.35e-3 * 0.81)


SPARSELOOP = """
problem:
  shape:
    dimensions: [M, K]
    data_spaces:
      - {name: A, projection: [[[K]]]}
      - {name: B, projection: [[[M]], [[K]]]}
      - {name: Z, projection: [[[M]]], read_write: true}
  instance:
    M: 4
    K: 40
    densities: {A: {distribution: fixed-structured, density: 0.25}, B: {distribution: hypergeometric, density: 0.5}}
architecture:
  version: 0.4
  nodes:
    - !Component
      name: Store
      class: SRAM
      attributes: {depth: 512, width: 8, datawidth: 8, metadata_datawidth: 3}
      sparse_optimizations:
        representation_format: {data_spaces: [{name: A, ranks: [{format: UOP}, {format: CP}]}]}
        action_optimization:
          - {type: skipping, options: [{target: B, condition_on: [A]}]}
          - {type: gating, options: [{target: Z, condition_on: [A, B]}]}
    - !Component {name: mac, class: intmac}
"""


def test_sparseloops_densities_formats_and_actions(tmp_path):
    (path := tmp_path / "design.yaml").write_text(SPARSELOOP)
    result = tilewright.map(path, path)
    (leaf,), written = result.layers, hardware_to_dict(result.hardware)
    assert leaf.layer.sparsity.written() == {"W": "0.5", "I": "0.25 even"}
    assert (written["mac"]["gates"], written["mac"]["skips"]) == (["W"], ["I"])
    assert written["memories"][0]["formats"] == {"I": "coordinates 3 bit"}
    assert (leaf.cost.macs - leaf.cost.spared_macs, leaf.cost.compute_cycles) == (20, 40)
    path.write_text(SPARSELOOP.replace("0.25", "25"))
    with pytest.raises(UserError, match=r"densities > A: the density 25(.0)? is outside 0 to 1"):
        tilewright.map(path, path)


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("hypergeometric", "actual-data", "the actual data of B are not read"),
        ("action_optimization", "action_optimisation", "have action_optimisation, which is not used"),
    ],
)
def test_what_is_not_read_of_sparseloops_files_gets_a_note(tmp_path, old, new, note):
    (path := tmp_path / "design.yaml").write_text(SPARSELOOP.replace(old, new))
    assert any(note in each for each in tilewright.map(path, path).network.notes)


def test_scale_sims_ratios_save_cycles_only_with_its_switch(tmp_path):
    (topology := tmp_path / "net.csv").write_text("Layer,M,N,K,Sparsity\nfc,256,32,128,2:4\n")
    sizes = "\n".join(f"{name}SramSzkB: 64" for name in ("Ifmap", "Filter", "Ofmap"))
    config = (
        f"[architecture_presets]\nArrayHeight: 16\nArrayWidth: 16\nDataflow: ws\n{sizes}\n[sparsity]\nSparsitySupport: "
    )
    results = []
    for switch in ("false", "true"):
        (path := tmp_path / "array.cfg").write_text(config + switch)
        results.append(tilewright.map(topology, path, objective="latency"))
    dense, sparse = results
    assert any("W runs dense" in note for note in dense.network.notes)
    assert sparse.layers[0].cost.compute_cycles == dense.layers[0].cost.compute_cycles / 2
    # SCALE-Sim drops half of the reduction, and so half of the folds.
    assert sparse.cycles == pytest.approx(dense.cycles / 2, rel=0.08)
    with pytest.raises(UserError, match=r"fc is sparse .* the simulated array is dense"):
        tilewright.simulate(topology, path)


@pytest.mark.parametrize("page", ["sparsity", "in-memory"])
def test_the_manuals_examples_print_what_they_show(page, run):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text(encoding="utf-8")
    Path("imc.yaml").write_text(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])
    assert tilewright.map(PRODUCT, "imc.yaml", size="m=8,k=32,c=64", sparsity="W=0.25").gap == 0
    command, shown = re.search(r"    \$ tilewright (.*)\n((?:    .*\n)+)", text).groups()
    printed = run(*shlex.split(command)).out
    assert [line for line in map(str.strip, shown.splitlines()) if line != "..." and line not in printed] == []


def test_a_workload_file_keeps_its_densities(tmp_path):
    layer = f'{{einsum: "{PRODUCT}", loops: {{m: 4, c: 8, k: 4}}, sparsity: {{W: 2:4, I: 25%, O: 1}}}}'
    (path := tmp_path / "net.yaml").write_text(f"layers: [{layer}]")
    path.write_text(network_yaml(network := load_network(path)))
    assert str(network.layers[0].sparsity) == "W=2:4,I=0.25" and load_network(path).layers == network.layers
    assert str(tilewright.map(path, "eyeriss", sparsity="W=1").layers[0].layer.sparsity) == "I=0.25"
