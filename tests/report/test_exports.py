import base64
import csv
import gzip
import io
import json
import os
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pages
import pytest
from tpu.machines import small

import tilewright
from tilewright.formats.hardware import load_hardware
from tilewright.formats.output import write_whole
from tilewright.report.html import charts, hierarchy, plan_charts, systolic, timeline
from tilewright.report.spreadsheet import to_csv
from tilewright.tpu.machine import Machine
from tilewright.tpu.timeline import Event

RESULTS = [pages.mapped, pages.compared, pages.explored, pages.simulated, pages.tensorized]


def packed(html):
    content = re.search(r'<script id="content"[^>]*>([^<]*)', html)[1]
    return json.loads(gzip.decompress(base64.b64decode(content)))


def tags(html):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def rows(result):
    return list(csv.DictReader(io.StringIO(result.to_csv())))


def stacked(chart, axis="y"):
    return np.sum([trace[axis] for trace in chart.figure["data"]], axis=0)


@pytest.mark.parametrize("make", RESULTS)
def test_a_page_is_small_links_to_nothing_and_has_no_markup_from_names(make):
    html = make().to_html()
    assert len(html.encode()) < 3e6
    panels = [value for value in packed(html)["values"] if isinstance(value, str)]
    found = tags("".join([html, *panels]))
    assert [tag for tag, _ in found if tag in ("script", "img", "i")] == ["script"] * 3
    assert [x[key] for _, x in found for key in ("src", "href") if key in x] == ["data:,"]
    assert "&lt;script&gt;alert(1)" in html


def test_the_charts_add_up_to_the_json():
    result = pages.mapped()
    layers = result.to_dict()["layers"]
    for (chart,) in plan_charts.energy_by_layer([result]).values():
        assert stacked(chart) * 1e12 == pytest.approx([layer["energy_pj"] for layer in layers])
    assert stacked(*plan_charts.time_by_layer([result])).tolist() == [layer["cycles"] for layer in layers]
    assert stacked(plan_charts.energy_by_level(result), "x").sum() * 1e12 == pytest.approx(result.energy_pj)
    results = pages.compared().results
    energy, time = plan_charts.totals(results, ["one", "other"])
    assert stacked(energy, "x") * 1e12 == pytest.approx([each.energy_pj for each in results])
    assert stacked(time, "x") == pytest.approx([each.seconds for each in results])


def test_many_layers_share_bars_that_lose_nothing_and_open_the_largest():
    values = [number % 7 for number in range(1000)]
    chart = charts.by_layer("Many", ["layer"] * 1000, {"part": values}, charts.CYCLES, {})
    (trace,) = chart.figure["data"]
    assert (len(trace["y"]), sum(trace["y"]), trace["customdata"][:3]) == (334, sum(values), [2, 5, 6])


def test_no_layer_stands_above_a_roof():
    for result in pages.compared().results:
        for (chart,) in plan_charts.rooflines(result).pages.values():
            roof, layers = chart.figure["data"]
            assert np.all(layers["y"] <= np.interp(layers["x"], roof["x"], roof["y"]) * (1 + 1e-9))


def test_the_fill_is_the_share_of_each_limited_memory():
    plan, hardware = pages.mapped().layers[0], pages.mapped().hardware
    held = [sum(x.held_bits for x in plan.cost.levels if x.memory == name) for name in ("<i>buffer</i>", "registers")]
    expected = [100 * held[0] / (8 * 4096), 100 * held[1] / (8 * 16)]
    assert stacked(plan_charts.memory_fill(plan, hardware), "x") == pytest.approx(expected)


@pytest.mark.parametrize("name", ["eyeriss", "tpu-v1", "tpu-v2", "gpu", "cpu"])
def test_a_diagram_has_each_operands_memories_in_order_and_no_overlap(name):
    hardware = load_hardware(name)
    diagram = hierarchy.diagram(hardware)
    cells = [(box.row, column) for box in (*diagram.boxes, diagram.array) for column in box.columns]
    assert len(cells) == len(set(cells))
    for column, operand in enumerate(diagram.lanes, 1):
        boxes = sorted((box for box in diagram.boxes if operand in box.operands), key=lambda box: -box.row)
        assert [box.name for box in boxes] == [memory.name for memory in hardware.levels(operand)]
        assert all(column in box.columns for box in boxes)


@pytest.mark.parametrize("stays", "WIO")
def test_the_small_array_computes_its_product_one_mac_a_busy_cell(stays):
    task, states = systolic.small_run(Machine.of(small(8, 3, stays)))
    assert np.array_equal(task.sums, task.inputs.astype(int) @ task.weights)
    assert states[0].busy.shape == (4, 3)
    assert sum(state.busy.sum() for state in states) == task.inputs.size * task.weights.shape[-1]


