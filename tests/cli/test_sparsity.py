"""`--sparsity`, as `map` and `evaluate` take it."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import tilewright
from tilewright.errors import UserError
from tilewright.formats.hardware import hardware_to_dict, load_hardware

PRODUCT, SIZE = "O[m,k] += I[m,c] * W[c,k]", "m=16,k=32,c=64"


def tensor_core(**mac):
    """Eyeriss's memories, with 2:4 weights in all of them and units that skip."""
    content = hardware_to_dict(load_hardware("eyeriss"))
    for memory in (memory for memory in content["memories"] if "W" in memory["operands"]):
        memory["formats"] = {"W": "2:4"}
    return content | {"name": "core", "mac": {"energy": "1 pJ", "skips": "W", "pattern": "2:4", **mac}}


def figures(result):
    return result.energy_pj, result.cycles, result.accesses(), [leaf.mapping for leaf in result.layers]


@pytest.mark.parametrize("sparsity", ["W=1,I=1,O=1", "W=4:4,I=100%", {"I": 1}])
def test_a_density_of_one_is_dense(sparsity):
    sparse, dense = (tilewright.map(PRODUCT, "eyeriss", size=SIZE, sparsity=x) for x in (sparsity, None))
    assert figures(sparse) == figures(dense) and not sparse.network.notes


def test_eyeriss_gates_its_macs_and_codes_its_inputs():
    (leaf,) = tilewright.map(PRODUCT, "eyeriss", size=SIZE, sparsity="I=0.25", objective="energy").layers
    fetched = next(level for level in leaf.cost.levels if level[:2] == ("I", "dram"))
    assert leaf.cost.mac_energy_pj == 16 * 32 * 64 / 4 and fetched.accesses.read_down == 16 * 64 / 4
    assert fetched.moved_bits == pytest.approx(16 * 64 / 4 * (16 + 5), rel=1e-3)


def test_hardware_that_declares_nothing_runs_dense_and_says_so():
    sparse, dense = (tilewright.map(PRODUCT, "tpu-v1", size=SIZE, sparsity=x) for x in ("W=2:4", None))
    assert figures(sparse) == figures(dense)
    assert sparse.network.notes == (
        "tpu-v1 has no format, gating or skipping that gains from the zeros of W, so W runs dense.",
    )


@pytest.mark.parametrize("weights", ["2:4", "1:4", "1:2"])
def test_a_pattern_halves_the_steps_and_its_metadata_moves(weights):
    sparse = tilewright.map(PRODUCT, tensor_core(), size=SIZE, sparsity=f"W={weights}", objective="energy")
    cost = sparse.layers[0].cost
    assert cost.compute_cycles == -(-16 * 32 * 64 // 168) // 2
    assert next(x.moved_bits for x in cost.levels if x[:2] == ("W", "dram")) == 32 * 64 / 2 * (16 + 2)


@pytest.mark.parametrize(
    ("sparsity", "message"),
    [
        ("W=1.5", "--sparsity W: the density 1.5 is outside 0 to 1. Give the share of non-zeros"),
        ("I=50", "For 50%, write 0.5"),
        ("I=-0.1", "outside 0 to 1"),
        ("I=nan", 'cannot read the density "nan"'),
        ("W=4:2", "the pattern 4:2 is impossible.* such as 2:4"),
        ("W=0:4", "the pattern 0:4 is impossible"),
        ("W=2:0", "the pattern 2:0 is impossible"),
        ("0.5", 'cannot read "0.5". Name the operand'),
        ("W=0,5", 'cannot read "5".* with a point in each number'),
        ("X=0.5", "X is no operand"),
        ("W=0.5,w=0.4", "given as 0.5 and as 0.4"),
        ("W=3:4", "weight_spad stores W only as 2:4, which cannot hold 3:4. Give --sparsity W=2:4, or W=1"),
        ("W=4:8", "cannot hold 4:8"),
        ("W=0.2", "cannot hold a density of 0.2 without a pattern"),
        ("measured", "has no weights to measure. Give --input"),
    ],
)
def test_what_cannot_be_is_refused_with_the_fix(sparsity, message):
    with pytest.raises(UserError, match=message):
        tilewright.map(PRODUCT, tensor_core(), size=SIZE, sparsity=sparsity)


def test_a_tensor_of_zeros_still_takes_a_cycle():
    hardware = tensor_core(skips="I", pattern=None)
    result = tilewright.map(PRODUCT, hardware, size=SIZE, sparsity="I=0")
    assert result.layers[0].cost.spared_macs == result.macs and result.cycles > 0
    assert tilewright.evaluate(PRODUCT, hardware, result, execute=True).agrees


@pytest.fixture
def pruned(tmp_path):
    """Two products with a ReLU between: the first's weights follow 2:4, and a quarter of the second's are left."""
    rng = np.random.default_rng(0)
    first = rng.normal(size=(64, 32)) * np.tile([[1], [0], [0], [1]], (16, 1))
    second = rng.normal(size=(32, 16)) * (rng.permutation(512).reshape(32, 16) < 128)
    nodes = [
        helper.make_node("MatMul", ["x", "a"], ["h"], "first"),
        helper.make_node("Relu", ["h"], ["r"]),
        helper.make_node("MatMul", ["r", "b"], ["y"], "second"),
    ]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [8, n])] for name, n in (("x", 64), ("y", 16))]
    weights = [numpy_helper.from_array(np.float32(x), name) for name, x in (("a", first), ("b", second))]
    onnx.save(helper.make_model(helper.make_graph(nodes, "pruned", *ends, weights)), path := tmp_path / "pruned.onnx")
    x = np.float32(rng.normal(size=(8, 64)))
    return path, x, float(f"{np.mean(x @ first > 0):.3g}")


def densities(result):
    return [leaf.layer.sparsity.written() for leaf in result.layers]


def test_weights_are_measured_and_what_is_given_wins(pruned):
    assert densities(tilewright.map(pruned[0], tensor_core(), sparsity="measured")) == [{"W": "2:4"}, {"W": "0.25"}]
    assert densities(tilewright.map(pruned[0], "eyeriss", sparsity="measured,W=1,I=0.5")) == [
        {"I": "0.5", "O": "0.5"},
        {"I": "0.5"},
    ]


def test_activations_are_measured_on_an_input_and_a_result_remembers_them(pruned, tmp_path):
    model, x, share = pruned
    result = tilewright.map(model, "eyeriss", sparsity="measured", input=x)
    assert densities(result)[0] == {"W": "2:4", "O": str(share)} and densities(result)[1]["I"] == str(share)
    (saved := tmp_path / "result.json").write_text(json.dumps(result.to_dict()))
    assert figures(tilewright.evaluate(model, "eyeriss", saved)) == figures(result)
    assert tilewright.evaluate(model, "eyeriss", saved, sparsity="I=1").energy_pj > result.energy_pj
    with pytest.raises(UserError, match=r"shape \[8, 64\], and the array is float32 in \[64, 8\]"):
        tilewright.map(model, "eyeriss", sparsity="measured", input=x.T)


@pytest.mark.parametrize("schedule", ["layerwise", "resident", "fuse"])
def test_a_sparse_plan_is_proven_replayed_and_executed(pruned, schedule):
    model, hardware = pruned[0], tensor_core(gates="I")
    result = tilewright.map(model, hardware, sparsity="W=2:4,I=0.5", **{schedule: True})
    assert result.gap == 0 and result.energy_pj < tilewright.map(model, hardware, **{schedule: True}).energy_pj
    again = tilewright.evaluate(model, hardware, result, execute=True)
    assert figures(again) == figures(result) and again.agrees
