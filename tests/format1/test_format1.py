"""The files beside this one were written for or by version 0.1.0, and must never be renewed."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import tilewright
from tilewright.explore.designs.generation import generate
from tilewright.explore.runs.store import open_store
from tilewright.formats.documents import load_yaml
from tilewright.formats.hardware import hardware_to_dict, load_hardware
from tilewright.formats.space import load_space
from tilewright.formats.workloads import load_network

HERE = Path(__file__).parent
WORKLOAD, HARDWARE = HERE / "workload.yaml", HERE / "hardware.yaml"


def saved(name):
    return json.loads((HERE / f"{name}.json").read_text())


def assert_within(old, new):
    """Later formats add keys, and change none."""
    if isinstance(old, dict):
        for key in old.keys() - {"format"}:
            assert_within(old[key], new[key])
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_within(*pair)
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old)


def test_hardware_files_mean_what_they_meant():
    assert_within(saved("layerwise")["arch"], hardware_to_dict(load_hardware(HARDWARE)))
    assert_within(load_yaml(HERE / "design.yaml"), hardware_to_dict(load_hardware(HERE / "design.yaml")))


def test_a_workload_file_has_the_layers_that_it_had():
    for layer, old in zip(load_network(WORKLOAD).layers, saved("layerwise")["layers"], strict=True):
        assert (layer.name, layer.op, layer.macs, layer.repeats) == (
            old["name"],
            old["op"],
            old["macs"],
            old["repeats"],
        )
        assert (layer.sizes, [x.op for x in layer.epilogue]) == (old["loops"], [x["op"] for x in old["fused"]])
        assert all(layer.elements(x) == count for x, count in old["elements"].items() if count)


@pytest.mark.parametrize("name", ["layerwise", "resident"])
def test_a_result_replays_its_mappings_with_their_traffic(name):
    old, new = saved(name), tilewright.evaluate(WORKLOAD, HARDWARE, HERE / f"{name}.json").to_dict()
    assert any("residence" in layer["mapping"] for layer in old["layers"]) == (name == "resident")
    for key in ("name", "mapping", "bits", "macs", "energy_pj", "hops"):
        assert_within([layer[key] for layer in old["layers"]], [layer[key] for layer in new["layers"]])
    assert new["total"]["accesses"] == old["total"]["accesses"]


def test_a_constraint_file_pins_what_it_pinned():
    conv, _, logits = tilewright.map(WORKLOAD, HARDWARE, constraints=HERE / "constraints.yaml").layers
    columns = dict(conv.mapping.spatial["columns"])
    assert columns.keys() <= {"K", "X"} and columns.get("K", 1) <= 4
    assert dict(logits.mapping.spatial["rows"]) == {"C": 4} and dict(logits.mapping.spatial["columns"]).keys() == {"K"}
    assert logits.mapping.temporal[0] == ("M", 2)


def test_a_space_has_the_designs_that_it_had():
    old, designs = saved("explored"), generate(load_space(HERE / "space.yaml"), 0.012)
    assert len(designs) == old["considered"]
    for design in old["pareto"]:
        then, now = load_hardware(design["arch"]), designs.hardware(int(design["arch"]["name"].split("-")[1]) - 1)
        assert (now.axes, now.bits, now.clock_hz, now.mac_pj) == (then.axes, then.bits, then.clock_hz, then.mac_pj)
        assert now.area_mm2 == pytest.approx(design["area_mm2"])
        for field in ("name", "size_bits", "operands", "ports", "read_pj", "write_pj"):
            assert [getattr(x, field) for x in now.memories] == [getattr(x, field) for x in then.memories]


def test_a_store_keeps_its_rows_and_takes_new_ones(tmp_path):
    """Its prices are of another cost model, so they can be read but none is taken for today's."""
    path = shutil.copy(HERE / "store.db", tmp_path)
    with closing(sqlite3.connect(path)) as database:
        rows = database.execute("SELECT design, layer, result FROM results").fetchall()
    assert len(rows) >= saved("explored")["layers_mapped"]
    first, again = (tilewright.explore(WORKLOAD, HERE / "space.yaml", 0.012, store=path, workers=1) for _ in range(2))
    assert first.pareto == tilewright.explore(WORKLOAD, HERE / "space.yaml", 0.012, workers=1).pareto
    assert first.layers_mapped > again.layers_mapped == 0
    with open_store(path) as store:
        assert all(list(store.get(design)[layer][:3]) == json.loads(result) for design, layer, result in rows)
