import csv
import io
import json

import pytest
from explore_cases import chain, mapped

import tilewright
from tilewright.errors import UserError
from tilewright.formats.documents import dump_yaml
from tilewright.formats.hardware import load_hardware
from tilewright.report.explore import heading, notes
from tilewright.report.html.explore import page

PRODUCT = "O[m,k] += I[m,c] * W[c,k]"


def chip(size="1 KiB", rows=2, clock="100 MHz", bandwidth="0.2 GB/s", **sram):
    shared = {"operands": ["W", "I", "O"], "serves": "all", "width": "32 bit"}
    return {
        "name": "mine",
        "node": "22 nm",
        "clock": clock,
        "array": [{"name": "rows", "size": rows}, {"name": "columns", "size": 2}],
        "memories": [
            {"name": "sram", "size": size, **shared, **sram},
            {"name": "dram", "size": "unlimited", "energy": "100 pJ", "bandwidth": bandwidth, **shared},
        ],
    }


def sweep(vary, arch=None, **options):
    return tilewright.explore(PRODUCT, arch=arch or chip(), vary=vary, size="m=16,k=16,c=16", workers=1, **options)


def test_each_row_is_what_map_gives_for_the_edited_file():
    result = tilewright.explore(chain(), arch=chip(), vary=["sram.size=256B, 4 KiB", "rows=2,4"], workers=1)
    edited = [chip(size, rows) for size in ("256 B", "4 KiB") for rows in (2, 4)]
    assert [x.hardware for x in result.sweep] == list(map(load_hardware, edited))
    assert [x.point[1:3] for x in result.sweep] == [mapped(chain(), file) for file in edited]
    assert result.chosen.edp == min(x.point.edp for x in result.sweep)
    assert len({x.point.area_mm2 for x in result.sweep}) == 4 and not result.notes


def test_a_bandwidth_per_second_stays_that_at_every_clock_and_the_faster_chip_wins(tmp_path):
    (tmp_path / "chip.yaml").write_text(dump_yaml(chip()))
    result = sweep({"clock": ["100 MHz", "1 GHz"]}, tmp_path / "chip.yaml", objective="latency")
    slow, fast = (x.point for x in result.sweep)
    assert fast.hardware == load_hardware(chip(clock="1 GHz"))
    assert fast.cycles > slow.cycles and result.chosen is fast


def test_a_value_takes_the_place_of_what_would_hide_it():
    ports = [{"name": "down", "carries": "read", "rate": 2}, {"name": "up", "carries": "write"}]
    arch = chip(ports=ports, read_energy="1 pJ", write_energy="2 pJ")
    sram = sweep(["sram.bandwidth=128 bit/cycle", "sram.energy=3pJ"], arch).chosen.hardware.memories[0]
    assert ([port.rate for port in sram.ports], sram.read_pj, sram.write_pj) == ([4, 4], 3, 3)
    assert [port.rate for port in sweep("sram.up.rate=0.5", arch).chosen.hardware.memories[0].ports] == [2, 0.5]


def test_a_built_in_or_a_value_can_be_swept_and_given_costs_are_said_to_stay():
    for arch in ("eyeriss", load_hardware("eyeriss")):
        result = sweep("buffer=16KiB,32KiB", arch)
        assert [x.hardware.memory("buffer").size_bits for x in result.sweep] == [2**17, 2**18]
        assert "buffer keeps its energy per access" in result.notes[0]


def test_a_dram_that_speeds_up_with_the_clock_is_said_to():
    per_cycle = chip(bandwidth="16 bit/cycle")
    assert "bandwidth of dram is per cycle" in sweep("clock=100MHz,1GHz", per_cycle).notes[0]
    held = sweep(["clock=100MHz,1GHz", "dram.bandwidth=0.2GB/s"], per_cycle)
    assert [x.hardware.memory("dram").ports[0].rate for x in held.sweep] == pytest.approx([0.5, 0.05])
    assert not held.notes


def test_what_is_said_of_a_sweep_covers_the_rows_that_were_not_chosen():
    result = sweep(["node=45nm,5nm", "schedule=fused,layerwise"], pick=1)
    assert heading(result).endswith("4 variants. Each is planned for the least EDP, by its own schedule.")
    assert any("Below 22 nm" in text for text in notes(result))


@pytest.mark.parametrize(
    ("vary", "options", "message"),
    [
        ("schedule=layerwise,fused", {"layerwise": True}, "takes the place of --vary schedule"),
        ("bits=4,8", {"bits": 16}, "--bits takes the place of --vary bits"),
        ("bits.W=4,8", {"bits": "W=4"}, "--bits takes the place of --vary bits.W"),
        ("rows=2,4", {"space": "parts.yaml"}, "--space lists designs to search"),
    ],
)
def test_an_option_that_a_sweep_contradicts_is_refused(vary, options, message):
    with pytest.raises(UserError, match=message):
        sweep(vary, **options)


def test_the_table_the_csv_and_the_plot_have_every_row(run, tmp_path):
    (tmp_path / "chip.yaml").write_text(dump_yaml(chip(width="8 bit")))
    command = ["explore", PRODUCT, "--size", "m=16,k=16,c=16", "--arch", str(tmp_path / "chip.yaml"), "--rate", "2e4"]
    command += ["--vary", "sram.size=2B,1KiB", "--vary", "clock=1MHz,1GHz,2GHz", "--store", str(tmp_path / "store.db")]
    text = run(*command, "--csv", str(tmp_path / "out.csv"), "--html", str(tmp_path / "out.html")).out
    assert text.count("does not fit") == 3 and "of 20,000 inferences a second" in text
    result = json.loads(run(*command, "--json").out)
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))
    assert [(x["sram.size"], x["clock"]) for x in rows] == [tuple(x["values"].values()) for x in result["sweep"]]
    assert [float(x["watts"]) for x in rows[3:]] == [x["watts"] for x in result["sweep"][3:]]
    assert [x["meets"] for x in result["sweep"][3:]] == [False, True, True] and result["layers_recalled"] == 6
    assert (tmp_path / "out.html").exists()


def test_the_plot_has_a_line_for_each_value_of_the_other_keys():
    result = sweep(["rows=2,4", "sram.size=256B,1KiB,4KiB"])
    (chart,) = page(result).blocks[0].blocks[0].pages["Cycles"]
    assert chart.figure["layout"]["xaxis"]["ticktext"] == ["256B", "1KiB", "4KiB"]
    assert [line["name"] for line in chart.figure["data"]] == ["rows=2", "rows=4"]
    assert [y for line in chart.figure["data"] for y in line["y"]] == [x.point.cycles for x in result.sweep]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ("sran.size=1KiB", r"--vary sran.size: the file has no part sran. Did you mean sram\?"),
        ("sram.sise=1KiB", r"the key sise is unknown. Did you mean size\?"),
        ("sram.size=64", "--vary sram.size=64.*64 has no unit"),
        ("sram.size", "cannot read the values of sram.size"),
        ("sram.size=1KiB,rows=4", "Write one key each time"),
        (["rows=2", "rows=4"], "rows is given twice"),
        (["sram.size=1KiB", "sram=2KiB"], "--vary sram: it takes the place of sram.size"),
        (["sram.read_energy=1pJ", "sram.energy=2pJ"], "takes the place of sram.read_energy"),
        (["dram.rate=1", "dram.bandwidth=1GB/s"], "takes the place of dram.rate"),
        ({"rows": range(1, 200), "columns": range(1, 200)}, "39,601 accelerators and the limit is 10,000"),
    ],
)
def test_mistakes_are_named(vary, message):
    with pytest.raises(UserError, match=message):
        sweep(vary)
