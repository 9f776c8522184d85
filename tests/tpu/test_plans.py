"""Whole plans: `simulate` runs what `map` gives, moves what it counts, and takes about as long."""

import json
from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from tpu.machines import PRODUCT, configuration, scratchpad, small

import tilewright
from tilewright import UserError, simulate
from tilewright.formats.builtin.sketch import Sketch
from tilewright.mapping import Loop
from tilewright.plan.actions import Hold, Slide, Transfer
from tilewright.tpu import run as running
from tilewright.workload.attention import Band


def random_network(rng):
    net, channels = Sketch(), rng.choice([4, 6, 8])
    x = net.input("x", (1, channels, rng.randint(10, 20), rng.randint(6, 12)))
    for number in range(rng.randint(2, 3)):
        kind = rng.choice(["conv", "residual", "depthwise", "pool"])
        if kind == "pool":
            x = net.max_pool(f"pool{number}", x, 2, 1)
            continue
        y = net.conv(f"conv{number}", x, channels, rng.choice([1, 3]), groups=channels if kind == "depthwise" else 1)
        x = net.combine(f"add{number}", y, x) if kind == "residual" else y
    return net.network("random", net.inputs, [x])


def attention(tokens, heads, width, band=None):
    net = Sketch()
    parts = [net.heads(net.input(name, (1, tokens, heads * width)), heads) for name in "qkv"]
    return net.network("attention", net.inputs, [net.attend("attention", *parts, band)])


def assert_moves_what_was_planned(result):
    for layer in result.layers:
        levels = layer.plans[0].cost.levels
        planned = {(x.memory, x.operand, flow): n for x in levels for flow, n in enumerate(x.accesses) if n}
        assert +layer.tally.accesses == planned, layer.name
    assert result.accesses() == result.plan.accesses()


def test_on_random_networks_the_programs_traffic_is_the_plans_and_no_schedule_changes_a_value():
    covered = Counter()
    for seed in range(5):
        rng = Random(seed)
        network = random_network(rng)
        hardware = small(rng.choice([4, 9, 18]), 4, arrays=rng.choice([1, 2]), buffer=rng.choice([4096, 8192]))
        *_, last = convolutions = [layer for layer in network.layers if "OY" in layer.sizes]
        group = {"layers": [convolutions[0].name, last.name], "loop": "OY", "tile": rng.randint(2, 4)}
        schedules = {"layerwise": True}, {"resident": True, "objective": "latency"}, {"constraints": {"fuse": [group]}}
        apart, *others = (simulate(network, hardware, threads=1, **{"objective": "energy"} | x) for x in schedules)
        for result in (apart, *others):
            assert_moves_what_was_planned(result)
            np.testing.assert_array_equal(result.output, apart.output)
            covered.update({type(task) for task in result.program.tasks})
            covered["packed"] += any(leaf.mapping.packed > 1 for leaf in result.plan.layers)
        assert apart.layers[-1].error < 0.1
    assert all(covered[kind] for kind in (Hold, Slide, Transfer, "packed")), covered


@pytest.mark.parametrize("band", [None, Band(0)])
def test_fused_attention_runs_on_the_array_and_the_vector_unit_at_once(band):
    pins = {"fuse": [{"layers": ["attention/scores", "attention/context"], "loop": "C", "tile": 256}]}
    result = simulate(attention(1024, 1, 128, band), "tpu-v2", constraints=pins, values=True)
    assert sum(layer.host_bytes for layer in result.layers) < 2 * 1024 * 1024  # which the scores alone would take
    assert_moves_what_was_planned(result)
    assert result.plan.cycles == pytest.approx(result.cycles, rel=0.05)
    array, vector = ([x for x in result.timeline if x.track == track] for track in ("matrix", "vector"))
    assert any(x.start < y.start < x.end for x in array for y in vector)
    assert result.computed().agreements["attention"].error < 0.02


@pytest.mark.parametrize("arch, before", [("tpu-v1", 330_689), ("tpu-v2", 118_110)])
def test_map_and_simulate_give_one_answer(arch, before):
    """`before` are the cycles of version 0.1, whose simulator had a tiler and a placer of its own."""
    result = simulate("resnet18", arch)
    assert result.plan.cycles == pytest.approx(result.cycles, rel=0.05)
    assert result.plan.energy_pj == pytest.approx(result.energy_pj, rel=0.01)
    assert result.cycles <= before
    assert_moves_what_was_planned(result)


