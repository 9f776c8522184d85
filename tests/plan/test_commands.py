"""Plans as users meet them: schedules, pinned and forbidden groups, saved results, and networks that do not fit."""

import json
import re
from pathlib import Path

import pytest
import yaml
from fusion_cases import CHIP, chip, two_convolutions

import tilewright
from tilewright.errors import DoesNotFit, UserError
from tilewright.formats.builtin.sketch import Sketch
from tilewright.plan import Group, Kept
from tilewright.plan.footprint import peak_occupancy
from tilewright.plan.tree import SharedLoop, Split
from tilewright.search import complete
from tilewright.workload.attention import Band


def fused(result):
    return [group for outer in result.groups for group in outer.fused()]


def chain(opaque=False):
    net = Sketch()
    first = net.conv("a", net.input("x", (1, 2, 12, 6)), 4, 3)
    second = net.conv("b", net.response_norm("norm", first) if opaque else first, 4, 3)
    return net.network("chain", net.inputs, [net.conv("c", second, 2, 3)])


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (Path(__file__).parents[2] / "docs/fusion.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    (group,) = fused(names["fused"])
    assert (group.loop.tile, [kept.bits // 8 for kept in group.kept]) == (2, [32, 192, 192, 48])


def test_a_fused_result_is_saved_replayed_and_executed(run, tmp_path):
    Path("chip.yaml").write_text(CHIP.replace("1 MiB", "500 B"))
    layers = [
        {"name": "up", "einsum": "H[m,k] += X[m,c] * U[c,k]", "loops": {"m": 24, "k": 32, "c": 4}},
        {"name": "down", "einsum": "Y[m,k] += H[m,c] * D[c,k]", "loops": {"m": 24, "k": 4, "c": 32}},
    ]
    Path("net.yaml").write_text(yaml.safe_dump({"layers": layers}))
    job = ("net.yaml", "--arch", "chip.yaml")
    saved = json.loads(text := run("map", *job, "--json").out)
    (group,) = saved["groups"]
    assert group["layers"] == ["up", "down"] and group["loops"] and "H" in [kept["tensor"] for kept in group["kept"]]
    assert saved["total"]["offchip_bytes"] == 2 * 24 * 4 + 2 * 4 * 32 and saved["gap"] < 0.003
    assert saved["total"]["watts"] == pytest.approx(saved["total"]["energy_pj"] / 1e12 / saved["total"]["seconds"])
    assert saved["total"]["cycles"] == sum(layer["cycles"] for layer in saved["layers"])
    Path("plan.json").write_text(text)
    again = json.loads(run("evaluate", *job, "--mapping", "plan.json", "--execute", "--json").out)
    assert (again["total"], again["groups"], again["execution"]["agrees"]) == (saved["total"], saved["groups"], True)
    assert json.loads(run("map", *job, "--constraints", "plan.json", "--json").out)["total"] == saved["total"]
    apart = json.loads(run("map", *job, "--layerwise", "--json").out)
    assert [group["layers"] for group in apart["groups"]] == [["up"], ["down"]]
    assert "--layerwise and --fuse are different schedules" in run("map", *job, "--layerwise", "--fuse").err
    saved["groups"][0]["loops"][0]["tile"] = 23
    Path("plan.json").write_text(json.dumps(saved))
    assert re.search(r"buffer holds 500 B; .* of which H takes", run("evaluate", *job, "--mapping", "plan.json").err)


def test_a_pinned_group_is_used_and_a_forbidden_one_is_not():
    def groups(**constraints):
        result = tilewright.map(chain(), chip(520), objective="energy", constraints=constraints or None)
        return [(list(group.places), group.loop) for group in fused(result)]

    assert [places for places, _ in groups()] == [[0, 1, 2]]
    assert [places for places, _ in groups(apart=[["a", "b"]])] == [[1, 2]]
    assert groups(apart=["b"]) == []
    ((places, loop),) = groups(fuse=[{"layers": ["a", "b"], "loop": "ox", "tile": 1, "overlap": "recomputed"}])
    assert (places, loop.split.loop, loop.tile, loop.recomputed) == ([0, 1], "OX", 1, True)


@pytest.mark.parametrize(
    ("network", "group", "message"),
    [
        (
            chain(),
            {"layers": ["a", "c"], "loop": "OY", "tile": 8},
            r"buffer holds 200 B; .* of which a/Relu takes 288 B",
        ),
        (chain(True), {"layers": ["a", "b"]}, r"cannot share a loop: norm \(LRN\) needs all of a/Relu at once"),
        (chain(), {"layers": ["a", "b"], "loop": "K"}, r"a tile of b along K needs more than a tile of a/Relu"),
        (chain(), {"layers": ["a", "b"], "loop": "Q"}, r"has no loop Q to share"),
        (chain(), {"layers": ["a", "z"]}, r"at fuse: chain has no layer z"),
        (chain(), {"layers": ["a"]}, r"Name the first and the last layer"),
    ],
)
def test_a_group_that_cannot_run_is_refused_with_what_is_in_its_way(network, group, message):
    with pytest.raises(UserError, match=message):
        tilewright.map(network, chip(200), constraints={"fuse": [group]})


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"fuse": [{"layers": ["a", "b"]}, {"layers": ["a", "c"]}]}, "Two pinned groups have the layer a"),
        ({"fuse": [{"layers": ["a", "c"]}], "apart": [["b", "c"]]}, "has b and c, which the constraints keep apart"),
        ({"fuse": [{"layers": ["a", "c"]}], "apart": ["b"]}, "has b, which the constraints keep apart"),
        ({"apart": [["", "a"]]}, "at apart: chain has no layer"),
    ],
)
def test_pins_that_contradict_each_other_are_refused(constraints, message):
    with pytest.raises(UserError, match=message):
        tilewright.map(chain(), chip(520), constraints=constraints)


