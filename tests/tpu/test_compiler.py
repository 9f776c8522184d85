"""Compiled programs on machines of every kind, with buffers small enough to force tiling."""

import random

import numpy as np
import pytest
from onnx import TensorProto
from onnx_graphs import model, node, run
from tpu.machines import PRODUCT, random_machine, small

from tilewright import DoesNotFit, UserError, simulate
from tilewright.formats.workloads import load_network
from tilewright.tpu import isa

CONTRACTIONS = [
    "mc,ck->mk",
    "cm,kc->km",
    "gmc,gck->gmk",
    "amc,kc->kam",
    "mgc,ckg->gkm",
    "c,ck->k",
    "m,k->mk",
    "gc,gc->g",
]


@pytest.mark.parametrize("seed", range(40))
def test_einsums_of_bytes_equal_numpy(seed):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    equation = CONTRACTIONS[seed % len(CONTRACTIONS)]
    first, second, result = equation.replace("->", ",").split(",")
    sizes = {loop: rng.randint(1, 4 if loop in "ag" else 40) for loop in first + second}
    given = {
        name: values.integers(0, 256, [sizes[x] for x in loops], np.uint8).view(rng.choice([np.int8, np.uint8]))
        for name, loops in (("I", first), ("W", second))
    }
    text = f"O[{','.join(result)}] += I[{','.join(first)}] * W[{','.join(second)}]"
    got = simulate(text, random_machine(rng), size=sizes, input=given).output
    np.testing.assert_array_equal(got, np.einsum(equation, given["I"].astype(int), given["W"].astype(int)))


@pytest.mark.parametrize("seed", range(40))
def test_integer_convolutions_equal_onnx_runtime(seed):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    rank, groups = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2, 4])
    channels, filters = rng.randint(1, 3), rng.randint(1, 3)
    kernel, strides, dilations = ([rng.randint(1, most) for _ in range(rank)] for most in (3, 2, 2))
    shape = [rng.randint(1, 2), groups * channels, *(rng.randint(5, 12 - 2 * rank) for _ in range(rank))]
    constants = {
        "w": values.integers(0, 256, (groups * filters, channels, *kernel), np.uint8),
        "xz": np.uint8(rng.randrange(256)),
        "wz": np.uint8(rng.randrange(256)),
    }
    pads = [rng.randint(0, 2) for _ in range(2 * rank)]
    conv = node("ConvInteger", "x w xz wz", "y", group=groups, strides=strides, dilations=dilations, pads=pads)
    sample = model([conv], {"x": shape}, constants, kinds={"x": TensorProto.UINT8})
    x = values.integers(0, 256, shape, np.uint8)
    result = simulate(sample, random_machine(rng), input=x)
    np.testing.assert_array_equal(result.output, run(sample, x=x), strict=True)
    assert result.macs == load_network(sample).layers[0].macs


def residual_network():
    nodes = [
        node("Conv", "x w1 b1", "c1", pads=[1] * 4),
        node("Relu", "c1", "r1"),
        node("MaxPool", "r1", "p1", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        node("Conv", "p1 w2", "c2", pads=[1] * 4, group=6),
        node("Add", "c2 p1", "sum"),
        node("Concat", "sum p1", "both", axis=1),
        node("AveragePool", "both", "p2", kernel_shape=[2, 2], pads=[1, 0, 0, 1]),
        node("Flatten", "p2", "flat"),
        node("Gemm", "flat w3", "y", transB=1),
    ]
    return model(nodes, {"x": [2, 3, 12, 12]}, {"w1": (6, 3, 3, 3), "b1": (6,), "w2": (6, 1, 3, 3), "w3": (5, 432)})


@pytest.mark.parametrize("seed", range(8))
def test_tiling_and_placement_never_change_a_value(seed):
    sample = residual_network()
    expected = simulate(sample, "tpu-v1", layerwise=True).output
    got = simulate(sample, random_machine(random.Random(seed)), resident=seed > 0).output
    np.testing.assert_array_equal(got, expected)


def test_activations_stay_on_chip():
    result = simulate(residual_network(), "tpu-v1")
    assert sum(layer.host_bytes for layer in result.layers) == 2 * 3 * 12 * 12 + 2 * 5
    assert not any(layer.on_host for layer in result.layers)


def test_weights_are_fetched_while_the_layer_before_works():
    events = simulate(residual_network(), "tpu-v1").timeline
    second_fetch = next(x for x in events if x.track == "weights" and x.layer > 0)
    assert second_fetch.start < max(x.end for x in events if x.track == "matrix" and x.layer == 0)


def test_the_program_follows_the_mapping():
    """Each tile of weights is fetched once for every step of the loops above its cut."""
    result = simulate(PRODUCT, small(sums=8), size="m=32,c=16,k=8", objective="latency")
    (plan,) = result.layers[0].plans
    (kernel,) = result.program.kernels.values()
    reads = [x for x in result.program.instructions if isinstance(x, isa.ReadTile)]
    boxes = [dict(zip(kernel.loops, x.box, strict=True)) for x in reads if kernel.tiles[x.tile].operand == "W"]
    fetched = sum(box["C"].length * box["K"].length for box in boxes)
    priced = next(x for x in plan.cost.levels if x.memory == "weight_memory").accesses.read_down
    assert fetched == priced > 16 * 8


@pytest.mark.parametrize("arch", ["tpu-v1", "tpu-v2"])
@pytest.mark.parametrize("size", ["m=8,c=2048,k=2048", "m=1024,c=1024,k=1024", "m=2000,c=700,k=300"])
def test_the_cost_model_agrees_with_the_simulator(arch, size):
    result = simulate(PRODUCT, arch, size=size)
    (plan,) = result.layers[0].plans
    assert plan.cost.cycles == pytest.approx(result.cycles, rel=0.05)
    assert plan.cost.energy_pj == pytest.approx(result.energy_pj, rel=0.05)


def test_a_model_too_large_for_the_weight_memory_is_refused(tmp_path):
    with pytest.raises(DoesNotFit, match=r"weight_dram holds 8 GiB; .* needs 9\.31 GiB"):
        simulate(PRODUCT, "tpu-v1", size="m=1,c=100000,k=100000", output=tmp_path / "y.npy")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arch", ["eyeriss", "cpu", "gpu"])
def test_other_machines_are_refused(arch):
    with pytest.raises(UserError, match=f"{arch} cannot be simulated: it has 0 systolic axes"):
        simulate(PRODUCT, arch, size="m=2,c=2,k=2")


def test_a_built_in_network_runs_whole():
    result = simulate("mobilenetv2", "tpu-v1")
    assert result.macs == sum(layer.macs for layer in load_network("mobilenetv2").layers)
    assert result.output.shape == (1, 1000) and not any(layer.on_host for layer in result.layers)
    assert 0 < result.layers[0].error < 0.02