def test_a_saved_plan_runs_with_its_sizes_and_tiles(tmp_path):
    mapped = tilewright.map(PRODUCT, "tpu-v1", size="m=3000,c=600,k=300", objective="energy")
    (tmp_path / "plan.json").write_text(json.dumps(mapped.to_dict()))
    result = simulate(PRODUCT, "tpu-v1", mapping=tmp_path / "plan.json")
    assert result.layers[0].plans[0].mapping == mapped.layers[0].mapping and result.macs == 3000 * 600 * 300
    with pytest.raises(UserError, match=r"--mapping gives the whole plan.* Leave out --fuse"):
        simulate(PRODUCT, "tpu-v1", mapping=tmp_path / "plan.json", fuse=True)


def test_a_mapping_that_the_array_cannot_run_is_refused():
    free = replace(hardware := small(), axes=tuple(x._replace(dataflow=None) for x in hardware.axes))
    mapping = tilewright.map(PRODUCT, hardware, size="m=4,c=4,k=4").layers[0].mapping
    turned = replace(mapping, spatial={"rows": (Loop("K", 4),), "columns": (Loop("C", 4),)})
    with pytest.raises(UserError, match=r"unrolls K \(filters\) on rows, where a weight-stationary array takes only"):
        simulate(PRODUCT, free, size="m=4,c=4,k=4", mapping=turned)
    assert simulate(PRODUCT, free, size="m=4,c=4,k=4").macs == 64


def test_one_scratchpad_holds_weights_and_inputs():
    random = np.random.default_rng(0)
    given = {name: random.integers(-128, 128, (64, 64), np.int8) for name in "IW"}
    result = simulate(PRODUCT, scratchpad(), size="m=64,k=64,c=64", input=given)
    np.testing.assert_array_equal(result.output, given["I"].astype(int) @ given["W"])
    assert result.to_dict()["total"]["accesses"]["dram"] == result.plan.accesses()["dram"] >= 3 * 64 * 64
    assert result.plan.cycles == pytest.approx(result.cycles, rel=0.05)


@pytest.mark.parametrize(
    "change, least",
    [({"startup_cycles": 5000}, 5000), ({"mac_cycles": 3}, 2 * 8192), ("latency", 300), ("efficiency", 100)],
)
def test_fixed_costs_take_their_time(change, least):
    hardware = scratchpad()
    *inner, dram = hardware.memories
    slower = {
        "latency": replace(dram, latency_cycles=300),
        "efficiency": replace(dram, ports=tuple(port._replace(efficiency=0.2) for port in dram.ports)),
    }
    changes = change if isinstance(change, dict) else {"memories": (*inner, slower[change])}
    base, result = (simulate(PRODUCT, x, size="m=512,k=64,c=64") for x in (hardware, replace(hardware, **changes)))
    assert result.cycles >= base.cycles + 0.9 * least
    assert result.plan.cycles == pytest.approx(result.cycles, rel=0.05)


def test_a_layers_work_is_booked_to_it(tmp_path):
    header = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,\n"
    (tmp_path / "two.csv").write_text(header + "first, 12, 12, 3, 3, 5, 40, 1,\nsecond, 7, 8, 3, 3, 2, 7, 1,\n")
    seconds = []
    for bandwidth in ("CALC", "USER"):
        (tmp_path / "array.cfg").write_text(configuration(32, 32, "ws", bandwidth=bandwidth))
        seconds.append(simulate(tmp_path / "two.csv", tmp_path / "array.cfg").layers[1].cycles)
    assert seconds[1].total >= seconds[0].total == 124 and seconds[1].array_active == seconds[0].array_active == 30


def test_values_are_computed_only_when_they_are_read(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(running, "Quantized", None)
        lazy = simulate(PRODUCT, "tpu-v1", size="m=8,c=300,k=300")
        assert lazy.to_dict()["layers"][0]["error"] is None
    eager = simulate(PRODUCT, "tpu-v1", size="m=8,c=300,k=300", values=True)
    assert lazy.timeline == eager.timeline and lazy.layers[0].error == eager.to_dict()["layers"][0]["error"] > 0
    np.testing.assert_array_equal(lazy.output, eager.output)


def test_a_run_that_would_not_end_is_refused_at_once():
    with pytest.raises(UserError, match=r"32,000,000,000 elements in one tensor, and the simulator's limit is"):
        simulate(PRODUCT, "tpu-v1", size="m=4e9,k=8,c=8")
    with pytest.raises(UserError, match=r"blocks of work, and the simulator's limit is 2,097,152"):
        simulate(PRODUCT, small(weights=2**32), size="m=1,k=20000,c=20000")