@pytest.fixture
def stored():
    pins = {"fuse": [{"layers": ["a", "c"], "loop": "OY", "tile": 2}]}
    return json.loads(json.dumps(tilewright.map(chain(), chip(), objective="energy", constraints=pins).to_dict()))


@pytest.mark.parametrize(
    ("group", "loop", "message"),
    [
        ({}, {"tile": 3}, "Layer a: the mapping covers 2 of the 3 steps of OY"),
        ({}, {"extent": 13}, "cannot share 13 steps of a loop OY. .* OY 12"),
        ({}, {"loop": "Q"}, "cannot share 12 steps of a loop Q"),
        ({"layers": ["c"]}, {}, "c has no other layer to share OY with"),
        ({"layers": ["a", ""]}, {}, "which chain lacks"),
    ],
)
def test_an_edited_group_that_no_longer_fits_its_layers_is_refused(stored, group, loop, message):
    stored["groups"][0] |= group
    stored["groups"][0]["loops"][0] |= loop
    stored["layers"] = stored["layers"][-len(stored["groups"][0]["layers"]) :]
    with pytest.raises(UserError, match=message):
        tilewright.map(chain(), chip(), constraints=stored)


def test_groups_that_only_wrap_another_change_nothing(stored):
    for _ in range(40):
        stored["groups"] = [{"layers": ["a", "c"], "groups": stored["groups"]}]
    assert tilewright.evaluate(chain(), chip(), stored).cycles == stored["total"]["cycles"]


def test_a_stored_plan_is_proven_only_if_it_leaves_nothing_open(stored):
    assert tilewright.map(chain(), chip(), constraints=stored).gap == 0
    with pytest.raises(UserError, match="a fused plan, and the schedule is resident"):
        tilewright.map(chain(), chip(), constraints=stored, resident=True)
    del stored["layers"][1]
    assert tilewright.map(chain(), chip(), constraints=stored).gap is None