def test_a_run_at_register_level_shows_its_own_cells_from_just_before_they_work():
    result = tilewright.simulate(pages.network(["only"]), small(16, 4), registers=True)
    first = next(state.cycle for state in result.cell_states if state.busy.any())
    (stepper,) = systolic.section(result).blocks
    assert stepper.frames[8]["title"] == f"Cycle {first:,}"
    assert [frame["cells"][0][0][1] for frame in stepper.frames[:9]] == [False] * 8 + [True]


def test_a_long_timeline_shows_the_busy_share_of_each_slice():
    events = [Event("matrix", *span, 0, layer) for *span, layer in [(0, 5, 0), (2, 4, 0), (4, 15, 0), (38, 40, 1)]]
    events += [Event("weights", 0, 30, 0, 1), Event("host", 25, 34, 0, 0)]
    chart = timeline.timeline(events, ["a", "b"], 4)
    trace = chart.figure["data"][-1]
    assert trace["z"] == [[1, 1, 1, 0], [1, 0.5, 0, 0.2], [0, 0, 0.5, 0.4], [0, 0.5, 1, 0.8]]
    assert trace["customdata"][:2] == [[1, 1, 1, 1], [0, 0, 1, 1]]
    assert trace["text"][-1] == ["No stall", "a waits: weight fetch", "b waits: weight fetch", "b waits: the host"]
    assert [name for _, name, _ in chart.legend][2:] == ["Stall: weight fetch", "Stall: the host", "Stall: latency"]


def test_each_slice_of_a_timeline_names_the_layer_that_fills_most_of_it():
    rng = np.random.default_rng(0)
    edges = np.sort(rng.choice(np.arange(1, 1000), 398, replace=False))
    spans = np.array([0, *edges, 1000]).reshape(-1, 2)
    events = [Event("matrix", start, end, 0, int(rng.integers(5))) for start, end in spans.tolist()]
    cycles = np.zeros((5, 1000))
    for event in events:
        cycles[event.layer, event.start : event.end] = 1
    busy = cycles.reshape(5, 50, 20).sum(axis=2)
    named = timeline.timeline(events, list("abcde"), 50).figure["data"][-1]["customdata"][0]
    assert busy[named, range(50)].tolist() == busy.max(axis=0).tolist()


def test_alike_layers_share_one_panel():
    html = tilewright.map(
        pages.network([f"layer{number}" for number in range(30)]), pages.chip(), layerwise=True
    ).to_html()
    panels = packed(html)["panels"]
    assert [title for title, *_ in panels] == [f"{number + 1}. layer{number}" for number in range(30)]
    assert len({place for _, _, place, _ in panels}) == 3


def test_a_notebook_gets_the_page_in_a_sandbox():
    (_, _), (tag, frame) = tags(pages.mapped()._repr_html_())
    assert (tag, frame["srcdoc"]) == ("iframe", pages.mapped().to_html())
    assert "allow-same-origin" not in frame["sandbox"]


@pytest.mark.parametrize(
    ("make", "entries", "keys"),
    [
        (pages.mapped, "layers", ["energy_pj", "cycles", "utilisation"]),
        (pages.explored, "pareto", ["area_mm2", "energy_pj", "cycles"]),
        (pages.simulated, "layers", ["energy_pj", "cycles", "weight_stall"]),
        (pages.tensorized, "ranked", ["block_m", "predicted_us"]),
    ],
)
def test_csv_has_exactly_the_numbers_of_the_json(make, entries, keys):
    expected = [[entry[key] for key in keys] for entry in make().to_dict()[entries]]
    assert [[float(row[key]) for key in keys] for row in rows(make())] == expected


def test_csv_has_a_row_for_each_layer_on_each_accelerator():
    found = rows(pages.compared())
    assert [row["arch"] for row in found] == ["chip"] * 3 + ["eyeriss"] * 3
    assert [row["name"] for row in found[:3]] == [pages.SCRIPT, "'=1+1", pages.IMAGE]


def test_no_text_becomes_a_formula_and_numbers_keep_their_sign():
    text = to_csv([{"=a": "+1", "b": {"c": " @x"}, "d": "\t-2", "e": -2, "f": 'x;=1,"\n', "list": [1]}])
    assert text == """"'=a","b.c","d","e","f"\n"'+1","' @x","\\t-2",-2,"x;=1,""\\n"\n"""


def test_a_name_stays_a_comment_in_generated_source():
    lines = [line for line in pages.tensorized().source.splitlines() if "alert(1)" in line]
    assert lines
    assert all(line.startswith("#") for line in lines)


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def fill_the_disk(path, data):
        with path.open("wb") as file:
            file.write(data[:2])
        raise OSError(28, os.strerror(28))

    target = tmp_path / "report.csv"
    target.write_text("old")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(tilewright.UserError, match=r"Cannot write .*report.csv: No space left"):
        pages.mapped().to_csv(target)
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(target, "old")]


def test_replacing_a_file_keeps_its_mode_and_the_link_to_it(tmp_path):
    target, link = tmp_path / "private.csv", tmp_path / "link.csv"
    target.touch(0o600)
    link.symlink_to(target)
    write_whole(link, "new")
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "new", 0o600)