def test_a_groups_input_and_result_take_room_together_and_its_buffers_free_none():
    network = two_convolutions(64, 8)  # A and C have 544 and 512 B
    (peak,) = peak_occupancy(tilewright.map(network, with_dram("1 MiB")))
    assert peak.activations == {"A": 8 * 544, "C": 8 * 512}
    # While a's result stays whole, b's goes through the DRAM and comes back into a group's buffer.
    net = Sketch()
    first = net.conv("a", net.input("x", (1, 1, 8, 4)), 1, 1)
    last = net.conv("d", net.conv("c", net.conv("b", first, 8, 1), 1, 1), 1, 1)
    network = net.network("branch", net.inputs, [net.combine("e", last, first)])
    inner = Group((2, 3), (Kept("b/Relu", "buffer"),), SharedLoop(Split("OY", 8), 2))
    plan = complete(network, chip(), [Group((0, 1, inner, 4), (Kept("a/Relu", "buffer"),))], {})
    assert peak_occupancy(plan)[0].activations == {"b/Relu": 8 * 256, "d/Relu": 8 * 32}


def with_dram(size):
    content = yaml.safe_load(CHIP.replace("1 MiB", "600 B"))
    content["memories"][-1]["size"] = size
    return content


def test_weights_and_live_activations_count_together():
    network = two_convolutions(64, 8)  # weights of 384 B; A, B and C have 544, 528 and 512 B
    tilewright.map(network, with_dram(f"{384 + 544 + 528} B"), layerwise=True)
    with pytest.raises(DoesNotFit, match=r"weights 384 B, activations 1.05 KiB at layer first, of which A .* --fuse"):
        tilewright.map(network, with_dram(f"{384 + 544 + 527} B"), layerwise=True)
    assert tilewright.map(network, with_dram(f"{384 + 544 + 512} B")).groups
    with pytest.raises(DoesNotFit, match=r"dram holds 300 B; two needs 384 B \(weights 384 B\). Narrow the weights"):
        tilewright.map(network, with_dram("300 B"))


def test_a_cache_that_outgrows_the_memory_is_refused():
    with pytest.raises(DoesNotFit, match=r"hbm holds 16 GiB; .* needs 143 GiB \(weights 15 GiB, caches 128 GiB"):
        tilewright.map("llama-8b-decode", "tpu-v2", size="batch=32,sequence=32768")


def test_scores_that_fit_nowhere_whole_never_leave_the_chip_and_masked_tiles_are_skipped():
    def attention(band):
        net = Sketch()
        q, k, v = (net.input(name, (1, 2, 64, 4)) for name in "qkv")
        return net.network("attention", net.inputs, [net.attend("attend", q, k, v, band)])

    with pytest.raises(DoesNotFit, match="attend/scores has 8 KiB"):
        tilewright.map(attention(None), with_dram("4 KiB"), resident=True)
    full, sliding = (tilewright.map(attention(band), with_dram("4 KiB")) for band in (None, Band(high=7)))
    assert full.macs == sliding.macs == 2 * 2 * 64 * 64 * 4
    assert sliding.layers[0].cost.mac_energy_pj < full.layers[0].cost.mac_energy_pj / 2


def test_a_layer_stands_for_its_name():
    result = tilewright.map(chain(), chip(400))
    assert result.loop_info(result.layer(1)) == result.loop_info("a")


def test_a_group_pays_one_start_up_and_hides_no_more_than_its_work():
    net = Sketch()
    q, k, v = (net.input(name, (1, 1, 16, 4)) for name in "qkv")
    network = net.network("attention", net.inputs, [net.attend("attend", q, k, v)])
    pin = {"fuse": [{"layers": [x.name for x in network.layers], "loop": "C", "tile": 4}]}
    quick, slow = (
        tilewright.map(network, chip(vector=True, startup=f"{cycles} cycles"), objective="latency", constraints=pin)
        for cycles in (0, 10_000)
    )
    assert slow.cycles == quick.cycles + 10_000 and min(leaf.cost.cycles for leaf in slow.layers) >= 0
